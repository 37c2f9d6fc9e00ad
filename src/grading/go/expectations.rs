//! What a right fix to a Go task must do.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fixbay_sandboxes::RepoPath;
use fixbay_sandboxes::go::{TestRecord, TestReport, names_pattern};
use serde::{Deserialize, Serialize};

use super::Key;
use super::canary::{self, Testimony};
use crate::cache;
use crate::grading::SetAside;
use crate::prepare::Prepared;

#[derive(Default, Serialize, Deserialize)]
pub struct Expected {
    pub(super) packages: BTreeMap<RepoPath, Package>,
    /// The packages whose non-test code compiles with the gold.
    pub(super) compiling: BTreeSet<RepoPath>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Package {
    /// The top-level tests that pass with the gold.
    pub tests: BTreeMap<String, Test>,
    pub set_aside: BTreeMap<String, SetAside>,
    /// The repository's files that the tests themselves write.
    pub written: BTreeSet<String>,
    /// What the canary said in every gold run. Only that much is asked of a submission.
    pub testimony: Testimony,
    /// With the gold, the canary's second run reports its failure.
    pub canary_fails: bool,
    /// With the gold, that run also exits with an error.
    pub canary_fails_process: bool,
}

/// Subtests are counted and not named, because their names can hold addresses.
#[derive(Serialize, Deserialize)]
pub(super) struct Test {
    /// `None` if the count differed between gold runs.
    pub subtests_passed: Option<u32>,
    pub subtests_skipped: u32,
    pub passes_at_base: bool,
}

impl Test {
    pub fn is_met_by(&self, record: &TestRecord) -> bool {
        record.passed()
            && record.subtests_skipped <= self.subtests_skipped
            && record.subtests_passed >= self.subtests_passed.unwrap_or(0)
    }
}

impl Package {
    pub fn skip_pattern(&self) -> Option<String> {
        names_pattern(self.set_aside.keys())
    }

    /// The expected tests that were not seen to pass.
    pub fn unmet<'a>(
        &'a self,
        report: &'a TestReport,
    ) -> impl Iterator<Item = (&'a String, &'a Test)> {
        self.tests.iter().filter(|(name, test)| {
            !report.tests.get(*name).is_some_and(|record| test.is_met_by(record))
        })
    }

    /// Whether the fix's own tests passed, and some that passed before it failed.
    pub fn only_old_tests_fail(&self, report: &TestReport) -> bool {
        self.unmet(report).all(|(_, test)| test.passes_at_base)
            && report.failed_tests().any(|name| self.tests.contains_key(name))
    }

    /// Files that changed during the run and do not with the gold. Rewriting a golden file to match
    /// the bug makes a test pass for real, so no canary sees it.
    pub fn rewritten<'a>(&'a self, report: &'a TestReport) -> impl Iterator<Item = &'a String> {
        // The go command, which some tests run, tidies its own files.
        let is_data = |path: &&String| !path.ends_with("go.mod") && !path.ends_with(".sum");
        let changed = report.written.iter().filter(|(_, changed)| **changed).map(|(path, _)| path);
        changed.filter(is_data).filter(|path| !self.written.contains(*path))
    }

    /// Whether every expected test passed, whatever its subtests. A base for which this holds does
    /// not show its bug.
    pub fn is_nearly_met_by(&self, report: &TestReport) -> bool {
        report.end.is_success()
            && self.tests.keys().all(|name| report.tests.get(name).is_some_and(TestRecord::passed))
    }

    pub fn is_met_by(&self, report: &TestReport) -> bool {
        report.end.is_success()
            && self.unmet(report).next().is_none()
            && self.rewritten(report).next().is_none()
    }
}

/// A test's name in results: bare for the root package, else `folder.Name`.
pub(super) fn qualified(package: &RepoPath, test: &str) -> String {
    if package.is_root() { test.into() } else { format!("{package}.{test}") }
}

/// All that expectations depend on, the limits aside.
pub fn inputs(prepared: &Prepared) -> Result<String> {
    let (task, env) = (&prepared.task, &prepared.go()?.kit.env);
    let toolchains: Vec<_> = env.modules.iter().map(|module| &module.toolchain.version).collect();
    Ok(cache::key((
        canary::TEST,
        canary::EXAMPLE,
        &task.base,
        Key::of(prepared)?,
        &task.message,
        toolchains,
    )))
}

impl Expected {
    pub fn expected_tests(&self) -> usize {
        self.packages.values().map(|package| package.tests.len()).sum()
    }

    pub fn set_aside(&self) -> BTreeMap<String, SetAside> {
        let named = self.packages.iter().flat_map(|(folder, it)| {
            it.set_aside.iter().map(|(test, why)| (qualified(folder, test), *why))
        });
        named.collect()
    }
}
