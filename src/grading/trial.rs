//! Puts one tree through a task's tests, in any language: the runs, their retries, and the control.
//!
//! The control asks whether the gold fails in the same way right now. It runs in sandboxes of its
//! own after the submission's have ended, so a submission cannot make it fail.

use std::fmt::Write;

use anyhow::Result;
use fixbay_sandboxes::Limits;
use fixbay_tools::reply::list;

use super::judge::{self, Decided, Evidence, Group, TestRun};
use super::retries::{self, Try};
use super::{Expectations, Status, TestCounts, Verdict};
use crate::prepare::Prepared;

/// On a busy machine the gold may fail only now and then.
const CONTROLS_UNDER_LOAD: usize = 5;
pub const NAMES_IN_THE_ACCOUNT: usize = 200;

/// A tree whose tests are ready to run.
pub trait Runner {
    /// Runs the group at this place in the trial's list.
    fn run(&self, group: usize) -> Result<TestRun>;
}

pub struct Trial<'a> {
    pub prepared: &'a Prepared,
    pub groups: Vec<&'a Group>,
    /// If not, a group without targets does not decide the verdict.
    pub is_strict: bool,
}

/// A verdict, and the runs that it rests on. Those are in the order of the groups.
pub struct Tried<'a> {
    pub verdict: Verdict,
    pub decided: Vec<Decided<'a>>,
}

impl<'a> Trial<'a> {
    /// `gold` is called only if a control is needed.
    pub fn hold<G: Runner>(
        &self,
        submission: &impl Runner,
        gold: impl FnOnce() -> Result<G>,
    ) -> Result<Tried<'a>> {
        let limits = self.prepared.limits();
        let mut output = String::new();
        let mut decided: Vec<Decided> = Vec::new();
        for (place, &group) in self.groups.iter().enumerate() {
            let counts = self.is_strict || group.has_target();
            let is_lost = decided.iter().any(|it| it.group.evidence(&it.run) == Evidence::Certain);
            let weigh = |run: &TestRun| match counts && !is_lost {
                true => group.evidence(run).as_try(),
                false => Try::Failed,
            };
            let mut runs = retries::until_settled(|| submission.run(place), weigh)?;
            for run in &runs {
                describe(&mut output, group, run, &limits)?;
            }
            let run = runs.pop().expect("there is always a run");
            // After a hang the other tests would only hang too.
            let is_hung = run.end.is_limit();
            decided.push(Decided { group, run, counts });
            if is_hung {
                break;
            }
        }

        let ruling = judge::rule(&decided, &limits);
        let is_unfair =
            ruling.status == Status::Unsolved && self.gold_fails_alike(&decided, gold)?;
        let verdict = if is_unfair {
            let is_busy = decided.iter().any(|it| it.run.starved);
            let cause = if is_busy { "is too busy to judge" } else { "cannot judge now" };
            let reason = format!("the machine {cause}: {}, as with the gold", ruling.reason);
            Verdict { output, ..Verdict::new(Status::Error, &reason) }
        } else {
            let mut upstreams = decided.iter().map(|it| it.run.upstream_pass);
            Verdict {
                regressions: ruling.regressions,
                test_counts: Some(self.with_unrun_tests(ruling.test_counts, decided.len())),
                upstream_pass: Some(upstreams.all(|passes| passes)),
                output,
                ..Verdict::new(ruling.status, &ruling.reason)
            }
        };
        Ok(Tried { verdict, decided })
    }

    fn with_unrun_tests(&self, mut counts: TestCounts, groups_run: usize) -> TestCounts {
        for test in self.groups[groups_run..].iter().flat_map(|group| group.tests.values()) {
            counts.add(test.is_target, false);
        }
        counts
    }

    fn gold_fails_alike<G: Runner>(
        &self,
        decided: &[Decided],
        gold: impl FnOnce() -> Result<G>,
    ) -> Result<bool> {
        let evidence = |it: &Decided| it.group.evidence(&it.run);
        let failing = decided.iter().enumerate();
        let failing: Vec<_> =
            failing.filter(|(_, it)| it.counts && evidence(it) != Evidence::None).collect();
        let is_certain = failing.iter().any(|(_, it)| evidence(it) == Evidence::Certain);
        if is_certain && !Expectations::are_stale(self.prepared)? {
            return Ok(false);
        }
        let gold = gold()?;
        let mut was_disturbed = false;
        for (place, Decided { group, run, .. }) in failing {
            let tries = if run.starved && !is_certain { CONTROLS_UNDER_LOAD } else { 1 };
            let mut controls = Vec::new();
            while controls.len() < tries && !group.is_explained_by(run, &controls) {
                controls.push(gold.run(place)?);
            }
            if !group.is_explained_by(run, &controls) {
                Expectations::confirm(self.prepared)?;
                return Ok(false);
            }
            was_disturbed |= controls.iter().any(TestRun::was_disturbed);
        }
        // Something else has changed, such as the date, and what was learnt no longer holds.
        if !was_disturbed || is_certain {
            Expectations::forget(self.prepared)?;
        }
        Ok(true)
    }
}

/// Adds one run's part of the grader's account.
fn describe(output: &mut String, group: &Group, run: &TestRun, limits: &Limits) -> Result<()> {
    let unmet = Vec::from_iter(group.unmet(run));
    let expected = group.tests.len();
    let passed = expected - unmet.len();
    let end = run.end.describe(limits);
    let machine = match (run.interrupted, run.starved) {
        (true, _) => ", after the machine had interrupted it",
        (false, true) => ", on a busy machine",
        (false, false) => "",
    };
    write!(output, "== {}: {passed} of {expected} expected tests passed; ", group.title)?;
    writeln!(output, "the process {end}{machine}")?;
    if !unmet.is_empty() {
        writeln!(output, "not seen to pass: {}", list(unmet, NAMES_IN_THE_ACCOUNT))?;
    }
    Ok(writeln!(output, "{}", run.output)?)
}
