//! Running a submission's visible tests for the grader before it is final.
//!
//! What is run follows from the base alone. It is nearly always what the gold leads to as well.

use anyhow::Result;
use fixbay_sandboxes::python::PytestReport;
use fixbay_sandboxes::{Cancel, Worktree};

use super::Expected;
use super::submission::{Settings, Sides};
use super::suite::{Suite, is_doubtful};
use crate::grading::Expectations;
use crate::grading::expectations::Detail;
use crate::prepare::Prepared;

#[derive(Default)]
pub struct RunsAhead(Option<Runs>);

struct Runs {
    suite: Suite,
    targets: Option<Vec<PytestReport>>,
    others: Option<(Vec<String>, Vec<PytestReport>)>,
}

/// A failure that a busy machine could explain is left to be tried when it counts.
fn if_beyond_doubt(runs: Vec<PytestReport>) -> Option<Vec<PytestReport>> {
    Some(runs).filter(|runs| !runs.last().is_some_and(is_doubtful))
}

fn stored(prepared: &Prepared) -> Result<Option<Box<Expected>>> {
    Ok(match Expectations::stored(prepared)?.and_then(|it| it.detail) {
        Some(Detail::Python(expected)) => Some(expected),
        _ => None,
    })
}

fn by_the_base(prepared: &Prepared, submission: &Worktree) -> Result<Suite> {
    let sides = Sides::of(&prepared.task, &submission.pristine());
    Suite::new(prepared, &sides, submission, Settings::Base)
}

impl RunsAhead {
    /// Not if only the gold shows that one of its changes is graded, as for a change log.
    pub fn would_serve(prepared: &Prepared, submission: &Worktree) -> Result<bool> {
        let Some(expected) = stored(prepared)? else { return Ok(false) };
        let graded = Suite::new(prepared, &expected.sides, submission, Settings::Base)?;
        Ok(graded.is_same_as(&by_the_base(prepared, submission)?))
    }

    pub fn of(prepared: &Prepared, submission: &Worktree, cancel: &Cancel) -> Result<Self> {
        let Some(expected) = stored(prepared)? else { return Ok(Self(None)) };
        let mut suite = by_the_base(prepared, submission)?;
        suite.cancel = cancel.clone();
        let targets = suite.run_targets(&prepared.task.targets)?;
        let tests = expected.others_at_base;
        let has_others = !tests.is_empty() && !targets.iter().any(|run| run.end.is_limit());
        let others =
            has_others.then(|| suite.run_others(&tests)).transpose()?.and_then(if_beyond_doubt);
        Ok(Self(Some(Runs {
            targets: if_beyond_doubt(targets),
            others: others.map(|runs| (tests, runs)),
            suite,
        })))
    }

    fn on(&mut self, suite: &Suite) -> Option<&mut Runs> {
        self.0.as_mut().filter(|runs| runs.suite.is_same_as(suite))
    }

    pub(super) fn targets(&mut self, suite: &Suite) -> Option<Vec<PytestReport>> {
        self.on(suite)?.targets.take()
    }

    pub(super) fn others(&mut self, suite: &Suite, tests: &[String]) -> Option<Vec<PytestReport>> {
        self.on(suite)?.others.take().filter(|(run, _)| run == tests).map(|(_, runs)| runs)
    }
}
