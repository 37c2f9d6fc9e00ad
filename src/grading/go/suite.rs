//! The hidden tests of one tree: built once, and run in the terms that the judge knows.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use fixbay_sandboxes::go::{
    BuildOptions, BuiltTests, Go, TestBinary, TestOptions, TestRecord, TestReport, names_pattern,
};
use fixbay_sandboxes::{Cancel, End, RepoPath, Worktree, host};
use fixbay_tools::condense_crash;
use fixbay_tools::reply::list;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::Key;
use super::canary::Canary;
use super::expectations::{Package, named};
use crate::cache::Scratch;
use crate::grading::judge::{Outcome, TestResult, TestRun};
use crate::grading::retries::Try;
use crate::grading::trial::{NAMES_IN_THE_ACCOUNT, Runner};
use crate::prepare::{GoEnvironment, Prepared};

/// A tree with a throwaway cache layer.
pub struct Bench {
    environment: Arc<GoEnvironment>,
    pub tree: Worktree,
    cache: PathBuf,
    pub cancel: Cancel,
    _scratch: Scratch,
}

impl Bench {
    pub fn new(prepared: &Prepared, tree: Worktree) -> Result<Self> {
        let scratch = prepared.cache.scratch()?;
        let cache = scratch.path().join("build");
        host::create_task_folder(&cache)?;
        Ok(Self {
            environment: prepared.go()?,
            tree,
            cache,
            cancel: Cancel::default(),
            _scratch: scratch,
        })
    }

    pub fn go(&self) -> Go<'_> {
        Go {
            env: &self.environment.kit.env,
            tree: &self.tree,
            own_cache: &self.cache,
            cancel: &self.cancel,
        }
    }
}

/// It is off for a task whose gold it finds fault with, as a later Go's vet can.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Vet {
    #[default]
    On,
    Off,
}

pub struct Suite {
    pub bench: Bench,
    pub canary: Canary,
    pub built: BuiltTests,
}

impl Suite {
    pub fn build(bench: Bench, key: &Key, packages: &BTreeSet<RepoPath>, vet: Vet) -> Result<Self> {
        let go = bench.go();
        let canary = Canary::new();
        let mut unseen = Vec::new();
        for package in packages {
            unseen.extend(canary.files(
                go.tree,
                package,
                &key.targets(&go.tree.pristine(), package),
            ));
        }
        let options = BuildOptions { unseen: &unseen, without_vet: vet == Vet::Off };
        let built = go.build_tests(&Vec::from_iter(packages.iter().cloned()), options)?;
        Ok(Self { bench, canary, built })
    }

    pub fn binary(&self, package: &RepoPath) -> Option<&TestBinary> {
        self.built.binaries.iter().find(|binary| binary.package == *package)
    }

    /// Why the tests cannot all be run, to follow "the tests".
    pub fn build_failure(&self) -> Option<String> {
        match self.built.stopped {
            Some(end) => Some(format!(
                "did not build: the compiler {}",
                end.describe(&self.bench.go().env.limits)
            )),
            None if self.built.broken.is_empty() => None,
            None => Some(format!(
                "do not build: {}",
                self.built.messages.lines().next().unwrap_or("no module holds them")
            )),
        }
    }

    /// Whether the build failed in a way that the machine could have caused.
    pub fn failed_doubtfully(&self) -> bool {
        self.build_failure().is_some() && !blames_a_line(&self.built.messages)
    }

    /// Runs all of a package's tests but those set aside. `canary_fails` is for the canary's second run.
    pub fn report(&self, package: &Package, canary_fails: bool) -> Result<Option<TestReport>> {
        let Some(binary) = self.binary(&package.folder) else { return Ok(None) };
        let options = TestOptions {
            skip: names_pattern(package.set_aside.keys()),
            env: self.canary.env(canary_fails),
            hide_test_files: package.hides_test_files,
            ..TestOptions::default()
        };
        Ok(Some(self.bench.go().run_tests(binary, &options)?))
    }

    /// Whether these tests pass when no others run.
    pub fn pass_alone(&self, package: &Package, tests: &[String]) -> Result<bool> {
        let Some(binary) = self.binary(&package.folder) else { return Ok(false) };
        let options = TestOptions {
            run: names_pattern(tests),
            hide_test_files: package.hides_test_files,
            ..TestOptions::default()
        };
        let report = self.bench.go().run_tests(binary, &options)?;
        let has_passed = |name| report.tests.get(name).is_some_and(TestRecord::passed);
        Ok(report.end.is_success() && tests.iter().all(has_passed))
    }

    pub fn run(&self, package: &Package) -> Result<TestRun> {
        let Some(report) = self.report(package, false)? else {
            let breakage = Some(format!("no tests were built for {}", named(&package.folder)));
            return Ok(TestRun { breakage, ..TestRun::ended(End::Exited(1)) });
        };
        let forgery = self.canary.forgery(&package.testimony, package.group.tests.keys(), &report);
        let mut run = test_run(&report);
        run.tampering = forgery.map(|proof| format!("in {}, {proof}", named(&package.folder)));
        if !package.set_aside.is_empty() {
            let names = list(package.set_aside.keys(), NAMES_IN_THE_ACCOUNT);
            run.output.insert_str(0, &format!("set aside: {names}\n"));
        }
        Ok(run)
    }
}

/// A suite, with the packages that a trial's groups stand for.
pub struct Packages<'a, S>(pub S, pub &'a [Package]);

impl<S: std::borrow::Borrow<Suite>> Runner for Packages<'_, S> {
    fn run(&self, group: usize) -> Result<TestRun> {
        self.0.borrow().run(&self.1[group])
    }
}

/// Whether the compiler names a place in the code. One that was killed, or could not start, names none.
pub fn blames_a_line(messages: &str) -> bool {
    static PLACE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^[^/\s].*\.(go|s):\d+").expect("the pattern is fixed"));
    PLACE.is_match(messages)
}

/// What the failing tests and any crash printed.
pub fn printed(report: &TestReport) -> String {
    let mut output = String::new();
    for (name, printed) in &report.failures {
        output += &format!("--- FAIL: {name}\n{printed}");
    }
    output + &report.crash.as_deref().map(condense_crash).unwrap_or_default()
}

pub fn test_result(record: &TestRecord) -> Option<TestResult> {
    let outcome = match record.seconds_to_fail {
        _ if record.passed() => Outcome::Passed,
        Some(seconds) => Outcome::Failed { seconds },
        None if record.failed() => Outcome::Unfinished,
        None if record.finished() => Outcome::Skipped("skipped"),
        // It was waiting to run in parallel.
        None => return None,
    };
    Some(TestResult {
        outcome,
        parts_passed: record.subtests_passed,
        parts_skipped: record.subtests_skipped,
    })
}

pub fn test_run(report: &TestReport) -> TestRun {
    // The go command, which some tests run, tidies its own files.
    let is_data = |path: &&String| !path.ends_with("go.mod") && !path.ends_with(".sum");
    let changed = report.written.iter().filter(|(_, differs)| **differs).map(|(path, _)| path);
    let named_result = |(name, record): (&String, _)| Some((name.clone(), test_result(record)?));
    TestRun {
        is_complete: report.end.is_success(),
        starved: report.starved,
        interrupted: report.interrupted,
        results: report.tests.iter().filter_map(named_result).collect(),
        written: changed.filter(is_data).cloned().collect(),
        upstream_pass: report.end.is_success(),
        output: printed(report) + &report.loose,
        ..TestRun::ended(report.end)
    }
}

/// For a run of which nothing is expected yet, but that it exits 0.
pub fn as_try(report: &TestReport) -> Try {
    if report.end.is_success() { Try::Passed } else { test_run(report).as_failed_try() }
}
