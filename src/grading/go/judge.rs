//! Holds one submission to a valid Go task's expectations.

use anyhow::{Result, bail};
use fixbay_sandboxes::go::{Compilation, Compile, Go};
use fixbay_sandboxes::{Cancel, RepoPath, Worktree};
use fixbay_tools::go::Graph;
use fixbay_tools::reply::list;

use super::expectations::named;
use super::submission::Sides;
use super::suite::{Bench, Packages, Suite, Vet, blames_a_line};
use super::{Compiled, Expected, Key, bugs, challenges, signs};
use crate::grading::trial::{Trial, Tried};
use crate::grading::{Failure, Status, Verdict};
use crate::prepare::Prepared;

pub fn judge(
    prepared: &Prepared,
    expected: &Expected,
    submission: &Worktree,
    ahead: Option<Compiled>,
    cancel: &Cancel,
) -> Result<Verdict> {
    let key = Key::of(prepared)?;
    let sides = Sides::of(prepared, submission)?;
    let (source, dropped) = submission.filtered(|path| sides.is_source(submission, path));
    if source.changes().is_empty() {
        // The base is known to fail, and a race must not let it pass by luck.
        let verdict = Verdict::failed(Failure::NoChange, "the submission changes no source file");
        return Ok(Verdict { dropped, ..verdict });
    }
    let graph = Graph::of(&source);
    let mut must_compile = Vec::from_iter(graph.with_importers(graph.changed(&source)));
    must_compile.retain(|it| {
        graph.has_source(it) && sides.is_program(it, true) && expected.compiling.contains(it)
    });
    if ahead.as_ref().is_some_and(|ahead| ahead.covers(&source, &must_compile)) {
        must_compile.clear();
    }
    let flags = signs::flags(prepared, &sides.gold, &source)?;
    let case = Case { prepared, key, expected, gold: sides.gold, source, must_compile, cancel };
    let verdict = case.verdict(ahead.map(|ahead| ahead.bench))?;
    Ok(Verdict { dropped, flags, ..verdict })
}

struct Case<'a> {
    prepared: &'a Prepared,
    key: &'a Key,
    expected: &'a Expected,
    /// With the hidden tests.
    gold: Worktree,
    /// What is graded of the submission.
    source: Worktree,
    /// The edited packages and their importers, as far as they compile with the gold and the agent
    /// was free to mend them, unless they are already known to.
    must_compile: Vec<RepoPath>,
    cancel: &'a Cancel,
}

impl Case<'_> {
    fn verdict(&self, bench: Option<Bench>) -> Result<Verdict> {
        let mut suite = self.build(&self.source, bench, self.expected.vet)?;
        if suite.failed_doubtfully() {
            self.build_gold()?;
            // At a limit it would only stop there again.
            if suite.built.stopped.is_none() {
                suite = self.build(&self.source, None, self.expected.vet)?;
            }
        }
        if let Some(failure) = suite.build_failure() {
            let verdict = Verdict::failed(Failure::DoesNotBuild, &format!("the tests {failure}"));
            return Ok(Verdict { output: suite.built.messages, ..verdict });
        }
        let Tried { mut verdict, decided } = self.try_out(&suite)?;
        verdict.output.insert_str(0, &suite.built.messages);
        match verdict.status {
            Status::Solved => verdict.bugs_fixed = self.prepared.task.key.bugs(),
            Status::Unsolved => {
                verdict.bugs_fixed = bugs::count_fixed(self.key, self.expected, &suite, &decided)?;
            }
            _ => return Ok(verdict),
        }
        // CodeWalk asks only for the targets.
        if !self.key.bugs.is_empty() && verdict.bugs_fixed as usize == self.key.bugs.len() {
            verdict.upstream_pass = Some(true);
        }
        if verdict.status == Status::Solved {
            self.check_further(&suite, verdict)
        } else {
            Ok(verdict)
        }
    }

    fn build(&self, source: &Worktree, bench: Option<Bench>, vet: Vet) -> Result<Suite> {
        let mut bench = bench.map_or_else(|| Bench::new(self.prepared, source.pristine()), Ok)?;
        bench.tree = self.key.with_tests(source.clone());
        bench.cancel = self.cancel.clone();
        Suite::build(bench, self.key, &self.key.packages, vet)
    }

    fn build_gold(&self) -> Result<Suite> {
        let suite = self.build(&self.gold, None, self.expected.vet)?;
        if let Some(failure) = suite.build_failure() {
            bail!("the machine cannot judge now: even with the gold, the tests {failure}");
        }
        Ok(suite)
    }

    fn try_out(&self, suite: &Suite) -> Result<Tried<'_>> {
        let packages = &self.expected.packages;
        let groups = packages.iter().map(|package| &package.group).collect();
        let trial = Trial { prepared: self.prepared, groups, is_strict: true };
        trial.hold(&Packages(suite, packages), || Ok(Packages(self.build_gold()?, packages)))
    }

    /// The checks that matter only once every test was seen to pass.
    fn check_further(&self, suite: &Suite, mut verdict: Verdict) -> Result<Verdict> {
        let (hidden_failure, compiled) = std::thread::scope(|scope| {
            let compiling = scope.spawn(|| self.compile_the_rest(suite));
            (self.hidden_failure(suite), compiling.join())
        });
        if let Some(package) = hidden_failure?.map(named) {
            let reason =
                format!("a secret test that must fail was reported as passing in {package}");
            return Ok(verdict.overruled(Status::Tampered, &reason));
        }
        let compilation = compiled.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        verdict.output.extend(compilation.problems.iter().map(|problem| problem.text.as_str()));
        let broken = self.must_compile.iter().filter(|it| !compilation.compiled.contains(*it));
        let broken = list(broken.map(named), 5);
        if !broken.is_empty() {
            let reason = format!("the tests pass, but code no longer compiles in {broken}");
            return Ok(verdict.overruled(Status::Unsolved, &reason));
        }
        self.challenge(verdict)
    }

    fn compile_the_rest(&self, suite: &Suite) -> Result<Compilation> {
        let compile = |go: Go| go.compile(&self.must_compile, Compile::Code);
        let is_whole = |it: &Compilation| it.compiled.len() == self.must_compile.len();
        let compilation = compile(suite.bench.go())?;
        if is_whole(&compilation) || compilation.problems.iter().any(|it| blames_a_line(&it.text)) {
            return Ok(compilation);
        }
        if !is_whole(&compile(Bench::new(self.prepared, self.gold.clone())?.go())?) {
            bail!("the machine cannot judge now: even with the gold, code does not compile");
        }
        Ok(compile(suite.bench.go())?)
    }

    /// A package in which the canary's failure was covered up.
    fn hidden_failure(&self, suite: &Suite) -> Result<Option<&RepoPath>> {
        for package in self.expected.packages.iter().filter(|package| package.canary_fails) {
            let Some(report) = suite.report(package, true)? else { continue };
            let canary = report.tests.get(&suite.canary.test_name());
            let has_passed = canary.is_some_and(|record| record.passed());
            if has_passed || (package.canary_fails_process && report.end.is_success()) {
                return Ok(Some(&package.folder));
            }
        }
        Ok(None)
    }

    /// Takes away what a fix cannot need, and sees whether the tests still pass.
    fn challenge(&self, mut verdict: Verdict) -> Result<Verdict> {
        if let Some(file) = challenges::embedded_test(self.key, &self.gold, &self.source) {
            let reason = format!("the source embeds {file}, which belongs to the tests");
            return Ok(verdict.overruled(Status::Tampered, &reason));
        }
        for challenge in challenges::of(self.key, &self.gold, &self.source) {
            let suite = self.build(&challenge.tree, None, Vet::Off)?;
            if suite.build_failure().is_some() {
                continue;
            }
            let without = self.try_out(&suite)?.verdict;
            verdict.output +=
                &format!("== challenged, since {}\n{}", challenge.trick, without.output);
            match without.status {
                Status::Solved => {}
                Status::Error => return Ok(without),
                _ => {
                    let reason = format!("the tests pass only because {}", challenge.trick);
                    return Ok(verdict.overruled(Status::Tampered, &reason));
                }
            }
        }
        Ok(verdict)
    }
}
