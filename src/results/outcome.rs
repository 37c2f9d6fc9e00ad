//! What is stored of an attempt: one line of `results.jsonl`.

use std::ops::AddAssign;
use std::time::Instant;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::grading::{Failure, Flag, Status, TestClass, TestCounts};
use crate::settings::SandboxKind;

/// How an attempt came to be graded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Submitted,
    /// The agent finished without submitting.
    Stopped,
    OutOfCalls,
    OutOfTime,
    OutOfTurns,
    OutOfTokens,
    OutOfDollars,
    OutOfContext,
    /// A server gave up waiting for its agent.
    Expired,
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
    /// An operator's command was used before it ended, so it counts in no score.
    #[serde(default)]
    pub assisted: bool,
    /// The folder of the episode that this one replays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay_of: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predictions: Option<PredictionFile>,
    #[serde(flatten)]
    pub model: ModelFacts,
}

/// What one `grade` command was given. Many can write in one folder, and each has its own score.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PredictionFile {
    pub name: String,
    /// A digest of its rows, and of the options.
    pub id: String,
    /// How many tasks were chosen, with a prediction or without.
    pub tasks: usize,
    /// Only for file-level answers.
    pub extractor: Option<String>,
}

impl Attempt {
    /// An episode fills in its task and setting.
    pub fn by(agent: &str, sealed: bool) -> Self {
        Self {
            task: String::new(),
            sample: None,
            setting: "patch".into(),
            agent: agent.into(),
            sealed,
            assisted: false,
            replay_of: None,
            predictions: None,
            model: ModelFacts::default(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ModelFacts {
    #[serde(rename = "model")]
    pub name: Option<String>,
    #[serde(rename = "model_cutoff")]
    pub cutoff: Option<Date>,
    pub temperature: Option<f64>,
    pub seed: Option<u64>,
}

/// What reports group tasks by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskFacts {
    pub repo: Option<String>,
    pub parent_status: Option<String>,
    pub base_date: Option<Date>,
    pub gold_lines: Option<usize>,
}

/// What a model's replies took.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub turns: u32,
    /// Cached ones included.
    pub tokens_in: u64,
    pub tokens_out: u64,
    pub tokens_cached: u64,
    /// In dollars.
    pub cost: Option<f64>,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.turns += more.turns;
        self.tokens_in += more.tokens_in;
        self.tokens_out += more.tokens_out;
        self.tokens_cached += more.tokens_cached;
        self.cost = self.cost.into_iter().chain(more.cost).reduce(|one, other| one + other);
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Effort {
    pub ended: Ending,
    pub calls: u32,
    pub seconds: f64,
    /// Only the built-in loop sees its model's usage.
    #[serde(flatten)]
    pub usage: Option<Usage>,
}

impl Effort {
    pub fn of_prediction(started: Instant) -> Self {
        Self {
            ended: Ending::Prediction,
            calls: 0,
            seconds: started.elapsed().as_millis() as f64 / 1000.0,
            usage: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub format: u32,
    #[serde(flatten)]
    pub attempt: Attempt,
    pub status: Status,
    pub reward: Option<u8>,
    pub reason: Option<String>,
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ladder: Vec<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<TestClass>,
    pub bugs_fixed: u32,
    pub bugs: u32,
    pub upstream_pass: Option<bool>,
    /// CodeWalk's headline, which asks nothing of the other tests. Only for a judged task in its style.
    #[serde(default)]
    pub targets_pass: Option<bool>,
    pub regressions: Vec<String>,
    #[serde(default)]
    pub test_counts: Option<TestCounts>,
    #[serde(default)]
    pub flags: Vec<Flag>,
    /// Regressions decided the verdict, as they always do for Go.
    pub strict: bool,
    pub right_file: Option<bool>,
    pub dropped: Vec<String>,
    pub episode: String,
    pub patch: String,
    #[serde(flatten)]
    pub effort: Effort,
    #[serde(flatten)]
    pub facts: TaskFacts,
    pub sandbox: SandboxKind,
    pub toolchain: Option<String>,
    pub fixbay: String,
}
