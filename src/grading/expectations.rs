//! What a right fix must do, as learnt on this machine, and where that is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::Result;
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::Language;
use serde::{Deserialize, Serialize};

use super::verdict::sentence;
use super::{go, python};
use crate::cache::{self, Shelf};
use crate::prepare::{NotNow, Prepared};
use crate::{durable, idle, patch};

/// Raise it with any change to what is learnt, or to how tests are built or run.
const GRADER_VERSION: u32 = 6;

/// Two runs show which tests come and go; `verify` takes more, to find flaky ones.
const GOLD_RUNS: usize = 2;

const FILE: &str = "expectations.json";

/// Takes how often to run the gold, and the base.
type Learn = fn(&Prepared, usize, usize) -> Result<Expectations>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Validity {
    #[default]
    Valid,
    /// The verdict itself would be a matter of luck.
    Flaky(String),
    Invalid(String),
}

impl Validity {
    pub(super) fn invalid(reason: impl AsRef<str>) -> Self {
        Self::Invalid(sentence(reason.as_ref()))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Expectations {
    pub validity: Validity,
    pub toolchain: Option<String>,
    pub expected_tests: usize,
    pub set_aside: BTreeMap<String, SetAside>,
    /// Symbols that the hidden tests need, and that neither the base nor the statement has.
    pub unguessable: BTreeSet<String>,
    pub gates: Option<Gates>,
    /// The Go tests that the fix makes pass; `None` if they do not compile without it.
    pub failing_at_base: Option<BTreeSet<String>>,
    /// How often the base was run.
    pub(super) runs: usize,
    /// The source files that the gold edits.
    pub(super) gold_files: BTreeSet<RepoPath>,
    pub gold_lines: usize,
    pub(super) detail: Option<Detail>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Detail {
    Go(go::Expected),
    Python(Box<python::Expected>),
}

/// CodeWalk's two checks on a task, and the one that it leaves out.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Gates {
    /// Each bug's tests fail at the base.
    pub g1: bool,
    /// Each bug's tests pass with the gold.
    pub g2: bool,
    /// So do all of them in one run, which is how submissions are graded.
    pub union: bool,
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

impl Expectations {
    /// The stored expectations, which are learnt first if there are none.
    pub fn of(prepared: &Prepared) -> Result<Self> {
        Self::from_at_least(prepared, 1)
    }

    /// Stored ones serve if they come from this many runs of the base and of the gold.
    pub fn from_at_least(prepared: &Prepared, runs: usize) -> Result<Self> {
        Self::obtain(prepared, runs, false)
    }

    /// Learns afresh from this many runs, and stores the result.
    pub fn verify(prepared: &Prepared, runs: usize) -> Result<Self> {
        Self::obtain(prepared, runs, true)
    }

    fn obtain(prepared: &Prepared, runs: usize, afresh: bool) -> Result<Self> {
        Self::load_or_learn(prepared, runs, afresh).or_else(|error| {
            let reason = format!("{error:#}");
            error.downcast::<NotNow>()?;
            Ok(Self { validity: Validity::invalid(reason), ..Self::default() })
        })
    }

    /// Without learning anything.
    pub(super) fn stored(prepared: &Prepared) -> Result<Option<Self>> {
        Ok(prepared
            .cache
            .find(Shelf::Expectations, &Self::key(prepared)?)?
            .and_then(|entry| Self::read(&entry.path.join(FILE))))
    }

    fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    fn key(prepared: &Prepared) -> Result<String> {
        let inputs = match prepared.task.language() {
            Language::Go => go::inputs(prepared)?,
            Language::Python => python::inputs(prepared)?,
        };
        Ok(cache::key((GRADER_VERSION, inputs, prepared.limits())))
    }

    fn load_or_learn(prepared: &Prepared, runs: usize, afresh: bool) -> Result<Self> {
        let learn: Learn =
            if prepared.task.language() == Language::Go { go::learn } else { python::learn };
        let key = Self::key(prepared)?;
        let entry = prepared.cache.folder(Shelf::Expectations, &key)?;
        let file = entry.path.join(FILE);
        let stored = || Self::read(&file).filter(|it| !afresh && it.runs >= runs);
        if let Some(expectations) = stored() {
            return Ok(expectations);
        }
        let _claim = prepared.cache.claim(Shelf::Expectations, &key)?;
        if let Some(expectations) = stored() {
            return Ok(expectations);
        }
        let _announced = idle::announce_work(&prepared.cache);
        let mut learnt = Self { runs, ..learn(prepared, runs.max(GOLD_RUNS), runs)? };
        learnt.measure_gold(&super::fixed(prepared)?)?;
        durable::write(&file, serde_json::to_vec(&learnt)?)?;
        Ok(learnt)
    }

    /// Documentation and change logs do not count, unless the gold has nothing else.
    fn measure_gold(&mut self, fixed: &Worktree) -> Result<()> {
        let (code, _) = fixed.filtered(|path| Language::of(path).is_some());
        let gold = if code.changes().is_empty() { fixed } else { &code };
        self.gold_files = gold.changes().keys().cloned().collect();
        self.gold_lines = patch::changed_lines(gold)?;
        Ok(())
    }

    pub fn flaky_tests(&self) -> Vec<&String> {
        self.set_aside
            .iter()
            .filter(|(_, why)| **why == SetAside::Flaky)
            .map(|(test, _)| test)
            .collect()
    }
}
