//! Tests that a model wrote: running them on some code, and classing them by the base and the gold.

use std::collections::BTreeSet;

use anyhow::Result;
use fixbay_sandboxes::go::{BuildOptions, TestOptions, names_pattern};
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::is_test;

use super::Key;
use super::key::tests_added;
use super::suite::{Bench, as_try, printed};
use crate::grading::{Status, TestClass, Verdict, retries};
use crate::prepare::Prepared;

/// In the order in which one package's state outweighs another's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TestState {
    /// There is no test, or all were skipped.
    NotRun,
    Green,
    Red,
    NotCompiling,
}

pub struct OwnTrial {
    pub state: TestState,
    pub output: String,
}

fn is_for_tests(path: &RepoPath) -> bool {
    is_test(path) || path.parts().any(|part| part == "testdata")
}

/// Runs the tests that `tests` adds to the base, on the source that `code` has. The packages' other
/// tests stay for their fixtures, and do not run.
pub fn try_own_tests(prepared: &Prepared, tests: &Worktree, code: &Worktree) -> Result<OwnTrial> {
    let (own, base) = (tests.filtered(is_for_tests).0, tests.pristine());
    let mut bench = Bench::new(prepared, code.filtered(|path| !is_for_tests(path)).0)?;
    own.changes().iter().for_each(|(path, file)| bench.tree.set(path.clone(), file.clone()));
    let files: Vec<_> = own
        .changes()
        .iter()
        .filter(|(path, _)| is_test(path))
        .filter_map(|(path, file)| Some((path, String::from_utf8_lossy(&file.as_ref()?.bytes))))
        .collect();
    let mut trial = OwnTrial { state: TestState::NotRun, output: String::new() };
    for package in files.iter().map(|(path, _)| path.parent()).collect::<BTreeSet<_>>() {
        let sources = files.iter().filter(|(path, _)| path.parent() == package);
        let names = tests_added(&base, &package, sources.map(|(_, source)| &**source));
        let (state, output) = try_package(&mut bench, &own, &package, &names)?;
        trial = OwnTrial { state: trial.state.max(state), output: trial.output + &output };
    }
    Ok(trial)
}

fn try_package(
    bench: &mut Bench,
    own: &Worktree,
    package: &RepoPath,
    names: &BTreeSet<String>,
) -> Result<(TestState, String)> {
    let built = loop {
        let built =
            bench.go().build_tests(std::slice::from_ref(package), BuildOptions::default())?;
        // A right fix can break an old test file, which is no fault of the new one.
        let is_blamed = |path: &RepoPath| {
            built.messages.lines().any(|line| line.starts_with(&format!("{path}:")))
        };
        let others = bench
            .tree
            .files_in(package)
            .map(|(path, _)| path)
            .filter(|path| is_test(path) && !own.changes().contains_key(path));
        let stale: Vec<_> = others.filter(is_blamed).collect();
        if built.broken.is_empty() || stale.is_empty() {
            break built;
        }
        stale.into_iter().for_each(|path| bench.tree.set(path, None));
    };
    let (binary, run) = match (built.binaries.first(), names_pattern(names)) {
        (Some(binary), Some(run)) => (binary, Some(run)),
        _ if built.broken.is_empty() && built.stopped.is_none() => {
            return Ok((TestState::NotRun, String::new()));
        }
        _ => return Ok((TestState::NotCompiling, built.messages)),
    };
    let options = TestOptions { run, ..TestOptions::default() };
    let report = retries::settled(|| Ok(bench.go().run_tests(binary, &options)?), as_try)?;
    if report.end.is_success() {
        let has_passed = report.tests.values().any(|record| record.passed());
        return Ok((if has_passed { TestState::Green } else { TestState::NotRun }, String::new()));
    }
    let end = report.end.describe(&bench.go().env.limits);
    Ok((TestState::Red, format!("{}The test process {end}.\n", printed(&report))))
}

/// A useful test is a solved task.
pub fn classify(prepared: &Prepared, tests: &Worktree) -> Result<Verdict> {
    let at_base = try_own_tests(prepared, tests, &tests.pristine())?;
    let mut output = format!("== at the base\n{}", at_base.output);
    let (class, reason) = match at_base.state {
        TestState::NotRun => (TestClass::Absent, "no test ran"),
        TestState::NotCompiling => {
            (TestClass::NotCompiling, "the test does not compile at the base")
        }
        TestState::Green => (TestClass::Toothless, "the test passes with the bug left in"),
        TestState::Red => match try_own_tests(prepared, tests, &Key::of(prepared)?.fixed(tests))? {
            OwnTrial { state: TestState::Green, .. } => (TestClass::Useful, ""),
            with_gold => {
                output += &format!("== with the gold\n{}", with_gold.output);
                (TestClass::FalseAlarm, "the test does not pass with the real fix either")
            }
        },
    };
    let status = if class == TestClass::Useful { Status::Solved } else { Status::Unsolved };
    Ok(Verdict { test: Some(class), upstream_pass: None, output, ..Verdict::new(status, reason) })
}
