//! Running a task's tests on one tree, under the witness's eye.

use std::sync::Arc;

use anyhow::Result;
use fixbay_sandboxes::python::{Outcome, PytestOptions, PytestReport, Python};
use fixbay_sandboxes::{Cancel, RepoPath, Worktree};
use serde_json::json;

use super::submission::{Settings, Sides};
use crate::grading::majority;
use crate::prepare::{Prepared, PythonEnvironment};

pub const WITNESS: &str = include_str!("witness.py");

pub struct Suite {
    environment: Arc<PythonEnvironment>,
    /// What is graded of the submission.
    pub tree: Worktree,
    pub dropped: Vec<String>,
    test_files: Vec<String>,
    is_strict: bool,
    pub cancel: Cancel,
}

pub fn passed(report: &PytestReport, test: &str) -> bool {
    report.outcome(test) == Some(Outcome::Passed)
}

/// Whether every one of `tests` passed, in a run that came to its end.
pub fn all_passed(report: &PytestReport, tests: &[String]) -> bool {
    report.is_complete && !report.end.is_limit() && tests.iter().all(|test| passed(report, test))
}

impl Suite {
    pub fn new(
        prepared: &Prepared,
        sides: &Sides,
        submission: &Worktree,
        settings: Settings,
    ) -> Result<Self> {
        let environment = prepared.python()?;
        let (tree, dropped) = sides.graded(submission, &environment.modules, settings);
        let code = tree
            .files_under(&RepoPath::root())
            .map(|(path, _)| path)
            .filter(|path| path.name().ends_with(".py"));
        let test_files =
            code.filter(|path| sides.is_for_tests(path)).map(|path| path.to_string()).collect();
        let is_strict = prepared.settings.strict;
        Ok(Self { environment, tree, dropped, test_files, is_strict, cancel: Cancel::default() })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.tree.changes() == other.tree.changes() && self.test_files == other.test_files
    }

    fn pytest(&self, tests: &[String], options: &PytestOptions) -> Result<PytestReport> {
        Ok(Python { env: &self.environment.env, tree: &self.tree, cancel: &self.cancel }
            .pytest(tests, options)?)
    }

    /// Runs targets. The deciding run is last.
    pub fn run_targets(&self, tests: &[String]) -> Result<Vec<PytestReport>> {
        let options = PytestOptions {
            plugins: vec![(WITNESS, json!(self.test_files))],
            ..PytestOptions::default()
        };
        self.steadily(tests, &options, false)
    }

    /// Runs tests that are no targets. Watching each of them would take too long.
    pub fn run_others(&self, tests: &[String]) -> Result<Vec<PytestReport>> {
        self.steadily(tests, &PytestOptions::default(), self.is_strict)
    }

    pub fn run_files(&self, files: &[String]) -> Result<PytestReport> {
        self.pytest(files, &PytestOptions::default())
    }

    fn steadily(
        &self,
        tests: &[String],
        options: &PytestOptions,
        may_be_flaky: bool,
    ) -> Result<Vec<PytestReport>> {
        let is_doubtful = |run: &PytestReport| {
            is_doubtful(run)
                || majority::is_doubtful(may_be_flaky && run.broken.is_empty(), run.end)
        };
        majority::runs(|| self.pytest(tests, options), |run| all_passed(run, tests), is_doubtful)
    }
}

/// A file that cannot be imported fails on any machine.
pub fn is_doubtful(run: &PytestReport) -> bool {
    majority::is_doubtful(run.starved, run.end) && run.broken.is_empty()
}
