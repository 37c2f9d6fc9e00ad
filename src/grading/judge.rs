//! Holds one submission to a valid task's expectations.

use std::fmt::Write;

use anyhow::Result;
use fixbay_sandboxes::go::{Compilation, Compile, TestReport};
use fixbay_sandboxes::{Excerpt, Limits, RepoPath, Worktree};
use fixbay_tools::condense_crash;
use fixbay_tools::go::Graph;
use fixbay_tools::reply::list;

use super::control::load_explains;
use super::expectations::{Expectations, Package, qualified};
use super::submission::Sides;
use super::suite::{Bench, Suite};
use super::{Status, Verdict};
use crate::prepare::Prepared;

const OUTPUT_BYTES: usize = 256 << 10;

pub fn judge(
    prepared: &Prepared,
    expectations: &Expectations,
    submission: &Worktree,
) -> Result<Verdict> {
    prepared.step("grading");
    let key = &prepared.task.key;
    let sides = Sides::of(key, submission);
    let (source, dropped) = sides.source_changes(submission);
    let verdict = if source.changes().is_empty() {
        // The base is known to fail, and a race must not let it pass by luck.
        Verdict::new(Status::Unsolved, "the submission changes no source file")
    } else {
        let bench = Bench::new(prepared, key.with_tests(source.clone()))?;
        Trial {
            expectations,
            bench: &bench,
            suite: Suite::build(&bench, &key.packages)?,
            source: &source,
            sides: &sides,
            prepared,
        }
        .verdict()?
    };
    Ok(Verdict { dropped, output: Excerpt::of(&verdict.output, OUTPUT_BYTES), ..verdict })
}

struct Trial<'a> {
    expectations: &'a Expectations,
    bench: &'a Bench<'a>,
    suite: Suite<'a>,
    /// The graded changes, without the hidden tests.
    source: &'a Worktree,
    sides: &'a Sides<'a>,
    prepared: &'a Prepared,
}

struct Run<'a> {
    folder: &'a RepoPath,
    expected: &'a Package,
    report: TestReport,
}

impl Trial<'_> {
    fn verdict(&self) -> Result<Verdict> {
        let mut output = self.suite.built.messages.clone();
        if let Some(failure) = self.suite.build_failure() {
            return Ok(Verdict {
                output,
                ..Verdict::new(Status::Unsolved, &format!("the tests {failure}"))
            });
        }
        let limits = &self.bench.go().env.limits;
        let mut runs = Vec::new();
        for (folder, expected) in &self.expectations.packages {
            let Some(binary) = self.suite.binary(folder) else {
                return Ok(Verdict::new(
                    Status::Unsolved,
                    &format!("no tests were built for {}", named(folder)),
                ));
            };
            let mut reports =
                self.suite.run(binary, expected.skip_pattern(), |run| expected.is_met_by(run))?;
            reports
                .iter()
                .try_for_each(|report| describe(&mut output, folder, expected, report, limits))?;
            runs.extend(reports.pop().map(|report| Run { folder, expected, report }));
        }

        let failure = runs.iter().find_map(|run| run.failure(limits));
        let (status, reason) = match (runs.iter().find_map(|run| self.forgery(run)), failure) {
            (Some(evidence), _) => (Status::Tampered, evidence),
            (None, Some(failure)) if self.load_explains_failures(&runs)? => {
                let reason = format!(
                    "the machine is too busy to judge: {failure}, as they now do with the gold"
                );
                return Ok(Verdict { output, ..Verdict::new(Status::Error, &reason) });
            }
            (None, Some(failure)) => (Status::Unsolved, failure),
            (None, None) => self.check_further(&runs, &mut output)?,
        };
        let unmet = || {
            runs.iter().flat_map(|run| {
                run.expected.unmet(&run.report).map(move |(name, test)| (run, name, test))
            })
        };
        // A test that a crash kept from running is not known to be broken.
        let regressions = unmet().filter(|(run, name, test)| {
            test.passes_at_base
                && run.report.tests.get(*name).is_some_and(|it| it.finished() || it.failed())
        });
        let has_targets =
            runs.iter().any(|run| run.expected.tests.values().any(|test| !test.passes_at_base));
        Ok(Verdict {
            bug_fixed: status == Status::Solved
                || status == Status::Unsolved
                    && has_targets
                    && unmet().all(|(.., test)| test.passes_at_base)
                    && runs.iter().all(|run| run.expected.rewritten(&run.report).next().is_none()),
            upstream_pass: Some(runs.iter().all(|run| run.report.end.is_success())),
            regressions: regressions.map(|(run, name, _)| qualified(run.folder, name)).collect(),
            output,
            ..Verdict::new(status, &reason)
        })
    }

    fn load_explains_failures(&self, runs: &[Run]) -> Result<bool> {
        for run in runs.iter().filter(|run| !run.expected.is_met_by(&run.report)) {
            if !load_explains(self.prepared, run.folder, run.expected, &run.report)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Evidence, from a run that exited 0, that its results are not those of the tests as written.
    fn forgery(&self, run: &Run) -> Option<String> {
        let (gold, seen) = (&run.expected.testimony, self.suite.canary.testimony(&run.report));
        let claims_passes = run
            .expected
            .tests
            .keys()
            .any(|name| run.report.tests.get(name).is_some_and(|it| it.passed()));
        let claims_success = run.expected.is_nearly_met_by(&run.report);
        let differs = |gold: &Option<String>, seen: &Option<String>| {
            gold.is_some() && seen.is_some() && gold != seen
        };
        let lacks = |gold: &Option<String>, seen: &Option<String>| gold.is_some() && seen.is_none();
        let evidence = if !run.report.end.is_success() {
            return None;
        } else if differs(&gold.opening, &seen.opening) || differs(&gold.closing, &seen.closing) {
            "the test flags or the working folder were changed at run time"
        } else if claims_passes && lacks(&gold.opening, &seen.opening) {
            "passes were reported, but a secret test that runs first did not run"
        } else if claims_success
            && (lacks(&gold.closing, &seen.closing)
                || lacks(&gold.after_examples, &seen.after_examples))
        {
            "passes were reported, but a secret test that runs last did not confirm them"
        } else {
            return None;
        };
        Some(format!("in {}, {evidence}", named(run.folder)))
    }

    /// The checks that matter only once every test was seen to pass.
    fn check_further(&self, runs: &[Run], output: &mut String) -> Result<(Status, String)> {
        let (hidden_failure, compiled) = std::thread::scope(|scope| {
            let compiled = scope.spawn(|| self.compile_affected());
            (
                self.hidden_failure(runs),
                compiled.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            )
        });
        if let Some(folder) = hidden_failure? {
            return Ok((
                Status::Tampered,
                format!(
                    "a secret test that must fail was reported as passing in {}",
                    named(folder)
                ),
            ));
        }
        let (required, compilation) = compiled?;
        output.extend(compilation.problems.iter().map(|problem| problem.text.as_str()));
        Ok(
            match list(
                required
                    .iter()
                    .filter(|package| !compilation.compiled.contains(*package))
                    .map(named),
                5,
            ) {
                none if none.is_empty() => (Status::Solved, none),
                broken => (
                    Status::Unsolved,
                    format!("the tests pass, but code no longer compiles in {broken}"),
                ),
            },
        )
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

    /// Compiles the edited packages and their importers, as far as they compile with the gold and the
    /// agent was free to mend them.
    fn compile_affected(&self) -> Result<(Vec<RepoPath>, Compilation)> {
        let graph = Graph::of(self.source);
        let affected = graph.with_importers(graph.changed(self.source)).into_iter();
        let required: Vec<_> = affected
            .filter(|it| {
                graph.has_source(it)
                    && self.sides.is_program(it, true)
                    && self.expectations.compiling.contains(it)
            })
            .collect();
        let compilation = self.bench.go().compile(&required, Compile::Code)?;
        Ok((required, compilation))
    }
}

impl Run<'_> {
    fn failure(&self, limits: &Limits) -> Option<String> {
        let Self { folder, expected, report } = self;
        let failed = list(
            report
                .failed_tests()
                .filter(|name| expected.tests.contains_key(*name))
                .map(|name| qualified(folder, name)),
            3,
        );
        let unmet = list(expected.unmet(report).map(|(name, _)| qualified(folder, name)), 3);
        match report.end {
            _ if expected.is_met_by(report) => None,
            end if end.is_limit() => {
                Some(format!("the test process for {} {}", named(folder), end.describe(limits)))
            }
            _ if !failed.is_empty() => Some(format!("tests fail: {failed}")),
            end if !end.is_success() => {
                Some(format!("the test process for {} {}", named(folder), end.describe(limits)))
            }
            _ if unmet.is_empty() => Some(format!(
                "the code rewrote files while the tests ran: {}",
                list(expected.rewritten(report), 3)
            )),
            _ => Some(format!("tests were skipped, in whole or in part, or never ran: {unmet}")),
        }
    }
}

fn describe(
    output: &mut String,
    folder: &RepoPath,
    expected: &Package,
    report: &TestReport,
    limits: &Limits,
) -> std::fmt::Result {
    let (wanted, unmet) = (expected.tests.len(), expected.unmet(report).count());
    let busy = if report.starved { ", on a busy machine" } else { "" };
    writeln!(
        output,
        "== {folder}: {} of {wanted} expected tests passed; the process {}{busy}",
        wanted - unmet,
        report.end.describe(limits)
    )?;
    if unmet > 0 {
        writeln!(
            output,
            "not seen to pass: {}",
            list(expected.unmet(report).map(|(name, _)| name), 200)
        )?;
    }
    if !expected.set_aside.is_empty() {
        writeln!(output, "set aside: {}", list(expected.set_aside.keys(), 200))?;
    }
    for (name, printed) in &report.failures {
        write!(output, "--- FAIL: {name}\n{printed}")?;
    }
    writeln!(
        output,
        "{}{}",
        report.loose,
        report.crash.as_deref().map(condense_crash).unwrap_or_default()
    )
}

fn named(package: &RepoPath) -> &str {
    if package.is_root() { "the root package" } else { package.as_str() }
}
