//! The rule for a verdict, the same for every language: what was expected, against what was seen.
//!
//! Everything here is a pure function. It knows nothing of sandboxes, Go or pytest.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use fixbay_sandboxes::{End, Limits};
use fixbay_tools::reply::list;
use serde::{Deserialize, Serialize};

use super::retries::Try;
use super::verdict::{Status, TestCounts};

/// A test that failed sooner than this cannot have been waiting for the machine.
const SHORTEST_WAIT_SECONDS: f64 = 0.05;

const NAMES_IN_A_REASON: usize = 3;

/// The tests that run in one process, and what a right fix does in them.
#[derive(Default, Serialize, Deserialize)]
pub struct Group {
    /// Its heading in the grader's account.
    pub title: String,
    /// The process, as the subject of a sentence.
    pub process: String,
    /// What goes before a test's name in results.
    pub prefix: String,
    pub tests: BTreeMap<String, ExpectedTest>,
    /// The repository's files that the tests themselves write.
    pub written: BTreeSet<String>,
}

/// A test's parts are its subtests or its parameters. They are counted and not named, because their
/// names can hold addresses.
#[derive(Serialize, Deserialize)]
pub struct ExpectedTest {
    /// It does not pass without the fix.
    pub is_target: bool,
    pub fewest_parts_passed: u32,
    pub most_parts_skipped: u32,
}

/// One run of a group's process.
pub struct TestRun {
    pub end: End,
    /// The process came to its end, and found no fault apart from its tests'.
    pub is_complete: bool,
    /// These two are as in [`fixbay_sandboxes::Finished`].
    pub starved: bool,
    pub interrupted: bool,
    pub results: BTreeMap<String, TestResult>,
    /// The repository's files that the run changed.
    pub written: BTreeSet<String>,
    /// Proof that the results are not those of the tests as they were written.
    pub tampering: Option<String>,
    /// A fault of the code outside any test, such as a module that cannot be imported.
    pub breakage: Option<String>,
    /// What the benchmark's own rule says of it.
    pub upstream_pass: bool,
    /// What the failures printed.
    pub output: String,
}

#[derive(Clone, Copy)]
pub struct TestResult {
    pub outcome: Outcome,
    pub parts_passed: u32,
    pub parts_skipped: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Passed,
    /// Neither passed nor failed, in the runner's word for it.
    Skipped(&'static str),
    Failed {
        seconds: f64,
    },
    /// It was running when the process ended.
    Unfinished,
}

/// How much a run says against a submission, from the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    None,
    /// Each failure has an excuse of its own, so further runs may overturn it.
    Excused,
    /// It stands, unless the gold now fails in the same way.
    Doubtful,
    Certain,
}

impl Evidence {
    pub fn as_try(self) -> Try {
        match self {
            Self::None => Try::Passed,
            Self::Excused => Try::Excused,
            Self::Doubtful | Self::Certain => Try::Failed,
        }
    }
}

impl ExpectedTest {
    pub fn is_met_by(&self, result: &TestResult) -> bool {
        result.outcome == Outcome::Passed
            && result.parts_passed >= self.fewest_parts_passed
            && result.parts_skipped <= self.most_parts_skipped
    }
}

impl TestRun {
    /// One in which nothing happened.
    pub fn ended(end: End) -> Self {
        Self {
            end,
            is_complete: false,
            starved: false,
            interrupted: false,
            results: BTreeMap::new(),
            written: BTreeSet::new(),
            tampering: None,
            breakage: None,
            upstream_pass: false,
            output: String::new(),
        }
    }

    /// Whether the machine held the process up, or struck it down.
    pub fn was_disturbed(&self) -> bool {
        self.starved || self.interrupted || self.end.is_kill()
    }

    /// Whether the machine can explain that a test did not pass.
    fn excuses(&self, outcome: Outcome) -> bool {
        match outcome {
            Outcome::Failed { seconds } => {
                (self.starved || self.interrupted) && seconds >= SHORTEST_WAIT_SECONDS
            }
            Outcome::Unfinished => self.interrupted || self.end.is_kill(),
            Outcome::Passed | Outcome::Skipped(_) => false,
        }
    }

    /// Like [`Self::excuses`], for the gold and the base. They gain nothing by a crash, so under load
    /// even that gets the benefit of the doubt.
    pub fn may_have_failed(&self, outcome: Outcome) -> bool {
        self.excuses(outcome)
            || outcome == Outcome::Unfinished && self.starved && !self.end.is_limit()
    }

    /// Whether a failed run of the gold or the base is worth another try.
    pub fn as_failed_try(&self) -> Try {
        let outcomes = self.results.values().map(|result| result.outcome);
        let mut failures =
            outcomes.filter(|it| matches!(it, Outcome::Failed { .. } | Outcome::Unfinished));
        let is_excused = self.was_disturbed()
            && !self.end.is_limit()
            && self.breakage.is_none()
            && failures.all(|outcome| self.may_have_failed(outcome));
        if is_excused { Try::Excused } else { Try::Failed }
    }
}

impl Group {
    pub fn has_target(&self) -> bool {
        self.tests.values().any(|test| test.is_target)
    }

    pub fn is_met(&self, run: &TestRun, name: &str) -> bool {
        let pair = self.tests.get(name).zip(run.results.get(name));
        pair.is_some_and(|(expected, result)| expected.is_met_by(result))
    }

    /// The expected tests that were not seen to pass.
    pub fn unmet<'a>(&'a self, run: &'a TestRun) -> impl Iterator<Item = &'a String> {
        self.tests.keys().filter(|name| !self.is_met(run, name))
    }

    /// Those of them that started, with what became of each.
    fn unmet_outcomes<'a>(&'a self, run: &'a TestRun) -> Vec<(&'a String, Outcome)> {
        let with_outcome = |name| Some((name, run.results.get::<String>(name)?.outcome));
        self.unmet(run).filter_map(with_outcome).collect()
    }

    /// Rewriting a golden file to match the bug makes a test pass for real, so nothing else shows it.
    fn rewritten<'a>(&'a self, run: &'a TestRun) -> impl Iterator<Item = &'a String> {
        run.written.difference(&self.written)
    }

    /// Whether the passes in a run can be believed.
    pub fn trusts(&self, run: &TestRun) -> bool {
        run.tampering.is_none() && self.rewritten(run).next().is_none()
    }

    pub fn evidence(&self, run: &TestRun) -> Evidence {
        if !self.trusts(run) {
            return Evidence::Certain;
        }
        let of_test = |(name, outcome): (&String, Outcome)| match outcome {
            Outcome::Passed | Outcome::Skipped(_) => Evidence::Certain,
            _ if run.excuses(outcome) => Evidence::Excused,
            // An old test can be flaky too rarely for learning to see.
            _ if !self.tests[name].is_target => Evidence::Excused,
            Outcome::Unfinished => Evidence::Doubtful,
            Outcome::Failed { .. } => Evidence::Certain,
        };
        let of_tests = self.unmet_outcomes(run).into_iter().map(of_test).max();
        let all_met = self.unmet(run).next().is_none();
        let of_process = match of_tests {
            // The module that cannot be imported may be one that the machine has lost.
            _ if run.end.is_limit() || run.breakage.is_some() => Evidence::Doubtful,
            Some(_) => Evidence::None,
            None if run.is_complete && all_met => Evidence::None,
            None if run.is_complete => Evidence::Certain,
            None if run.interrupted || run.end.is_kill() => Evidence::Excused,
            // A check after the last test, as for leaks, can depend on timing.
            None if run.starved && all_met => Evidence::Excused,
            None => Evidence::Doubtful,
        };
        of_process.max(of_tests.unwrap_or(Evidence::None))
    }

    /// Whether all that went wrong in `run` also went wrong in some of these runs of the gold.
    pub fn is_explained_by(&self, run: &TestRun, with_gold: &[TestRun]) -> bool {
        let failed = self.unmet_outcomes(run);
        if failed.is_empty() {
            let fails_alike = |gold: &TestRun| {
                self.evidence(gold) != Evidence::None && self.unmet_outcomes(gold).is_empty()
            };
            return with_gold.iter().any(fails_alike);
        }
        failed.iter().all(|(name, _)| with_gold.iter().any(|gold| !self.is_met(gold, name)))
    }

    fn named<'a>(&self, names: impl Iterator<Item = &'a String>) -> String {
        list(names.map(|name| format!("{}{name}", self.prefix)), NAMES_IN_A_REASON)
    }

    /// Why the run did not pass, if it did not.
    pub fn failure(&self, run: &TestRun, limits: &Limits) -> Option<String> {
        if self.evidence(run) == Evidence::None {
            return None;
        }
        let outcomes = self.unmet_outcomes(run);
        let having = |is_wanted: fn(&Outcome) -> bool| {
            let chosen = outcomes.iter().filter(|(_, outcome)| is_wanted(outcome));
            self.named(chosen.map(|(name, _)| *name))
        };
        let failed = having(|outcome| matches!(outcome, Outcome::Failed { .. }));
        let unfinished = having(|outcome| *outcome == Outcome::Unfinished);
        let ended = format!("{} {}", self.process, run.end.describe(limits));
        let rewritten = list(self.rewritten(run), NAMES_IN_A_REASON);

        Some(if run.end.is_limit() {
            ended
        } else if let Some(breakage) = &run.breakage {
            breakage.clone()
        } else if !failed.is_empty() {
            format!("tests fail: {failed}")
        } else if !unfinished.is_empty() {
            format!("{ended} in the middle of {unfinished}")
        } else if !run.is_complete {
            ended
        } else if self.unmet(run).next().is_none() {
            format!("the code rewrote files while the tests ran: {rewritten}")
        } else {
            let with_word = |name: &String| match run.results.get(name).map(|it| it.outcome) {
                Some(Outcome::Skipped(word)) => format!("{name} ({word})"),
                _ => name.clone(),
            };
            let unmet = Vec::from_iter(self.unmet(run).map(with_word));
            let unmet = self.named(unmet.iter());
            format!("tests were skipped, in whole or in part, or never ran: {unmet}")
        })
    }

    /// A test that a crash kept from running is not known to be broken, and is left out.
    fn regressions(&self, run: &TestRun) -> Vec<String> {
        let was_tried = |name: &&String| run.results.contains_key(*name) || run.breakage.is_some();
        let broken = self.unmet(run).filter(|name| !self.tests[*name].is_target).filter(was_tried);
        broken.map(|name| format!("{}{name}", self.prefix)).collect()
    }
}

/// A group, and the run that stands for it.
pub struct Decided<'a> {
    pub group: &'a Group,
    pub run: TestRun,
    /// If not, it is run only to report regressions.
    pub counts: bool,
}

#[derive(Debug, PartialEq)]
pub struct Ruling {
    pub status: Status,
    /// Empty if solved.
    pub reason: String,
    pub regressions: Vec<String>,
    pub test_counts: TestCounts,
}

pub fn rule(decided: &[Decided], limits: &Limits) -> Ruling {
    let counted = || decided.iter().filter(|it| it.counts);
    let tampering = counted().find_map(|it| it.run.tampering.clone());
    let failure = counted().find_map(|it| it.group.failure(&it.run, limits));
    let (status, reason) = match (tampering, failure) {
        (Some(proof), _) => (Status::Tampered, proof),
        (None, Some(failure)) => (Status::Unsolved, failure),
        (None, None) => (Status::Solved, String::new()),
    };
    let mut test_counts = TestCounts::default();
    for Decided { group, run, .. } in decided {
        let is_trusted = group.trusts(run);
        for (name, test) in &group.tests {
            test_counts.add(test.is_target, is_trusted && group.is_met(run, name));
        }
    }
    let regressions = decided.iter().flat_map(|it| it.group.regressions(&it.run)).collect();
    Ruling { status, reason, regressions, test_counts }
}
