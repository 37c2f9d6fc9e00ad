//! What a right fix must do, as learnt on this machine, and where that is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use fixbay_sandboxes::{Excerpt, RepoPath, Worktree, host};
use fixbay_tools::Language;
use serde::{Deserialize, Serialize};

use super::verdict::{Status, Verdict, sentence};
use super::{go, python};
use crate::cache::{self, Shelf};
use crate::prepare::{NotNow, Prepared};
use crate::{durable, idle, patch};

/// Raise it with any change to what is learnt, or to how tests are built or run.
const GRADER_VERSION: u32 = 7;

/// Two runs show which tests come and go; `verify` takes more, to find flaky ones.
const GOLD_RUNS: usize = 2;

/// Its date is when the gold was last seen to pass.
const FILE: &str = "expectations.json";

/// After this long, even a plain failure is checked against the gold. Tests can depend on the date.
const FRESH_FOR: Duration = Duration::from_secs(24 * 3600);

const OUTPUT_BYTES: usize = 16 << 10;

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
    /// What the gold's tests printed, where their failure makes the task invalid.
    pub output: String,
    /// A busy machine may be why a test was set aside, or why the task is invalid.
    pub(super) is_provisional: bool,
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

    /// The same, for those who are about to hand the task to an agent. Its tools must not meet
    /// damaged files, so these are looked for once in each process.
    pub fn ready(prepared: &Prepared) -> Result<Self> {
        let expectations = Self::of(prepared)?;
        if prepared.repair_once()? { Self::of(prepared) } else { Ok(expectations) }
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
        let load_or_learn = || Self::load_or_learn(prepared, runs, afresh);
        prepared.despite_damage(load_or_learn, Result::is_err).or_else(|error| {
            let reason = format!("{error:#}");
            error.downcast::<NotNow>()?;
            Ok(Self { validity: Validity::invalid(reason), ..Self::default() })
        })
    }

    /// Without learning anything.
    pub(super) fn stored(prepared: &Prepared) -> Result<Option<Self>> {
        Ok(Self::file(prepared)?.and_then(|file| Self::read(&file)))
    }

    pub(super) fn are_stale(prepared: &Prepared) -> Result<bool> {
        let date = Self::file(prepared)?.and_then(|file| fs::metadata(file).ok()?.modified().ok());
        Ok(date.is_none_or(|date| date.elapsed().is_ok_and(|age| age > FRESH_FOR)))
    }

    /// The gold has just been seen to pass. Failing to note that costs only another control.
    pub(super) fn confirm(prepared: &Prepared) -> Result<()> {
        if let Some(file) = Self::file(prepared)? {
            let _ = fs::File::open(file).and_then(|file| file.set_modified(SystemTime::now()));
        }
        Ok(())
    }

    /// They are learnt again when next asked for.
    pub(super) fn forget(prepared: &Prepared) -> Result<()> {
        if let Some(file) = Self::file(prepared)? {
            let _ = fs::remove_file(file);
        }
        Ok(())
    }

    fn file(prepared: &Prepared) -> Result<Option<PathBuf>> {
        let entry = prepared.cache.find(Shelf::Expectations, &Self::key(prepared)?)?;
        Ok(entry.map(|entry| entry.path.join(FILE)))
    }

    fn read(file: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(file).ok()?).ok()
    }

    fn key(prepared: &Prepared) -> Result<String> {
        let inputs = match prepared.task.language() {
            Language::Go => go::inputs(prepared)?,
            Language::Python => python::inputs(prepared)?,
        };
        Ok(cache::key((GRADER_VERSION, inputs, prepared.limits(), host::open_files())))
    }

    fn load_or_learn(prepared: &Prepared, runs: usize, afresh: bool) -> Result<Self> {
        let key = Self::key(prepared)?;
        let entry = prepared.cache.folder(Shelf::Expectations, &key)?;
        let file = entry.path.join(FILE);
        let stored = || Self::read(&file).filter(|it| !afresh && it.runs >= runs);
        if let Some(known) = stored().filter(|it| !it.is_provisional) {
            return Ok(known);
        }
        let _claim = prepared.cache.claim(Shelf::Expectations, &key)?;
        let earlier = match stored() {
            Some(known) if !known.is_provisional || !idle::stays_idle() => return Ok(known),
            provisional => provisional,
        };
        let _announced = idle::announce_work(&prepared.cache);
        let runs = earlier.as_ref().map_or(runs, |earlier| earlier.runs);
        let repairs = prepared.repairs();
        let mut learnt = Self::learn(prepared, runs)?;
        // What is stored is trusted from then on, so it must not come from damaged files.
        anyhow::ensure!(
            prepared.repair()? == repairs,
            "the task's files in the cache were damaged"
        );
        // A second try, begun on an idle machine, has found the same.
        if earlier.is_some_and(|earlier| earlier.expects_as_many_as(&learnt)) {
            learnt.is_provisional = false;
        }
        if learnt.validity == Validity::Valid || !learnt.is_provisional {
            durable::write(&file, serde_json::to_vec(&learnt)?)?;
        }
        Ok(learnt)
    }

    fn learn(prepared: &Prepared, runs: usize) -> Result<Self> {
        let learn: Learn = match prepared.task.language() {
            Language::Go => go::learn,
            Language::Python => python::learn,
        };
        let mut learnt = Self { runs, ..learn(prepared, runs.max(GOLD_RUNS), runs)? };
        learnt.measure_gold(&super::fixed(prepared)?)?;
        learnt.output = Excerpt::of(&learnt.output, OUTPUT_BYTES);
        if let Validity::Invalid(reason) | Validity::Flaky(reason) = &mut learnt.validity
            && learnt.is_provisional
        {
            *reason += " That can happen on a busy machine, so it will be tried again.";
        }
        Ok(learnt)
    }

    fn expects_as_many_as(&self, other: &Self) -> bool {
        let count = |it: &Self| match &it.detail {
            Some(Detail::Go(expected)) => expected.expected_tests(),
            Some(Detail::Python(expected)) => expected.others.tests.len(),
            None => 0,
        };
        self.validity == other.validity && count(self) == count(other)
    }

    /// The verdict on any submission, if the task cannot judge.
    pub fn refusal(&self) -> Option<Verdict> {
        let (Validity::Flaky(reason) | Validity::Invalid(reason)) = &self.validity else {
            return None;
        };
        Some(Verdict {
            output: self.output.clone(),
            toolchain: self.toolchain.clone(),
            ..Verdict::new(Status::InvalidTask, reason)
        })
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
