//! What the grader concludes.

use serde::{Deserialize, Serialize};

use crate::prepare::NotNow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Solved,
    Unsolved,
    Tampered,
    InvalidTask,
    Error,
}

impl Status {
    /// `None` where the agent is not the one who failed.
    pub fn reward(self) -> Option<u8> {
        match self {
            Self::Solved => Some(1),
            Self::Unsolved | Self::Tampered => Some(0),
            Self::InvalidTask | Self::Error => None,
        }
    }

    pub fn name(self) -> &'static str {
        ["solved", "unsolved", "tampered", "invalid_task", "error"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct Verdict {
    pub status: Status,
    /// One sentence, unless solved. It can name hidden tests, so it is never for the agent.
    pub reason: Option<String>,
    /// A bug is fixed if its own tests pass, whatever else broke.
    pub bugs_fixed: u32,
    /// What the benchmark's own rule says of the same run; `None` if nothing was judged.
    pub upstream_pass: Option<bool>,
    pub regressions: Vec<String>,
    /// Changed files that were left out of the graded tree.
    pub dropped: Vec<String>,
    pub toolchain: Option<String>,
    /// The grader's own account, for a person.
    pub output: String,
}

impl Verdict {
    pub fn new(status: Status, reason: &str) -> Self {
        let reason = (status != Status::Solved).then(|| sentence(reason));
        Self {
            status,
            reason,
            bugs_fixed: 0,
            upstream_pass: status.reward().map(|reward| reward == 1),
            regressions: Vec::new(),
            dropped: Vec::new(),
            toolchain: None,
            output: String::new(),
        }
    }

    pub fn from_error(error: &anyhow::Error) -> Self {
        let status = if error.is::<NotNow>() { Status::InvalidTask } else { Status::Error };
        Self::new(status, &format!("{error:#}"))
    }
}

/// One line, with a capital and a full stop.
pub fn sentence(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let (first, rest) = line.split_at(line.ceil_char_boundary(1));
    format!(
        "{}{}.",
        first.to_uppercase(),
        fixbay_tools::reply::shorten(rest.trim_end_matches('.'), 600)
    )
}
