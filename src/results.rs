//! An output folder: `results.jsonl`, and a folder for each episode or prediction.

use std::collections::BTreeMap;
use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

use fixbay_tools::Language;
use serde::{Deserialize, Serialize};

use crate::durable::{self, Lines};
use crate::grading::{Status, Verdict};
use crate::prepare::Prepared;
use crate::settings::{SandboxKind, keep_secret};

/// The version of every stored format: results, episodes and logs.
pub const FORMAT: u32 = 1;

const RESULTS: &str = "results.jsonl";
const EPISODES: &str = "episodes";
const RESULT: &str = "result.json";
const PATCH: &str = "patch.diff";
const GRADER_OUTPUT: &str = "grader.txt";

/// How an attempt came to be graded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Submitted,
    OutOfCalls,
    OutOfTime,
    Prediction,
    /// It could not be played.
    Abandoned,
}

/// What is known of an attempt before it is graded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub task: String,
    /// `None` until it is recorded, which takes the next free number.
    pub sample: Option<usize>,
    pub setting: String,
    pub agent: String,
    pub sealed: bool,
}

/// One line of `results.jsonl`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub format: u32,
    #[serde(flatten)]
    pub attempt: Attempt,
    pub status: Status,
    pub reward: Option<u8>,
    pub reason: Option<String>,
    pub bugs_fixed: u32,
    pub bugs: u32,
    pub upstream_pass: Option<bool>,
    pub regressions: Vec<String>,
    /// Regressions decided the verdict, as they always do for Go.
    pub strict: bool,
    pub dropped: Vec<String>,
    pub episode: String,
    pub patch: String,
    pub ended: Ending,
    pub calls: u32,
    pub seconds: f64,
    pub sandbox: SandboxKind,
    pub toolchain: Option<String>,
    pub fixbay: String,
}

/// One attempt's folder, `OUT/episodes/NAME`.
#[derive(Clone)]
pub struct AttemptFolder(PathBuf);

impl AttemptFolder {
    /// The name says nothing of the task, since an agent that uses `call` sees it.
    pub fn create(out: &Path) -> Result<Self> {
        keep_secret(out)?;
        let name = format!(
            "{}-{}",
            jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"),
            &uuid::Uuid::new_v4().simple().to_string()[..12]
        );
        let folder = path::absolute(out)?.join(EPISODES).join(name);
        durable::create_private_folder(&folder)
            .with_context(|| format!("cannot write in {}", out.display()))?;
        Ok(Self(folder))
    }

    pub fn at(folder: &Path) -> std::io::Result<Self> {
        folder.canonicalize().map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Stores a verdict with its patch, then lists it in `results.jsonl`.
    pub fn record(
        &self,
        prepared: &Prepared,
        attempt: Attempt,
        verdict: Verdict,
        patch: &[u8],
        effort: (Ending, u32, f64),
    ) -> Result<Outcome> {
        let (episode, (ended, calls, seconds)) = (format!("{EPISODES}/{}", self.name()), effort);
        let summary = format!(
            "{}: {}\n",
            verdict.status.name(),
            verdict.reason.as_deref().unwrap_or("Every check passed.")
        );
        let dropped: String =
            verdict.dropped.iter().map(|path| format!("dropped: {path}\n")).collect();
        durable::write(&self.0.join(PATCH), patch)?;
        durable::write(&self.0.join(GRADER_OUTPUT), summary + &dropped + &verdict.output)?;
        self.list(Outcome {
            format: FORMAT,
            attempt,
            status: verdict.status,
            reward: verdict.status.reward(),
            reason: verdict.reason,
            bugs_fixed: verdict.bugs_fixed,
            bugs: prepared.task.key.bugs(),
            upstream_pass: verdict.upstream_pass,
            regressions: verdict.regressions,
            strict: prepared.settings.strict || prepared.task.language() == Language::Go,
            dropped: verdict.dropped,
            patch: format!("{episode}/{PATCH}"),
            episode,
            ended,
            calls,
            seconds: (seconds * 1000.0).round() / 1000.0,
            sandbox: prepared.settings.sandbox,
            toolchain: verdict.toolchain,
            fixbay: env!("CARGO_PKG_VERSION").into(),
        })
    }

    /// The stored outcome, if there is one. A crash may have kept it out of `results.jsonl`; that
    /// is made good here.
    pub fn outcome(&self) -> Result<Option<Outcome>> {
        match fs::read(self.0.join(RESULT)) {
            Ok(bytes) => self.list(serde_json::from_slice(&bytes)?).map(Some),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Adds the outcome to `results.jsonl`, unless it is there.
    fn list(&self, mut outcome: Outcome) -> Result<Outcome> {
        // A folder that was moved out of its run has only its own result.
        let out = self
            .0
            .parent()
            .filter(|parent| parent.ends_with(EPISODES))
            .and_then(Path::parent)
            .unwrap_or(&self.0);
        let (mut lines, listed) = Lines::lock(&out.join(RESULTS), 0)?;
        let count = |field: &str, value: &str| {
            memchr::memmem::find_iter(&listed, &format!("\"{field}\":{}", serde_json::json!(value)))
                .count()
        };
        if count("episode", &outcome.episode) == 0 {
            let earlier = count("task", &outcome.attempt.task);
            outcome.attempt.sample.get_or_insert(earlier);
            durable::write(&self.0.join(RESULT), serde_json::to_vec_pretty(&outcome)?)?;
            lines.append(&outcome, true)?;
        }
        Ok(outcome)
    }
}

/// The score of some outcomes. A task's score is the mean of its judged attempts.
#[derive(Serialize)]
pub struct Score {
    pub tasks: usize,
    pub valid_tasks: usize,
    /// These count as unsolved.
    pub tasks_without_attempt: usize,
    pub solved: f64,
    pub attempts: BTreeMap<Status, usize>,
}

impl Score {
    pub fn of(tasks: usize, outcomes: &[Outcome]) -> Self {
        let mut rewards: BTreeMap<&str, Vec<u8>> = BTreeMap::new();
        let mut attempts = BTreeMap::new();
        for outcome in outcomes {
            rewards.entry(&outcome.attempt.task).or_default().extend(outcome.reward);
            *attempts.entry(outcome.status).or_default() += 1;
        }
        let judged = rewards.values().filter(|rewards| !rewards.is_empty());
        let means = judged.clone().map(|rewards| {
            rewards.iter().copied().map(f64::from).sum::<f64>() / rewards.len() as f64
        });
        let tasks_without_attempt = tasks - rewards.len();
        let (valid_tasks, solved) =
            (judged.count() + tasks_without_attempt, means.fold(0.0, |sum, mean| sum + mean));
        Self { tasks, valid_tasks, tasks_without_attempt, solved, attempts }
    }

    pub fn all_judged(&self) -> bool {
        self.attempts.keys().all(|status| status.reward().is_some())
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let share = |of: usize| {
            format!(
                "{} of {of} ({:.1}%)",
                (self.solved * 100.0).round() / 100.0,
                100.0 * self.solved / of.max(1) as f64
            )
        };
        write!(
            out,
            "Solved: {} tasks; {} valid tasks.",
            share(self.tasks),
            share(self.valid_tasks)
        )?;
        if !self.attempts.is_empty() {
            let counts =
                self.attempts.iter().map(|(status, count)| format!("{count} {}", status.name()));
            write!(out, "\nAttempts: {}.", counts.collect::<Vec<_>>().join(", "))?;
        }
        match self.tasks_without_attempt {
            0 => Ok(()),
            missing => write!(out, "\nTasks with no prediction, counted as unsolved: {missing}."),
        }
    }
}
