//! Learns a task's expectations by running its gold and its base.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use fixbay_sandboxes::go::{Compile, TestBinary, TestReport};
use fixbay_sandboxes::{Limits, RepoPath, Worktree};
use fixbay_tools::go::Graph;
use fixbay_tools::reply::list;
use regex::Regex;

use super::canary::Testimony;
use super::expectations::{Expected, Package, Test};
use super::suite::{Bench, Suite};
use super::{Key, bugs};
use crate::grading::expectations::Detail;
use crate::grading::verdict::sentence;
use crate::grading::{Expectations, SetAside, Validity};
use crate::prepare::{NotNow, Prepared};

/// A crash hides the tests after it, so setting aside can take several rounds.
const MAX_ROUNDS: usize = 12;

/// How Go words a failure to reach another host from a sandbox.
const NETWORK_SIGNS: [&str; 4] =
    ["network is unreachable", "no such host", "dial tcp: lookup", "Could not resolve host"];

pub fn learn(prepared: &Prepared, gold_runs: usize, base_runs: usize) -> Result<Expectations> {
    let (mut learnt, mut found) = (Expected::default(), Expectations::default());
    let validity = match learn_from_gold(prepared, gold_runs, &mut learnt)? {
        Validity::Valid => learn_from_base(prepared, base_runs, &mut learnt, &mut found)?,
        other => other,
    };
    if let Some(failing) = &mut found.failing_at_base {
        let tests = learnt.packages.values().flat_map(|package| &package.tests);
        failing
            .extend(tests.filter(|(_, test)| !test.passes_at_base).map(|(name, _)| name.clone()));
    }
    let environment = prepared.go()?;
    let module = Key::of(prepared)?
        .packages
        .iter()
        .find_map(|package| environment.kit.env.module_of(package));
    Ok(Expectations {
        validity,
        toolchain: module.map(|module| module.toolchain.version.clone()),
        expected_tests: learnt.expected_tests(),
        set_aside: learnt.set_aside(),
        detail: Some(Detail::Go(learnt)),
        ..found
    })
}

fn learn_from_gold(prepared: &Prepared, runs: usize, learnt: &mut Expected) -> Result<Validity> {
    prepared.step("running the tests with the real fix");
    let (key, base, environment) = (Key::of(prepared)?, prepared.tree()?, prepared.go()?);
    let bench = Bench::new(prepared, key.with_tests(key.fixed(&base)))?;
    let suite = Suite::build(bench, key, &key.packages)?;
    if let Some(failure) = suite.build_failure() {
        if let Some(gap) =
            suite.built.broken.iter().find_map(|package| environment.missed_download(package))
        {
            bail!(NotNow(format!("the gold does not build: {gap}")));
        }
        return Ok(Validity::invalid(format!("with the gold, the tests {failure}")));
    }
    for binary in &suite.built.binaries {
        let gold = GoldRuns {
            suite: &suite,
            binary,
            targets: key.targets(&base, &binary.package),
            limits: environment.kit.env.limits,
        };
        match gold.learn(runs)? {
            Ok(package) => learnt.packages.insert(binary.package.clone(), package),
            Err(validity) => return Ok(validity),
        };
    }
    if learnt.expected_tests() == 0 {
        return Ok(Validity::invalid("no test passes with the gold"));
    }
    // Without a target, a stub that merely compiles would be solved.
    let targets: Vec<_> = key
        .packages
        .iter()
        .flat_map(|it| key.targets(&base, it).into_iter().map(move |test| (it, test)))
        .collect();
    let passes = |(folder, test): &(&RepoPath, String)| {
        learnt.packages.get(*folder).is_some_and(|it| it.tests.contains_key(test))
    };
    if !targets.is_empty() && !targets.iter().any(passes) {
        let names = list(targets.iter().map(|(_, test)| test).collect::<BTreeSet<_>>(), 3);
        return Ok(Validity::invalid(format!(
            "the tests that came with the fix do not run here: {names}"
        )));
    }
    let graph = Graph::of(&suite.bench.tree);
    let everything: Vec<_> = graph
        .packages()
        .filter(|it| graph.has_source(it) && fixbay_tools::go::is_listed(it))
        .cloned()
        .collect();
    learnt.compiling = suite.bench.go().compile(&everything, Compile::Code)?.compiled;
    Ok(Validity::Valid)
}

struct GoldRuns<'a> {
    suite: &'a Suite,
    binary: &'a TestBinary,
    targets: BTreeSet<String>,
    limits: Limits,
}

impl GoldRuns<'_> {
    /// Sets aside failing tests that are no targets, until `wanted` runs with one skip list pass.
    fn learn(&self, wanted: usize) -> Result<Result<Package, Validity>> {
        let mut package = Package::default();
        let (mut passing, mut failing): (Vec<TestReport>, Vec<TestReport>) =
            (Vec::new(), Vec::new());
        let mut ever_passed = BTreeSet::new();
        for _ in 0..MAX_ROUNDS * wanted {
            let mut runs =
                self.suite.run(self.binary, package.skip_pattern(), |run| run.end.is_success())?;
            ever_passed.extend(
                runs.iter()
                    .flat_map(|run| &run.tests)
                    .filter(|(_, it)| it.passed())
                    .map(|(name, _)| name.clone()),
            );
            let known = package.set_aside.len();
            for run in runs.iter().filter(|run| !run.end.is_success()) {
                for test in run
                    .failed_tests()
                    .filter(|test| !self.targets.contains(*test) && !self.suite.canary.owns(test))
                {
                    let why = if needs_network(run, test) {
                        SetAside::NeedsNetwork
                    } else {
                        SetAside::FailsWithGold
                    };
                    package.set_aside.insert(test.clone(), why);
                }
            }
            match runs.pop() {
                _ if package.set_aside.len() > known => {
                    (passing, failing) = (Vec::new(), Vec::new())
                }
                Some(run) if run.end.is_success() => passing.push(run),
                run => failing.extend(run),
            }
            if passing.len() + failing.len() == wanted
                || failing.iter().any(|run| run.end.is_limit())
            {
                break;
            }
        }
        if let Some(run) = failing.first() {
            return match self.blame(run, !passing.is_empty()) {
                // On a quieter machine this may come out otherwise, so it is not stored.
                Validity::Flaky(reason) | Validity::Invalid(reason)
                    if failing.iter().all(|run| run.starved && !mentions_network(run)) =>
                {
                    bail!(NotNow(format!("{}, on a busy machine", reason.trim_end_matches('.'))))
                }
                validity => Ok(Err(validity)),
            };
        } else if passing.len() < wanted {
            return Ok(Err(Validity::invalid("with the gold, ever more tests fail")));
        }
        for (test, why) in &mut package.set_aside {
            if ever_passed.contains(test)
                || (*why == SetAside::FailsWithGold
                    && wanted > 2
                    && self.passes_alone(test, wanted)?)
            {
                *why = SetAside::Flaky;
            }
        }
        self.expect(&mut package, &passing)?;
        Ok(Ok(package))
    }

    /// Tells a test that is flaky from one that never passes, when it failed on its first run.
    fn passes_alone(&self, test: &String, tries: usize) -> Result<bool> {
        for _ in 0..tries {
            match self.suite.run_only(self.binary, &[test])?.end {
                end if end.is_success() => return Ok(true),
                end if end.is_limit() => break,
                _ => {}
            }
        }
        Ok(false)
    }

    fn blame(&self, run: &TestReport, passed_too: bool) -> Validity {
        let failed = list(run.failed_tests(), 3);
        let what = match run.end {
            end if failed.is_empty() => format!("the test process {}", end.describe(&self.limits)),
            end if end.is_limit() => format!("{failed} {}", end.describe(&self.limits)),
            _ => format!("{failed} fails"),
        };
        if passed_too {
            Validity::Flaky(sentence(&format!("with the gold, {what} in some runs")))
        } else if mentions_network(run) {
            Validity::invalid(format!("it needs the network: with the gold, {what}"))
        } else {
            Validity::invalid(format!("the gold fails: {what}"))
        }
    }

    /// Expects what every one of these passing runs showed.
    fn expect(&self, package: &mut Package, runs: &[TestReport]) -> Result<()> {
        let canary = &self.suite.canary;
        for name in runs[0].tests.keys().filter(|name| !canary.owns(name)) {
            let records: Option<Vec<_>> =
                runs.iter().map(|run| run.tests.get(name).filter(|it| it.passed())).collect();
            let Some(records) = records else { continue };
            let test = Test {
                subtests_passed: agreed(records.iter().map(|it| it.subtests_passed)),
                subtests_skipped: agreed(records.iter().map(|it| it.subtests_skipped))
                    .unwrap_or(u32::MAX),
                passes_at_base: false,
            };
            package.tests.insert(name.clone(), test);
        }
        package.written = runs.iter().flat_map(|run| run.written.keys().cloned()).collect();
        let agreed_on = |part: fn(Testimony) -> Option<String>| {
            agreed(runs.iter().map(|run| part(canary.testimony(run)))).flatten()
        };
        package.testimony = Testimony {
            opening: agreed_on(|it| it.opening),
            closing: agreed_on(|it| it.closing),
            after_examples: agreed_on(|it| it.after_examples),
        };
        let run = self.suite.run_canary(self.binary, package.skip_pattern())?;
        package.canary_fails =
            run.tests.get(&canary.test_name()).is_some_and(|it| it.finished() && it.failed());
        package.canary_fails_process = package.canary_fails && !run.end.is_success();
        Ok(())
    }
}

fn agreed<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    let first = values.next()?;
    values.all(|value| value == first).then_some(first)
}

fn mentions_network(run: &TestReport) -> bool {
    run.failed_tests().any(|test| needs_network(run, test)) || needs_network(run, "")
}

/// Whether a test's output, or what was printed outside any, shows a try at another host.
fn needs_network(run: &TestReport, test: &str) -> bool {
    let own = run
        .failures
        .iter()
        .filter(|(name, _)| name.split('/').next() == Some(test))
        .map(|(_, output)| output);
    own.chain(&run.crash)
        .chain(test.is_empty().then_some(&run.loose))
        .any(|output| NETWORK_SIGNS.iter().any(|sign| output.contains(sign)))
}

fn learn_from_base(
    prepared: &Prepared,
    runs: usize,
    learnt: &mut Expected,
    found: &mut Expectations,
) -> Result<Validity> {
    prepared.step("running the tests without the fix");
    let (key, base) = (Key::of(prepared)?, prepared.tree()?);
    let bench = Bench::new(prepared, key.with_tests(base.clone()))?;
    let suite = Suite::build(bench, key, &key.packages)?;
    let problems = suite.bench.go().compile(&suite.built.broken, Compile::EveryError)?.problems;
    found.unguessable =
        unguessable(prepared, &base, &problems.into_iter().map(|it| it.text).collect::<String>())?;

    found.failing_at_base = suite.build_failure().is_none().then(BTreeSet::new);
    if !key.bugs.is_empty() {
        let (gates, validity) = bugs::gates(key, learnt, &suite, runs)?;
        found.gates = Some(gates);
        if validity != Validity::Valid {
            return Ok(validity);
        }
    }
    let mut passes = vec![suite.build_failure().is_none(); runs];
    let mut unreached = BTreeMap::new();
    for (folder, package) in &mut learnt.packages {
        let mut last = None;
        for passed in passes.iter_mut().filter(|_| suite.binary(folder).is_some()) {
            // A hang is not worth waiting for twice.
            if let Some(binary) = suite
                .binary(folder)
                .filter(|_| last.as_ref().is_none_or(|run: &TestReport| !run.end.is_limit()))
            {
                last = suite
                    .run(binary, package.skip_pattern(), |run| package.is_nearly_met_by(run))?
                    .pop();
            }
            *passed &= last.as_ref().is_some_and(|run| package.is_nearly_met_by(run));
        }
        let targets = key.targets(&base, folder);
        for (name, test) in &mut package.tests {
            match last
                .as_ref()
                .and_then(|run| run.tests.get(name))
                .filter(|it| it.finished() || it.failed())
            {
                Some(record) => {
                    // Subtests can range over a table in the source, which the gold may have
                    // lengthened more than a right fix must.
                    let at_base = record.subtests_passed + record.subtests_failed;
                    if at_base > 0
                        && record.finished()
                        && last.as_ref().is_some_and(|run| run.crash.is_none())
                    {
                        test.subtests_passed = test.subtests_passed.map(|gold| gold.min(at_base));
                    }
                    test.passes_at_base = test.is_met_by(record);
                }
                None if targets.contains(name) => {}
                None => unreached.entry(folder.clone()).or_insert_with(Vec::new).push(name.clone()),
            }
        }
    }
    match passes.iter().filter(|passed| **passed).count() {
        0 => learn_from_old_tests(prepared, &unreached, learnt).map(|()| Validity::Valid),
        all if all == runs => {
            Ok(Validity::invalid("the base passes: the hidden tests do not catch the bug here"))
        }
        some => Ok(Validity::Flaky(sentence(&format!("the base passes in {some} of {runs} runs")))),
    }
}

/// Where the hidden tests crash or do not compile at the base, its own tests show what passed before.
fn learn_from_old_tests(
    prepared: &Prepared,
    unreached: &BTreeMap<RepoPath, Vec<String>>,
    learnt: &mut Expected,
) -> Result<()> {
    let bench = Bench::new(prepared, prepared.tree()?)?;
    let suite = Suite::build(bench, Key::of(prepared)?, &unreached.keys().cloned().collect())?;
    for binary in &suite.built.binaries {
        let Some(package) = learnt.packages.get_mut(&binary.package) else { continue };
        for run in suite.run(binary, package.skip_pattern(), |_| true)? {
            for (name, test) in package
                .tests
                .iter_mut()
                .filter(|(name, _)| unreached[&binary.package].contains(name))
            {
                test.passes_at_base = run.tests.get(name).is_some_and(|record| record.passed());
            }
        }
    }
    Ok(())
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
