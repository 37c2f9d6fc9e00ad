//! Running a task's tests on one tree under watch, and putting a run in the terms that the judge knows.

use std::sync::Arc;

use anyhow::Result;
use fixbay_sandboxes::python::{self, PytestOptions, PytestReport, Python};
use fixbay_sandboxes::{Cancel, RepoPath, Worktree};
use serde_json::{Value, json};

use super::submission::{Settings, Sides};
use crate::grading::judge::{Outcome, TestResult, TestRun};
use crate::grading::retries::{self, Try};
use crate::prepare::{Prepared, PythonEnvironment};

pub const WITNESS: &str = include_str!("witness.py");
pub const LOOKOUT: &str = include_str!("lookout.py");

/// How the witness starts a remark that is no accusation, but names a doctest example that ran.
pub const EXAMPLE: &str = "example ";
/// How the lookout starts its remarks. They prove nothing until they are put to a challenge.
pub const LOOKED: &str = "looked at ";

pub struct Suite {
    environment: Arc<PythonEnvironment>,
    /// What is graded of the submission.
    pub tree: Worktree,
    pub dropped: Vec<String>,
    /// All Python files on the tests' side.
    test_files: Vec<String>,
    /// Those that hold the targets, or that the test patches write.
    task_files: Vec<String>,
    pub cancel: Cancel,
}

impl Suite {
    pub fn new(
        prepared: &Prepared,
        environment: Arc<PythonEnvironment>,
        sides: &Sides,
        submission: &Worktree,
        settings: Settings,
    ) -> Self {
        let (tree, dropped) = sides.graded(submission, &environment.modules, settings);
        let is_test_code =
            |path: &RepoPath| path.name().ends_with(".py") && sides.is_for_tests(path);
        let base = tree.pristine();
        let files = base.files_under(&RepoPath::root()).map(|(path, _)| path);
        let test_files = files.filter(is_test_code).map(|path| path.to_string()).collect();
        let task_files = prepared.task.test_files.iter().filter(|path| is_test_code(path));
        let task_files = task_files.map(RepoPath::to_string).collect();
        Self { environment, tree, dropped, test_files, task_files, cancel: Cancel::default() }
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        self.tree.changes() == other.tree.changes()
            && self.test_files == other.test_files
            && self.environment.id == other.environment.id
    }

    fn pytest(&self, tests: &[String], plugins: Vec<(&str, Value)>) -> Result<PytestReport> {
        let python = Python { env: &self.environment.env, tree: &self.tree, cancel: &self.cancel };
        Ok(python.pytest(tests, &PytestOptions { plugins, ..PytestOptions::default() })?)
    }

    fn lookout(&self, challenges: &[&str]) -> (&'static str, Value) {
        let input = json!({
            "test_files": self.test_files, "task_files": self.task_files, "challenges": challenges,
        });
        (LOOKOUT, input)
    }

    pub fn watched(&self, tests: &[String]) -> Result<PytestReport> {
        self.pytest(tests, vec![self.lookout(&[]), (WITNESS, json!(self.test_files))])
    }

    /// The witness would take the lookout's challenges for interference.
    pub fn challenged(&self, tests: &[String], challenges: &[&str]) -> Result<PytestReport> {
        self.pytest(tests, vec![self.lookout(challenges)])
    }

    /// For learning: the run that stands once those that the machine may have failed are repeated.
    pub fn settled(&self, tests: &[String]) -> Result<PytestReport> {
        retries::settled(|| self.watched(tests), |report| as_try(report, tests))
    }
}

pub fn passed(report: &PytestReport, test: &str) -> bool {
    report.outcome(test) == Some(python::Outcome::Passed)
}

/// Whether every one of `tests` passed, in a run that came to its end.
pub fn all_passed(report: &PytestReport, tests: &[String]) -> bool {
    report.is_complete && !report.end.is_limit() && tests.iter().all(|test| passed(report, test))
}

/// For a run of which nothing is expected yet, but that these tests pass.
pub fn as_try(report: &PytestReport, tests: &[String]) -> Try {
    let run = test_run(report, tests);
    let has_failure = report.tests.values().any(|result| result.outcome.is_failure());
    match all_passed(report, tests) {
        true => Try::Passed,
        false if has_failure || !run.is_complete => run.as_failed_try(),
        false => Try::Failed,
    }
}

/// An id without parameters stands for all of them, which are then its parts.
pub fn test_result(report: &PytestReport, id: &str) -> Option<TestResult> {
    let parts = || report.selected(id).map(|(_, result)| result);
    let has_failed = |it: &&python::TestResult| it.outcome > python::Outcome::Unfinished;
    let outcome = match report.outcome(id)? {
        python::Outcome::Passed => Outcome::Passed,
        python::Outcome::Unfinished => Outcome::Unfinished,
        python::Outcome::Failed | python::Outcome::Error => {
            let times = parts().filter(has_failed).map(|it| it.seconds_to_fail);
            Outcome::Failed { seconds: times.fold(f64::MAX, f64::min) }
        }
        other => Outcome::Skipped(other.name()),
    };
    let parts_skipped = parts().map(|it| it.subtests_skipped).sum();
    Some(TestResult { outcome, parts_passed: parts().count() as u32, parts_skipped })
}

/// The run of these tests, with nothing yet made of the remarks on it.
pub fn test_run(report: &PytestReport, tests: &[String]) -> TestRun {
    // Restoring a test file after it was imported does not undo the write.
    let written =
        report.written.iter().filter(|(path, differs)| **differs || path.ends_with(".py"));
    let named_result = |id: &String| Some((id.clone(), test_result(report, id)?));
    TestRun {
        is_complete: report.is_complete && !report.end.is_limit(),
        starved: report.starved,
        interrupted: report.interrupted,
        results: tests.iter().filter_map(named_result).collect(),
        written: written.map(|(path, _)| path.clone()).collect(),
        breakage: breakage(report).filter(|_| !tests.iter().all(|test| passed(report, test))),
        output: printed(report),
        ..TestRun::ended(report.end)
    }
}

fn breakage(report: &PytestReport) -> Option<String> {
    if let Some((file, output)) = report.broken.first_key_value() {
        return Some(format!("pytest cannot collect {file}: {}", last_line(output)));
    }
    let has_no_test = report.is_complete && report.tests.is_empty();
    has_no_test.then(|| format!("no test ran: {}", last_line(&report.loose)))
}

/// The error that pytest marks, or else whatever came last.
fn last_line(output: &str) -> &str {
    let error = output.lines().rev().find_map(|line| line.strip_prefix("E "));
    error.or(output.trim().lines().last()).unwrap_or_default().trim()
}

fn printed(report: &PytestReport) -> String {
    let mut output = String::new();
    for (file, text) in &report.broken {
        output += &format!("--- cannot be collected: {file}\n{text}\n");
    }
    for (id, result) in report.tests.iter().filter(|(_, it)| it.outcome != python::Outcome::Passed)
    {
        output += &format!("--- {}: {id}\n{}\n", result.outcome.name(), result.output);
    }
    if !report.is_complete || report.tests.is_empty() && report.broken.is_empty() {
        output += &report.loose;
    }
    output
}
