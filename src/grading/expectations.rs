//! What a right fix must do, as learnt on this machine, and where that is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::Result;
use fixbay_sandboxes::RepoPath;
use fixbay_sandboxes::go::{TestRecord, TestReport, names_pattern};
use serde::{Deserialize, Serialize};

use super::canary::{self, Testimony};
use super::learning::learn;
use super::verdict::sentence;
use crate::cache::{self, Shelf};
use crate::durable;
use crate::prepare::{NotNow, Prepared};

/// Raise it with any change to what is learnt, or to how tests are built or run.
const GRADER_VERSION: u32 = 2;

/// Two runs show which subtests come and go; `verify` takes more, to find flaky tests.
const GOLD_RUNS: usize = 2;

const FILE: &str = "expectations.json";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Validity {
    #[default]
    Valid,
    /// The verdict itself would be a matter of luck.
    Flaky(String),
    Invalid(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Expectations {
    pub validity: Validity,
    pub toolchain: Option<String>,
    pub(super) packages: BTreeMap<RepoPath, Package>,
    /// The packages whose non-test code compiles with the gold.
    pub(super) compiling: BTreeSet<RepoPath>,
    /// Symbols that the hidden tests need, and that neither the base nor the statement has.
    pub unguessable: BTreeSet<String>,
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

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SetAside {
    Flaky,
    NeedsNetwork,
    FailsWithGold,
}

impl SetAside {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Flaky => "flaky",
            Self::NeedsNetwork => "needs the network",
            Self::FailsWithGold => "fails with the gold",
        }
    }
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

impl Expectations {
    /// The stored expectations, which are learnt first if there are none.
    pub fn of(prepared: &Prepared) -> Result<Self> {
        Self::obtain(prepared, None)
    }

    /// Learns afresh from this many runs of the base and of the gold, and stores the result.
    pub fn verify(prepared: &Prepared, runs: usize) -> Result<Self> {
        Self::obtain(prepared, Some(runs))
    }

    fn obtain(prepared: &Prepared, afresh: Option<usize>) -> Result<Self> {
        Self::load_or_learn(prepared, afresh).or_else(|error| {
            let NotNow(reason) = error.downcast()?;
            Ok(Self { validity: Validity::Invalid(sentence(&reason)), ..Self::default() })
        })
    }

    fn load_or_learn(prepared: &Prepared, afresh: Option<usize>) -> Result<Self> {
        let (task, env) = (&prepared.task, &prepared.environment()?.kit.env);
        let toolchains: Vec<_> =
            env.modules.iter().map(|module| &module.toolchain.version).collect();
        let key = cache::key((
            (GRADER_VERSION, canary::TEST, canary::EXAMPLE),
            &task.base,
            &task.key,
            &task.statement,
            toolchains,
            env.limits,
        ));
        let entry = prepared.cache.folder(Shelf::Expectations, &key)?;
        let file = entry.path.join(FILE);
        let stored =
            || serde_json::from_slice(&fs::read(&file).ok().filter(|_| afresh.is_none())?).ok();
        if let Some(expectations) = stored() {
            return Ok(expectations);
        }
        let _claim = prepared.cache.claim(Shelf::Expectations, &key)?;
        if let Some(expectations) = stored() {
            return Ok(expectations);
        }
        let learnt = learn(prepared, afresh.unwrap_or(GOLD_RUNS), afresh.unwrap_or(1))?;
        durable::write(&file, serde_json::to_vec(&learnt)?)?;
        Ok(learnt)
    }

    pub fn expected_tests(&self) -> usize {
        self.packages.values().map(|package| package.tests.len()).sum()
    }

    pub fn set_aside(&self) -> BTreeMap<String, SetAside> {
        let named = self.packages.iter().flat_map(|(folder, it)| {
            it.set_aside.iter().map(|(test, why)| (qualified(folder, test), *why))
        });
        named.collect()
    }

    pub fn has_flaky_tests(&self) -> bool {
        self.set_aside().into_values().any(|why| why == SetAside::Flaky)
    }
}
