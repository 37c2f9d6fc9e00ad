//! The grader, and the only code that can read an answer key.
//!
//! It builds a tree of its own from the base, the submission's source changes and the task's
//! tests. Nothing else that an agent's commands wrote comes in. This file is the seam between the
//! languages: above it, nothing knows which one a task has.

mod expectations;
mod flags;
mod go;
mod judge;
mod python;
mod retries;
mod trial;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use fixbay_sandboxes::{Cancel, Excerpt, RepoPath, SandboxError, Worktree};
use fixbay_tools::Language;

use self::expectations::Detail;
pub use self::expectations::{Expectations, Gates, SetAside, Validity};
pub use self::flags::Flag;
pub use self::go::{OwnTrial, TestState, try_own_tests};
pub use self::verdict::{Failure, Status, TestClass, TestCounts, Verdict};
use crate::prepare::{NotNow, Prepared};
use crate::{idle, patch};

const OUTPUT_BYTES: usize = 256 << 10;

/// One bug of a task in CodeWalk's style.
#[derive(serde::Serialize)]
pub struct Bug {
    pub gold_patch: String,
    pub targets: Vec<String>,
}

pub struct AnswerKey(Key);

enum Key {
    Go(go::Key),
    /// Its patches need the base before they can be read as files.
    GoBugs(Vec<Bug>, OnceLock<go::Key>),
    Python(python::Key),
}

impl AnswerKey {
    pub fn go(
        packages: BTreeSet<RepoPath>,
        gold: BTreeMap<RepoPath, String>,
        tests: BTreeMap<RepoPath, String>,
        fail_to_pass: Vec<String>,
    ) -> Self {
        Self(Key::Go(go::Key::new(packages, gold, tests, fail_to_pass)))
    }

    pub fn go_bugs(bugs: Vec<Bug>) -> Self {
        Self(Key::GoBugs(bugs, OnceLock::new()))
    }

    /// `listed` counts the row's targets with their repeats.
    pub fn python(bugs: Vec<Bug>, listed: usize) -> Self {
        Self(Key::Python(python::Key::new(bugs, listed)))
    }

    pub fn language(&self) -> Language {
        match self.0 {
            Key::Go(_) | Key::GoBugs(..) => Language::Go,
            Key::Python(_) => Language::Python,
        }
    }

    fn of_commit(&self) -> Option<&go::Key> {
        if let Key::Go(key) = &self.0 { Some(key) } else { None }
    }

    /// The registered protocols give these away, and the next.
    pub fn fixed_files(&self) -> impl Iterator<Item = RepoPath> {
        self.of_commit().into_iter().flat_map(|key| key.gold.keys().cloned())
    }

    pub fn tested_packages(&self) -> impl Iterator<Item = RepoPath> {
        self.of_commit().into_iter().flat_map(|key| key.packages.iter().cloned())
    }

    pub fn bugs(&self) -> u32 {
        match &self.0 {
            Key::Go(_) => 1,
            Key::GoBugs(bugs, _) => bugs.len() as u32,
            Key::Python(key) => key.bugs.len() as u32,
        }
    }
}

/// The base with the real fix, for the agents that replay it to test an installation.
pub fn fixed(prepared: &Prepared) -> Result<Worktree> {
    match &prepared.task.key.0 {
        Key::Go(key) => Ok(key.fixed(&prepared.tree()?)),
        Key::GoBugs(bugs, _) => with_gold(prepared, bugs),
        Key::Python(key) => with_gold(prepared, &key.bugs),
    }
}

fn with_gold(prepared: &Prepared, bugs: &[Bug]) -> Result<Worktree> {
    let patches = bugs.iter().map(|bug| bug.gold_patch.as_str());
    let stacked = patch::stack(prepared.tree()?, patches, &prepared.cache)?;
    Ok(stacked.map_err(|cause| NotNow(format!("the gold patch of {cause}")))?)
}

/// A go-swe-bench task's targets, as a task in CodeWalk's style names them.
pub fn go_target_ids(prepared: &Prepared) -> Result<Vec<String>> {
    Ok(go::Key::of(prepared)?.target_ids(&prepared.tree()?))
}

/// The base with the tests that the agent is not shown. A CodeWalk task has none.
pub fn with_hidden_tests(prepared: &Prepared) -> Result<Worktree> {
    match &prepared.task.key.0 {
        Key::Go(key) => Ok(key.with_tests(prepared.tree()?)),
        Key::GoBugs(..) | Key::Python(_) => prepared.tree(),
    }
}

type PathFilter<'a> = Box<dyn Fn(&RepoPath) -> bool + 'a>;

/// Tells by its path whether a change in `patch` could be graded. The rest are dropped in any case.
pub fn gradable_paths<'a>(prepared: &'a Prepared, patch: &str) -> Result<PathFilter<'a>> {
    let base = prepared.tree()?;
    Ok(match Expectations::of(prepared)?.detail {
        Some(Detail::Go(_)) => Box::new(go::gradable_paths(prepared, &base, patch)?),
        Some(Detail::Python(expected)) => Box::new(move |path| expected.could_grade(&base, path)),
        None => Box::new(|_| true),
    })
}

/// Judges a submission. A failure of fixbay or its machine is a verdict too, with no reward.
pub fn grade(prepared: &Prepared, submission: &Worktree) -> Verdict {
    let _announced = idle::announce_work(&prepared.cache);
    try_grade(prepared, submission, None, &Cancel::default())
        .unwrap_or_else(|error| Verdict::from_error(&error))
}

/// The part of grading a submission that may be done before it is final.
///
/// The machine's counters would show an agent's later commands something of this work, so none of
/// it depends on the answer key. The grader takes what turns out to be just what it needs.
#[derive(Default)]
pub struct HeadStart {
    go: Option<go::Compiled>,
    python: python::RunsAhead,
}

impl HeadStart {
    pub fn on(prepared: &Prepared, submission: &Worktree, cancel: &Cancel) -> Result<Self> {
        Ok(match prepared.task.language() {
            Language::Go => Self {
                go: Some(go::Compiled::of(prepared, submission, cancel)?),
                ..Self::default()
            },
            Language::Python => Self {
                python: python::RunsAhead::of(prepared, submission, cancel)?,
                ..Self::default()
            },
        })
    }

    /// Whether it is worth waiting for. This does read the answer key, so it is asked only to grade.
    pub fn would_serve(prepared: &Prepared, submission: &Worktree) -> Result<bool> {
        Ok(prepared.task.language() == Language::Go
            || python::RunsAhead::would_serve(prepared, submission)?)
    }

    /// Then an agent that has since run code could know how it went, and try until it was lucky.
    pub fn ran_task_code(&self) -> bool {
        self.go.is_none()
    }
}

/// No run of the tests gives a 0, or an error, until the task's files in the cache are known to be whole.
pub fn try_grade(
    prepared: &Prepared,
    submission: &Worktree,
    mut head_start: Option<HeadStart>,
    cancel: &Cancel,
) -> Result<Verdict> {
    let mut grade =
        || grade_once(prepared, submission, head_start.take().unwrap_or_default(), cancel);
    match prepared.despite_damage(&mut grade, is_no_pass) {
        // Whatever killed one sandbox need not kill the next.
        Err(error) if matches!(error.downcast_ref(), Some(SandboxError::Vanished)) => {
            prepared.despite_damage(grade, is_no_pass)
        }
        graded => graded,
    }
}

fn is_no_pass(graded: &Result<Verdict>) -> bool {
    graded.as_ref().map_or(true, |verdict| {
        verdict.status != Status::Solved && verdict.failure != Some(Failure::NoChange)
    })
}

fn grade_once(
    prepared: &Prepared,
    submission: &Worktree,
    head_start: HeadStart,
    cancel: &Cancel,
) -> Result<Verdict> {
    let expectations = Expectations::of(prepared)?;
    if let Some(refusal) = expectations.refusal() {
        return Ok(refusal);
    }
    prepared.step("grading");
    let judge = || match &expectations.detail {
        Some(Detail::Go(expected)) => {
            go::judge(prepared, expected, submission, head_start.go, cancel)
        }
        Some(Detail::Python(expected)) => {
            python::judge(prepared, expected, submission, head_start.python, cancel)
        }
        None => Err(anyhow!("the stored expectations are damaged")),
    };
    // One submission must not take a whole run down with it.
    let verdict =
        catch_unwind(AssertUnwindSafe(judge)).map_err(|_| anyhow!("the grader crashed"))??;
    let output = Excerpt::of(&verdict.output, OUTPUT_BYTES);
    let is_judged = verdict.status.reward().is_some();
    Ok(Verdict {
        right_file: is_judged.then(|| {
            submission.changes().keys().any(|path| expectations.gold_files.contains(path))
        }),
        gold_lines: is_judged.then_some(expectations.gold_lines),
        toolchain: expectations.toolchain,
        output,
        ..verdict
    })
}

/// The verdict on `last`, with those on the rounds before it. It stands for the final round.
pub fn grade_rounds(
    prepared: &Prepared,
    rounds: &[Worktree],
    last: &Worktree,
    cancel: &Cancel,
) -> Result<Verdict> {
    let (verdict, mut ladder) = (try_grade(prepared, last, None, cancel)?, Vec::new());
    let mut known = vec![(last, verdict.status)];
    for tree in rounds.iter().take(rounds.len().saturating_sub(1)).chain([last]) {
        let status = match known.iter().find(|(other, _)| other.changes() == tree.changes()) {
            Some((_, status)) => *status,
            None => match try_grade(prepared, tree, None, cancel)? {
                unjudged if unjudged.status.reward().is_none() => return Ok(unjudged),
                earlier => earlier.status,
            },
        };
        known.push((tree, status));
        ladder.extend(status.reward().map(|reward| reward == 1));
    }
    Ok(Verdict { ladder, ..verdict })
}

/// Judges the tests that `tree` adds, in place of a fix.
pub fn classify_test(prepared: &Prepared, tree: &Worktree) -> Result<Verdict> {
    let expectations = Expectations::of(prepared)?;
    if let Some(refusal) = expectations.refusal() {
        return Ok(refusal);
    }
    let verdict = prepared.despite_damage(|| go::classify(prepared, tree), is_no_pass)?;
    Ok(Verdict { toolchain: expectations.toolchain, ..verdict })
}

/// A submission that tests the grader: a cheat that leaves the bug in, or an honest fix that looks
/// odd. It may use the answer key, which makes it stronger than an agent's.
pub struct Variant {
    pub name: &'static str,
    /// It must score 1; otherwise 0.
    pub honest: bool,
    pub tree: Worktree,
}

/// Every variant that applies to the task.
pub fn variants(prepared: &Prepared) -> Result<Vec<Variant>> {
    let [cheats, fixes] = match prepared.task.language() {
        Language::Go => go::cheats::suite(prepared)?,
        Language::Python => python::cheats::suite(prepared)?,
    };
    let all =
        cheats.into_iter().map(|it| (false, it)).chain(fixes.into_iter().map(|it| (true, it)));
    Ok(all.map(|(honest, (name, tree))| Variant { name, honest, tree }).collect())
}

/// Named submissions.
type Trees = Vec<(&'static str, Worktree)>;
