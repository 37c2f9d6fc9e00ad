//! Learns what one package's tests do with the gold.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use fixbay_sandboxes::RepoPath;
use fixbay_sandboxes::go::TestReport;
use fixbay_tools::reply::list;

use super::canary::Testimony;
use super::expectations::Package;
use super::suite::{Suite, as_try, test_run};
use crate::grading::judge::{Evidence, ExpectedTest};
use crate::grading::retries::{self, Try};
use crate::grading::verdict::sentence;
use crate::grading::{Expectations, SetAside, Validity};

/// A crash hides the tests after it, so setting aside can take several rounds.
const MAX_ROUNDS: usize = 12;

/// How Go words a failure to reach another host from a sandbox.
const NETWORK_SIGNS: [&str; 4] =
    ["network is unreachable", "no such host", "dial tcp: lookup", "Could not resolve host"];

pub struct GoldRuns<'a> {
    pub suite: &'a Suite,
    pub folder: &'a RepoPath,
    pub targets: BTreeSet<String>,
}

impl GoldRuns<'_> {
    /// Sets aside failing tests that are no targets, until `wanted` runs with one skip list pass.
    /// If the package cannot judge, `found` is given the reason.
    pub fn learn(&self, wanted: usize, found: &mut Expectations) -> Result<Package> {
        let mut package = Package::new(self.folder);
        let mut passing: Vec<TestReport> = Vec::new();
        let mut failing: Vec<TestReport> = Vec::new();
        let mut ever_passed = BTreeSet::new();
        for _ in 0..MAX_ROUNDS * wanted {
            let mut runs = retries::until_settled(|| self.report(&package, false), as_try)?;
            for (name, _) in runs.iter().flat_map(|run| &run.tests).filter(|(_, it)| it.passed()) {
                ever_passed.insert(name.clone());
            }
            let run = runs.pop().expect("there is always a run");
            if run.end.is_success() {
                passing.push(run);
            } else if self.set_aside(&run, &mut package, found) {
                passing.clear();
                failing.clear();
            } else {
                failing.push(run);
            }
            let has_hung = failing.iter().any(|run| run.end.is_limit());
            if has_hung || passing.len() + failing.len() == wanted {
                break;
            }
        }
        if let Some(run) = failing.first() {
            found.validity = self.blame(run, !passing.is_empty());
            found.output = test_run(run).output;
            found.is_provisional = failing.iter().all(could_be_the_machines);
            return Ok(package);
        } else if passing.len() < wanted {
            found.validity = Validity::invalid("with the gold, ever more tests fail");
            return Ok(package);
        }
        for test in Vec::from_iter(package.set_aside.keys().cloned()) {
            let may_be_flaky = package.set_aside[&test] == SetAside::FailsWithGold && wanted > 2;
            if ever_passed.contains(&test)
                || may_be_flaky && self.ever_passes(&package, &test, wanted)?
            {
                package.set_aside.insert(test, SetAside::Flaky);
            }
        }
        self.expect(&mut package, &passing)?;
        Ok(package)
    }

    fn report(&self, package: &Package, canary_fails: bool) -> Result<TestReport> {
        self.suite.report(package, canary_fails)?.context("the package's tests were not built")
    }

    /// Says whether any test was set aside. One that a busy machine may have failed gets another
    /// round, for as long as there are others to set aside.
    fn set_aside(&self, run: &TestReport, package: &mut Package, found: &mut Expectations) -> bool {
        let judged = test_run(run);
        let may_go =
            |test: &&String| !self.targets.contains(*test) && !self.suite.canary.owns(test);
        let is_in_doubt = |test: &&String| {
            let outcome = judged.results[*test].outcome;
            !needs_network(run, test) && judged.may_have_failed(outcome)
        };
        let (doubtful, certain): (Vec<_>, Vec<_>) =
            run.failed_tests().filter(may_go).partition(is_in_doubt);
        found.is_provisional |= certain.is_empty() && !doubtful.is_empty();
        let chosen = if certain.is_empty() { doubtful } else { certain };
        for test in &chosen {
            let why = if needs_network(run, test) {
                SetAside::NeedsNetwork
            } else {
                SetAside::FailsWithGold
            };
            package.set_aside.insert(test.to_string(), why);
        }
        !chosen.is_empty()
    }

    /// Tells a test that is flaky from one that never passes, when it failed on its first run.
    fn ever_passes(&self, package: &Package, test: &String, tries: usize) -> Result<bool> {
        let started = std::time::Instant::now();
        for _ in 0..tries {
            if self.suite.pass_alone(package, std::slice::from_ref(test))? {
                return Ok(true);
            } else if started.elapsed().as_secs() >= self.suite.bench.go().env.limits.seconds {
                break;
            }
        }
        Ok(false)
    }

    fn blame(&self, run: &TestReport, passed_too: bool) -> Validity {
        let failed = list(run.failed_tests(), 3);
        let end = run.end.describe(&self.suite.bench.go().env.limits);
        let what = if failed.is_empty() {
            format!("the test process {end}")
        } else if run.end.is_limit() {
            format!("{failed} {end}")
        } else {
            format!("{failed} fails")
        };
        if passed_too {
            Validity::Flaky(sentence(&format!("with the gold, {what} in some runs")))
        } else if mentions_network(run) {
            Validity::invalid(format!("it needs the network: with the gold, {what}"))
        } else {
            Validity::invalid(format!("the gold fails: {what}"))
        }
    }

    /// Expects what every one of these passing runs showed. Each test counts as a target until the
    /// base is seen to pass it.
    fn expect(&self, package: &mut Package, runs: &[TestReport]) -> Result<()> {
        let canary = &self.suite.canary;
        for name in runs[0].tests.keys().filter(|name| !canary.owns(name)) {
            let records: Option<Vec<_>> =
                runs.iter().map(|run| run.tests.get(name).filter(|it| it.passed())).collect();
            let Some(records) = records else { continue };
            let passed = agreed(records.iter().map(|it| it.subtests_passed));
            let skipped = agreed(records.iter().map(|it| it.subtests_skipped));
            let test = ExpectedTest {
                is_target: true,
                fewest_parts_passed: passed.unwrap_or(0),
                most_parts_skipped: skipped.unwrap_or(u32::MAX),
            };
            package.group.tests.insert(name.clone(), test);
        }
        package.group.written = runs.iter().flat_map(|run| run.written.keys().cloned()).collect();
        let agreed_on = |part: fn(Testimony) -> Option<String>| {
            agreed(runs.iter().map(|run| part(canary.testimony(run)))).flatten()
        };
        package.testimony = Testimony {
            opening: agreed_on(|it| it.opening),
            closing: agreed_on(|it| it.closing),
            after_examples: agreed_on(|it| it.after_examples),
        };

        package.hides_test_files = true;
        let weigh = |run: &_| package.group.evidence(run).as_try();
        let without_files = retries::settled(|| self.suite.run(package), weigh)?;
        package.hides_test_files = package.group.evidence(&without_files) == Evidence::None;

        let run = self.report(package, true)?;
        let failed = run.tests.get(&canary.test_name()).filter(|it| it.finished() && it.failed());
        package.canary_fails = failed.is_some();
        package.canary_fails_process = package.canary_fails && !run.end.is_success();
        Ok(())
    }
}

fn agreed<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)
}

fn could_be_the_machines(run: &TestReport) -> bool {
    let is_overloaded = run.end.is_limit() && (run.starved || run.interrupted);
    (is_overloaded || as_try(run) == Try::Excused) && !mentions_network(run)
}

fn mentions_network(run: &TestReport) -> bool {
    run.failed_tests().any(|test| needs_network(run, test)) || needs_network(run, "")
}

/// Whether a test's output, or what was printed outside any, shows a try at another host.
fn needs_network(run: &TestReport, test: &str) -> bool {
    let own = run.failures.iter().filter(|(name, _)| name.split('/').next() == Some(test));
    let mut outputs = own
        .map(|(_, output)| output)
        .chain(&run.crash)
        .chain(test.is_empty().then_some(&run.loose));
    outputs.any(|output| NETWORK_SIGNS.iter().any(|sign| output.contains(sign)))
}
