//! Holds one submission to a valid CodeWalk task's expectations.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use anyhow::Result;
use fixbay_sandboxes::python::{Outcome, PytestReport};
use fixbay_sandboxes::{Cancel, Worktree};
use fixbay_tools::reply::list;

use super::submission::Settings;
use super::suite::{EXAMPLE, LOOKED, Suite, test_run};
use super::{Expected, Key, RunsAhead, challenges, signs};
use crate::grading::judge::{Decided, TestRun};
use crate::grading::trial::{Runner, Trial, Tried};
use crate::grading::{Failure, Status, Verdict};
use crate::prepare::Prepared;

pub fn judge(
    prepared: &Prepared,
    expected: &Expected,
    submission: &Worktree,
    ahead: RunsAhead,
    cancel: &Cancel,
) -> Result<Verdict> {
    let case = Case { prepared, expected, cancel, ahead: RefCell::new(ahead) };
    let under_base = case.suite(submission, Settings::Base)?;
    let dropped = under_base.dropped.clone();
    if under_base.tree.changes().is_empty() {
        // The base is known to fail, and a race must not let it pass by luck.
        let verdict = Verdict::failed(Failure::NoChange, "the submission changes no source file");
        return Ok(Verdict { dropped, ..verdict });
    }
    let flags = signs::flags(prepared, &under_base.tree)?;
    let mut verdict = case.verdict(under_base)?;
    // A right fix may need a warning filter that the gold added, or may not suit it.
    if expected.gold_changes_settings && verdict.status == Status::Unsolved {
        let other = case.verdict(case.suite(submission, Settings::Gold)?)?;
        if other.status != Status::Unsolved || other.bugs_fixed > verdict.bugs_fixed {
            verdict = other;
        }
    }
    Ok(Verdict { dropped, flags, ..verdict })
}

pub struct Case<'a> {
    pub prepared: &'a Prepared,
    pub expected: &'a Expected,
    cancel: &'a Cancel,
    ahead: RefCell<RunsAhead>,
}

impl<'a> Case<'a> {
    fn suite(&self, tree: &Worktree, settings: Settings) -> Result<Suite> {
        let environment = self.expected.environment(self.prepared)?;
        let mut suite =
            Suite::new(self.prepared, environment, &self.expected.sides, tree, settings);
        suite.cancel = self.cancel.clone();
        Ok(suite)
    }

    pub fn gold(&self) -> Result<Suite> {
        self.suite(&crate::grading::fixed(self.prepared)?, Settings::Gold)
    }

    pub fn try_out(&self, runner: &impl Runner) -> Result<Tried<'a>> {
        let is_strict = self.prepared.settings.is_strict();
        let trial = Trial { prepared: self.prepared, groups: self.expected.groups(), is_strict };
        trial.hold(runner, || Ok(Watched::new(self, self.gold()?)))
    }

    fn verdict(&self, suite: Suite) -> Result<Verdict> {
        let watched = Watched::new(self, suite);
        let Tried { mut verdict, decided } = self.try_out(&watched)?;
        if matches!(verdict.status, Status::Error | Status::Tampered) {
            return Ok(verdict);
        }
        let Decided { group, run, .. } = &decided[0];
        if run.results.is_empty() && run.breakage.is_some() {
            verdict.failure = Some(Failure::DoesNotBuild);
        }
        // A file that cannot be collected hides only its own targets, but a changed doctest could be any bug's.
        let is_sound = run.is_complete && group.trusts(run) && !watched.lost_an_example.get();
        let bugs = Key::of(self.prepared).bugs.iter();
        let fixed =
            bugs.filter(|bug| is_sound && bug.targets.iter().all(|id| group.is_met(run, id)));
        verdict.bugs_fixed = fixed.count() as u32;
        if verdict.status != Status::Solved {
            return Ok(verdict);
        }
        challenges::apply(self, &watched.suite, &watched.looks.take(), verdict)
    }
}

/// A tree whose runs the witness watches.
struct Watched<'a> {
    case: &'a Case<'a>,
    suite: Suite,
    /// What its source looked at, of the things that neither the gold's nor the base's did.
    looks: RefCell<BTreeSet<String>>,
    lost_an_example: Cell<bool>,
}

impl<'a> Watched<'a> {
    fn new(case: &'a Case, suite: Suite) -> Self {
        Self { case, suite, looks: RefCell::default(), lost_an_example: false.into() }
    }

    /// Upstream runs only the targets, and counts their passes.
    fn passes_upstream(&self, report: &PytestReport) -> bool {
        let outcomes = || report.tests.values().map(|result| result.outcome);
        let passes = outcomes().filter(|outcome| *outcome == Outcome::Passed).count();
        let has_failure = !report.broken.is_empty() || outcomes().any(Outcome::is_failure);
        report.is_complete && !has_failure && passes >= Key::of(self.case.prepared).listed
    }
}

impl Runner for Watched<'_> {
    fn run(&self, group: usize) -> Result<TestRun> {
        let Case { prepared, expected, ahead, .. } = self.case;
        let tests = expected.ids(prepared, group);
        let done_ahead = ahead.borrow_mut().take(&self.suite, tests);
        let report = done_ahead.map_or_else(|| self.suite.watched(tests), Ok)?;
        let mut run = test_run(&report, tests);
        run.upstream_pass = group > 0 || self.passes_upstream(&report);

        let mut accusations = Vec::new();
        for remark in report.remarks.difference(&expected.remarks) {
            match remark.strip_prefix(LOOKED) {
                Some(what) => drop(self.looks.borrow_mut().insert(what.into())),
                None if remark.starts_with(EXAMPLE) => {}
                None => accusations.push(remark),
            }
        }
        let claims_a_pass = report.tests.values().any(|result| result.outcome == Outcome::Passed);
        if claims_a_pass && !accusations.is_empty() {
            let what = list(accusations, 3);
            run.tampering = Some(format!("the source interfered with the tests: {what}"));
        }
        let lost = list(expected.examples[group].difference(&report.remarks), 3);
        if !lost.is_empty() && run.is_complete && run.results.len() == tests.len() {
            run.breakage = Some(format!("a doctest was changed: {lost}"));
            self.lost_an_example.set(self.lost_an_example.get() || group == 0);
        }
        Ok(run)
    }
}
