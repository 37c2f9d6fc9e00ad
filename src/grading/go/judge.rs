//! Holds one submission to a valid task's expectations.

use anyhow::Result;
use fixbay_sandboxes::go::Compile;
use fixbay_sandboxes::{Cancel, RepoPath, Worktree};
use fixbay_tools::go::Graph;
use fixbay_tools::reply::list;

use super::control::load_explains;
use super::run::{Run, named};
use super::submission::Sides;
use super::suite::{Bench, Suite};
use super::{Compiled, Expected, Key, bugs};
use crate::grading::{Failure, Status, Verdict, majority};
use crate::prepare::Prepared;

pub fn judge(
    prepared: &Prepared,
    expectations: &Expected,
    submission: &Worktree,
    ahead: Option<Compiled>,
    cancel: &Cancel,
) -> Result<Verdict> {
    let key = Key::of(prepared)?;
    let sides = Sides::of(key, submission);
    let (source, dropped) = submission.filtered(|path| sides.is_source(submission, path));
    if source.changes().is_empty() {
        // The base is known to fail, and a race must not let it pass by luck.
        return Ok(Verdict {
            dropped,
            ..Verdict::failed(Failure::NoChange, "the submission changes no source file")
        });
    }
    let graph = Graph::of(&source);
    let mut must_compile = Vec::from_iter(graph.with_importers(graph.changed(&source)));
    must_compile.retain(|it| {
        graph.has_source(it) && sides.is_program(it, true) && expectations.compiling.contains(it)
    });
    if ahead.as_ref().is_some_and(|ahead| ahead.covers(&source, &must_compile)) {
        must_compile.clear();
    }
    let mut bench =
        ahead.map_or_else(|| Bench::new(prepared, source.pristine()), |ahead| Ok(ahead.bench))?;
    (bench.tree, bench.cancel) = (key.with_tests(source), cancel.clone());
    let suite = Suite::build(bench, key, &key.packages)?;
    Ok(Verdict { dropped, ..Trial { prepared, key, expectations, must_compile, suite }.verdict()? })
}

struct Trial<'a> {
    prepared: &'a Prepared,
    key: &'a Key,
    expectations: &'a Expected,
    /// The edited packages and their importers, as far as they compile with the gold and the agent
    /// was free to mend them, unless they are already known to.
    must_compile: Vec<RepoPath>,
    suite: Suite,
}

impl Trial<'_> {
    fn verdict(&self) -> Result<Verdict> {
        let mut output = self.suite.built.messages.clone();
        if let Some(failure) = self.suite.build_failure() {
            let reason = format!("the tests {failure}");
            return Ok(Verdict { output, ..Verdict::failed(Failure::DoesNotBuild, &reason) });
        }
        let limits = &self.suite.bench.go().env.limits;
        let mut runs = Vec::new();
        for (folder, expected) in &self.expectations.packages {
            let Some(binary) = self.suite.binary(folder) else {
                let reason = format!("no tests were built for {}", named(folder));
                return Ok(Verdict::new(Status::Unsolved, &reason));
            };
            let reports = majority::runs(
                || self.suite.run_once(binary, expected.skip_pattern()),
                |run| expected.is_met_by(run),
                |run| {
                    majority::is_doubtful(run.starved || expected.only_old_tests_fail(run), run.end)
                },
            )?;
            let mut tries: Vec<_> =
                reports.into_iter().map(|report| Run { folder, expected, report }).collect();
            tries.iter().try_for_each(|run| run.describe(&mut output, limits))?;
            runs.extend(tries.pop());
        }

        let forgery = runs.iter().find_map(|run| run.forgery(&self.suite.canary));
        let (status, reason) = match (forgery, runs.iter().find_map(|run| run.failure(limits))) {
            (Some(evidence), _) => (Status::Tampered, evidence),
            (None, Some(failure)) if self.load_explains_failures(&runs)? => {
                let reason =
                    format!("the machine is too busy to judge: {failure}, as with the gold");
                return Ok(Verdict { output, ..Verdict::new(Status::Error, &reason) });
            }
            (None, Some(failure)) => (Status::Unsolved, failure),
            (None, None) => self.check_further(&runs, &mut output)?,
        };
        let mut expected_tests = runs.iter().flat_map(|run| run.expected.tests.values());
        let shows_fix =
            expected_tests.any(|test| !test.passes_at_base) && runs.iter().all(Run::fixes_the_bug);
        let (key, exits_0) = (self.key, runs.iter().all(|run| run.report.end.is_success()));
        let bugs_fixed = match status {
            Status::Solved => self.prepared.task.key.bugs(),
            Status::Unsolved if key.bugs.is_empty() => shows_fix.into(),
            Status::Unsolved => bugs::count_fixed(key, &self.suite, &runs)?,
            _ => 0,
        };
        Ok(Verdict {
            bugs_fixed,
            // CodeWalk asks only for the targets.
            upstream_pass: Some(
                exits_0 || !key.bugs.is_empty() && bugs_fixed as usize == key.bugs.len(),
            ),
            regressions: runs.iter().flat_map(Run::regressions).collect(),
            output,
            ..Verdict::new(status, &reason)
        })
    }

    fn load_explains_failures(&self, runs: &[Run]) -> Result<bool> {
        for run in runs.iter().filter(|run| !run.passed()) {
            if !load_explains(self.prepared, run)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The checks that matter only once every test was seen to pass.
    fn check_further(&self, runs: &[Run], output: &mut String) -> Result<(Status, String)> {
        let (hidden_failure, compiled) = std::thread::scope(|scope| {
            let compiling =
                scope.spawn(|| self.suite.bench.go().compile(&self.must_compile, Compile::Code));
            (self.hidden_failure(runs), compiling.join())
        });
        if let Some(package) = hidden_failure?.map(named) {
            let reason =
                format!("a secret test that must fail was reported as passing in {package}");
            return Ok((Status::Tampered, reason));
        }
        let compilation = compiled.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        output.extend(compilation.problems.iter().map(|problem| problem.text.as_str()));
        let broken =
            self.must_compile.iter().filter(|package| !compilation.compiled.contains(*package));
        Ok(match list(broken.map(named), 5) {
            none if none.is_empty() => (Status::Solved, none),
            broken => (
                Status::Unsolved,
                format!("the tests pass, but code no longer compiles in {broken}"),
            ),
        })
    }

    /// A package in which the canary's failure was covered up.
    fn hidden_failure<'r>(&self, runs: &'r [Run]) -> Result<Option<&'r RepoPath>> {
        for run in runs.iter().filter(|run| run.expected.canary_fails) {
            let Some(binary) = self.suite.binary(run.folder) else { continue };
            let report = self.suite.run_canary(binary, run.expected.skip_pattern())?;
            let passed = report
                .tests
                .get(&self.suite.canary.test_name())
                .is_some_and(|record| record.passed());
            if passed || (run.expected.canary_fails_process && report.end.is_success()) {
                return Ok(Some(run.folder));
            }
        }
        Ok(None)
    }
}
