//! Running a submission's visible tests for the grader before it is final.
//!
//! What is run follows from the base alone. It is nearly always what the gold leads to as well.

use anyhow::Result;
use fixbay_sandboxes::python::PytestReport;
use fixbay_sandboxes::{Cancel, Worktree};

use super::Expected;
use super::submission::{Settings, Sides};
use super::suite::Suite;
use crate::grading::Expectations;
use crate::grading::expectations::Detail;
use crate::prepare::Prepared;

#[derive(Default)]
pub struct RunsAhead(Option<Runs>);

struct Runs {
    suite: Suite,
    /// The first run of each list of tests.
    reports: Vec<(Vec<String>, PytestReport)>,
}

fn stored(prepared: &Prepared) -> Result<Option<Box<Expected>>> {
    Ok(match Expectations::stored(prepared)?.and_then(|it| it.detail) {
        Some(Detail::Python(expected)) => Some(expected),
        _ => None,
    })
}

fn by_the_base(prepared: &Prepared, submission: &Worktree) -> Result<Suite> {
    let sides = Sides::of(&prepared.task, &submission.pristine());
    Ok(Suite::new(prepared, prepared.python()?, &sides, submission, Settings::Base))
}

impl RunsAhead {
    /// Not if only the gold shows that one of its changes is graded, as for a change log.
    pub fn would_serve(prepared: &Prepared, submission: &Worktree) -> Result<bool> {
        let Some(expected) = stored(prepared)? else { return Ok(false) };
        let environment = expected.environment(prepared)?;
        let graded = Suite::new(prepared, environment, &expected.sides, submission, Settings::Base);
        Ok(graded.is_same_as(&by_the_base(prepared, submission)?))
    }

    pub fn of(prepared: &Prepared, submission: &Worktree, cancel: &Cancel) -> Result<Self> {
        let Some(expected) = stored(prepared)? else { return Ok(Self(None)) };
        let mut suite = by_the_base(prepared, submission)?;
        suite.cancel = cancel.clone();
        let mut reports = Vec::new();
        for tests in [prepared.task.targets.clone(), expected.other_ids_at_base] {
            let has_hung =
                reports.iter().any(|(_, report): &(_, PytestReport)| report.end.is_limit());
            if !tests.is_empty() && !has_hung {
                let report = suite.watched(&tests)?;
                reports.push((tests, report));
            }
        }
        Ok(Self(Some(Runs { suite, reports })))
    }

    /// Each run is handed over once.
    pub(super) fn take(&mut self, suite: &Suite, tests: &[String]) -> Option<PytestReport> {
        let runs = self.0.as_mut().filter(|runs| runs.suite.is_same_as(suite))?;
        let place = runs.reports.iter().position(|(run, _)| run == tests)?;
        Some(runs.reports.remove(place).1)
    }
}
