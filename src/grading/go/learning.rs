//! Learns a task's expectations by running its gold and its base.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use fixbay_sandboxes::go::{Compile, TestRecord, TestReport};
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::{Graph, is_listed};
use fixbay_tools::reply::list;
use regex::Regex;

use super::expectations::{Expected, Package};
use super::gold_runs::GoldRuns;
use super::suite::{Bench, Suite, Vet, as_try, test_result};
use super::{Key, bugs};
use crate::grading::expectations::Detail;
use crate::grading::verdict::sentence;
use crate::grading::{Expectations, Validity, retries};
use crate::prepare::{NotNow, Prepared};

pub fn learn(prepared: &Prepared, gold_runs: usize, base_runs: usize) -> Result<Expectations> {
    let key = Key::of(prepared)?;
    let mut learner = Learner {
        prepared,
        key,
        base: prepared.tree()?,
        learnt: Expected::default(),
        found: Expectations::default(),
    };
    learner.learn_from_gold(gold_runs)?;
    if learner.found.validity == Validity::Valid {
        learner.found.validity = learner.learn_from_base(base_runs)?;
    }
    learner.blame_cgo()?;

    let Learner { learnt, mut found, .. } = learner;
    if let Some(failing) = &mut found.failing_at_base {
        let tests = learnt.packages.iter().flat_map(|package| &package.group.tests);
        failing.extend(tests.filter(|(_, test)| test.is_target).map(|(name, _)| name.clone()));
    }
    let environment = prepared.go()?;
    let module = key.packages.iter().find_map(|package| environment.kit.env.module_of(package));
    Ok(Expectations {
        toolchain: module.map(|module| module.toolchain.version.clone()),
        expected_tests: learnt.expected_tests(),
        set_aside: learnt.set_aside(),
        detail: Some(Detail::Go(learnt)),
        ..found
    })
}

struct Learner<'a> {
    prepared: &'a Prepared,
    key: &'a Key,
    base: Worktree,
    learnt: Expected,
    found: Expectations,
}

impl Learner<'_> {
    /// A build that the machine may have failed is tried once more.
    fn build(&self, tree: &Worktree, packages: &BTreeSet<RepoPath>) -> Result<Suite> {
        let build = || {
            Suite::build(
                Bench::new(self.prepared, tree.clone())?,
                self.key,
                packages,
                self.learnt.vet,
            )
        };
        let suite = build()?;
        if suite.failed_doubtfully() && suite.built.stopped.is_none() { build() } else { Ok(suite) }
    }

    fn learn_from_gold(&mut self, runs: usize) -> Result<()> {
        self.prepared.step("running the tests with the real fix");
        let solved = self.key.solved(&self.base);
        let mut suite = self.build(&solved, &self.key.packages)?;
        if suite.build_failure().is_some() && !suite.failed_doubtfully() {
            self.learnt.vet = Vet::Off;
            suite = self.build(&solved, &self.key.packages)?;
        }
        if let Some(failure) = suite.build_failure() {
            let environment = self.prepared.go()?;
            if let Some(gap) =
                suite.built.broken.iter().find_map(|it| environment.missed_download(it))
            {
                bail!(NotNow(format!("the gold does not build: {gap}")));
            }
            self.found.validity = Validity::invalid(format!("with the gold, the tests {failure}"));
            self.found.is_provisional = suite.failed_doubtfully();
            self.found.output = suite.built.messages;
            return Ok(());
        }
        for folder in suite.built.binaries.iter().map(|binary| &binary.package) {
            let gold =
                GoldRuns { suite: &suite, folder, targets: self.key.targets(&self.base, folder) };
            let package = gold.learn(runs, &mut self.found)?;
            if self.found.validity != Validity::Valid {
                return Ok(());
            }
            self.learnt.packages.push(package);
        }
        if let Some(fault) = self.missing_targets() {
            self.found.validity = Validity::invalid(fault);
            return Ok(());
        }
        let graph = Graph::of(&solved);
        let everything = graph.packages().filter(|it| graph.has_source(it) && is_listed(it));
        let everything = Vec::from_iter(everything.cloned());
        self.learnt.compiling = suite.bench.go().compile(&everything, Compile::Code)?.compiled;
        Ok(())
    }

    /// Without a target, a stub that merely compiles would be solved.
    fn missing_targets(&self) -> Option<String> {
        if self.learnt.expected_tests() == 0 {
            return Some("no test passes with the gold".into());
        }
        let mut names = BTreeSet::new();
        for package in &self.key.packages {
            for test in self.key.targets(&self.base, package) {
                if self.learnt.expects(package, &test) {
                    return None;
                }
                names.insert(test);
            }
        }
        let names = list(names, 3);
        (!names.is_empty())
            .then(|| format!("the tests that came with the fix do not run here: {names}"))
    }

    /// Code that needs cgo can fail in any way without it: as a build error, or a stub at run time.
    fn blame_cgo(&mut self) -> Result<()> {
        let Validity::Invalid(reason) = &self.found.validity else { return Ok(()) };
        let bench = Bench::new(self.prepared, self.key.solved(&self.base))?;
        let users = bench.go().users_of_cgo(&Vec::from_iter(self.key.packages.iter().cloned()))?;
        if !users.is_empty() {
            let cause = format!("it uses cgo, which is off here, in {}. {reason}", list(users, 3));
            self.found.validity = Validity::invalid(cause);
        }
        Ok(())
    }

    fn learn_from_base(&mut self, runs: usize) -> Result<Validity> {
        self.prepared.step("running the tests without the fix");
        let suite = self.build(&self.key.with_tests(self.base.clone()), &self.key.packages)?;
        let problems = suite.bench.go().compile(&suite.built.broken, Compile::EveryError)?.problems;
        let problems: String = problems.into_iter().map(|it| it.text).collect();
        self.found.unguessable = unguessable(self.prepared, &self.base, &problems)?;
        let builds = suite.build_failure().is_none();
        self.found.failing_at_base = builds.then(BTreeSet::new);
        if !self.key.bugs.is_empty() {
            let (gates, validity) = bugs::gates(self.key, &self.learnt, &suite, runs)?;
            self.found.gates = Some(gates);
            if validity != Validity::Valid {
                return Ok(validity);
            }
        }

        let mut passes = vec![builds; runs];
        let mut unreached = Vec::new();
        for package in &mut self.learnt.packages {
            let mut last: Option<TestReport> = None;
            for has_passed in &mut passes {
                // A hang is not worth waiting for twice.
                if last.as_ref().is_none_or(|run| !run.end.is_limit()) {
                    last = settled_report(&suite, package)?;
                }
                *has_passed &= last.as_ref().is_some_and(|run| hides_the_bug(package, run));
            }
            let targets = self.key.targets(&self.base, &package.folder);
            let mut unknown = note_base(package, last.as_ref());
            unknown.retain(|name| !targets.contains(name));
            unreached.push(unknown);
        }
        Ok(match passes.iter().filter(|has_passed| **has_passed).count() {
            0 => {
                self.learn_from_old_tests(&unreached)?;
                Validity::Valid
            }
            all if all == runs => {
                Validity::invalid("the base passes: the hidden tests do not catch the bug here")
            }
            some => Validity::Flaky(sentence(&format!("the base passes in {some} of {runs} runs"))),
        })
    }

    /// Where the hidden tests crash or do not compile at the base, its own tests show what passed
    /// before. `unreached` has a list of tests for each package.
    fn learn_from_old_tests(&mut self, unreached: &[Vec<String>]) -> Result<()> {
        let wanted =
            self.learnt.packages.iter().zip(unreached).filter(|(_, tests)| !tests.is_empty());
        let folders = wanted.map(|(package, _)| package.folder.clone()).collect();
        let suite = self.build(&self.base, &folders)?;
        for (package, names) in self.learnt.packages.iter_mut().zip(unreached) {
            let Some(run) = suite.report(package, false)? else { continue };
            for (name, test) in &mut package.group.tests {
                if names.contains(name) {
                    test.is_target = !run.tests.get(name).is_some_and(TestRecord::passed);
                }
            }
        }
        Ok(())
    }
}

fn settled_report(suite: &Suite, package: &Package) -> Result<Option<TestReport>> {
    let weigh = |run: &Option<TestReport>| run.as_ref().map_or(retries::Try::Failed, as_try);
    retries::settled(|| suite.report(package, false), weigh)
}

/// Whether every expected test passed, whatever its subtests.
fn hides_the_bug(package: &Package, run: &TestReport) -> bool {
    let has_passed = |name| run.tests.get(name).is_some_and(TestRecord::passed);
    run.end.is_success() && package.group.tests.keys().all(has_passed)
}

/// Notes which tests the base passes, and returns those that its run did not reach.
fn note_base(package: &mut Package, run: Option<&TestReport>) -> Vec<String> {
    let mut unreached = Vec::new();
    for (name, test) in &mut package.group.tests {
        let record = run.and_then(|run| run.tests.get(name));
        let Some((record, result)) = record.zip(record.and_then(test_result)) else {
            unreached.push(name.clone());
            continue;
        };
        // Subtests can range over a table in the source, which the gold may have lengthened more
        // than a right fix must.
        let at_base = record.subtests_passed + record.subtests_failed;
        if at_base > 0 && record.finished() && run.is_some_and(|run| run.crash.is_none()) {
            test.fewest_parts_passed = test.fewest_parts_passed.min(at_base);
        }
        test.is_target = !test.is_met_by(&result);
    }
    unreached
}

/// The names that the compiler missed at the base and that an agent has no way to learn.
fn unguessable(
    prepared: &Prepared,
    base: &Worktree,
    compiler_output: &str,
) -> Result<BTreeSet<String>> {
    let missed = Regex::new(
        r"(?:undefined: (?:\w+\.)?|no field or method |unknown field |missing method )(\w+)",
    )?;
    let key = Key::of(prepared)?;
    let folders: BTreeSet<RepoPath> =
        key.packages.iter().cloned().chain(key.gold.keys().map(RepoPath::parent)).collect();
    let mut names = BTreeSet::new();
    for name in missed.captures_iter(compiler_output).map(|found| found[1].to_owned()) {
        let word = regex::bytes::Regex::new(&format!(r"\b{name}\b"))?;
        let mut known =
            folders.iter().flat_map(|folder| base.files_in(folder)).map(|(_, file)| file.bytes);
        if !word.is_match(prepared.task.message.as_bytes())
            && !known.any(|text| word.is_match(text))
        {
            names.insert(name);
        }
    }
    Ok(names)
}
