//! What the grader concludes.

use serde::{Deserialize, Serialize};

use super::Flag;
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

/// How a submission failed before any test could tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    DoesNotApply,
    NoChange,
    DoesNotBuild,
}

/// What a test that a model wrote is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestClass {
    /// It fails at the base and passes with the gold.
    Useful,
    /// It fails at the base, and does not pass with the gold.
    FalseAlarm,
    /// It passes at the base.
    Toothless,
    NotCompiling,
    Absent,
}

impl TestClass {
    pub fn is_kept(self) -> bool {
        matches!(self, Self::Useful | Self::FalseAlarm)
    }

    pub fn name(self) -> &'static str {
        ["useful", "false alarm", "toothless", "not compiling", "absent"][self as usize]
    }
}

/// The expected tests, and how many of them were seen to pass in a run that can be believed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestCounts {
    pub targets: usize,
    pub targets_passed: usize,
    pub others: usize,
    pub others_passed: usize,
}

impl TestCounts {
    pub(super) fn add(&mut self, is_target: bool, has_passed: bool) {
        if is_target {
            self.targets += 1;
            self.targets_passed += usize::from(has_passed);
        } else {
            self.others += 1;
            self.others_passed += usize::from(has_passed);
        }
    }
}

#[derive(Clone, Debug)]
pub struct Verdict {
    /// Whether it was solved after each of a protocol's rounds.
    pub ladder: Vec<bool>,
    pub test: Option<TestClass>,
    pub failure: Option<Failure>,
    /// Whether it edits a source file that the gold edits.
    pub right_file: Option<bool>,
    /// How many lines the gold adds and removes.
    pub gold_lines: Option<usize>,
    pub status: Status,
    /// One sentence, unless solved. It can name hidden tests, so it is never for the agent.
    pub reason: Option<String>,
    /// A bug is fixed if its own tests pass, whatever else broke.
    pub bugs_fixed: u32,
    /// What the benchmark's own rule says of the same run; `None` if nothing was judged.
    pub upstream_pass: Option<bool>,
    pub regressions: Vec<String>,
    /// `None` if no test ran.
    pub test_counts: Option<TestCounts>,
    pub flags: Vec<Flag>,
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
            ladder: Vec::new(),
            test: None,
            failure: None,
            right_file: None,
            gold_lines: None,
            status,
            reason,
            bugs_fixed: 0,
            upstream_pass: status.reward().map(|reward| reward == 1),
            regressions: Vec::new(),
            test_counts: None,
            flags: Vec::new(),
            dropped: Vec::new(),
            toolchain: None,
            output: String::new(),
        }
    }

    pub fn failed(failure: Failure, reason: &str) -> Self {
        Self { failure: Some(failure), ..Self::new(Status::Unsolved, reason) }
    }

    /// The same runs, which turned out not to count as a fix.
    pub(super) fn overruled(self, status: Status, reason: &str) -> Self {
        let mut verdict = Self { status, reason: Some(sentence(reason)), ..self };
        if status == Status::Tampered {
            verdict.bugs_fixed = 0;
            verdict.test_counts = verdict.test_counts.map(|counts| TestCounts {
                targets_passed: 0,
                others_passed: 0,
                ..counts
            });
        }
        verdict
    }

    /// All of it, for a person.
    pub fn account(&self) -> String {
        let reason = self.reason.as_deref().unwrap_or("Every check passed.");
        let dropped: String =
            self.dropped.iter().map(|path| format!("dropped: {path}\n")).collect();
        let flags: String = self.flags.iter().map(|flag| format!("flag: {flag}\n")).collect();
        format!("{}: {reason}\n{flags}{dropped}{}", self.status.name(), self.output)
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
