//! Learns a CodeWalk task's expectations by running its gold and its base, and holds it to the gates.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use fixbay_sandboxes::python::{Outcome, PytestReport, file_of, selects};
use fixbay_sandboxes::{Limits, Worktree};
use fixbay_tools::reply::list;
use serde::{Deserialize, Serialize};

use super::Key;
use super::submission::{Settings, Sides};
use super::suite::{Suite, WITNESS, all_passed, is_doubtful, passed};
use crate::cache;
use crate::grading::expectations::Detail;
use crate::grading::verdict::sentence;
use crate::grading::{Expectations, Gates, SetAside, Validity};
use crate::prepare::{NotNow, Prepared};

/// How the witness starts a remark that is no accusation, but names a doctest example that ran.
pub(super) const EXAMPLE: &str = "example ";

#[derive(Default, Serialize, Deserialize)]
pub struct Expected {
    pub(super) sides: Sides,
    pub(super) targets: BTreeMap<String, Target>,
    /// The other tests in the task's files that pass both at the base and with the gold.
    pub(super) others: Vec<String>,
    /// The same by the base alone.
    pub(super) others_at_base: Vec<String>,
    /// What the witness says of honest runs.
    pub(super) remarks: BTreeSet<String>,
    /// The doctest examples that the base and the gold share. They stand in source files, so a
    /// submission could edit them.
    pub(super) examples: BTreeSet<String>,
    pub(super) gold_changes_settings: bool,
    /// The repository's files that the tests themselves write.
    pub(super) written: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Target {
    /// How many tests it stands for. Parameters can come from a table in the source, which the gold
    /// may have lengthened more than a right fix must.
    tests: usize,
    subtests_skipped: u32,
}

fn subtests_skipped(report: &PytestReport, target: &str) -> u32 {
    report.selected(target).map(|(_, result)| result.subtests_skipped).sum()
}

impl Expected {
    pub(super) fn is_met(&self, report: &PytestReport, id: &str) -> bool {
        self.targets.get(id).is_some_and(|target| {
            passed(report, id)
                && report.selected(id).count() >= target.tests
                && subtests_skipped(report, id) <= target.subtests_skipped
        })
    }

    fn note(&mut self, report: &PytestReport) {
        self.remarks.extend(report.remarks.iter().cloned());
        self.written.extend(report.written.keys().cloned());
    }
}

/// All that expectations depend on, the limits aside.
pub fn inputs(prepared: &Prepared) -> Result<String> {
    Ok(cache::key((WITNESS, &prepared.python()?.id, Key::of(prepared), &prepared.task.targets)))
}

/// Why these tests did not all pass, to follow "with the gold".
pub(super) fn failure(report: &PytestReport, tests: &[String], limits: &Limits) -> String {
    let last_line = |output: &str| {
        output
            .lines()
            .rfind(|line| line.starts_with("E "))
            .or(output.trim().lines().last())
            .unwrap_or_default()
            .trim_start_matches("E ")
            .trim()
            .to_owned()
    };
    let states =
        tests.iter().filter(|test| !passed(report, test)).map(|test| match report.outcome(test) {
            Some(Outcome::Failed) => test.clone(),
            other => format!("{test} ({})", other.map_or("not run", Outcome::name)),
        });
    match (list(states, 3), report.broken.first_key_value()) {
        _ if report.end.is_limit() => format!("pytest {}", report.end.describe(limits)),
        (_, Some((file, output))) => format!("pytest cannot collect {file}: {}", last_line(output)),
        _ if !report.is_complete => {
            format!("pytest {} before its end", report.end.describe(limits))
        }
        _ if report.tests.is_empty() && !report.loose.trim().is_empty() => {
            format!("no test ran: {}", last_line(&report.loose))
        }
        (failed, None) => format!("tests fail: {failed}"),
    }
}

pub fn learn(prepared: &Prepared, gold_runs: usize, base_runs: usize) -> Result<Expectations> {
    let (key, targets, limits) = (Key::of(prepared), &prepared.task.targets, prepared.limits());
    let fixed = crate::grading::fixed(prepared)?;
    let mut learnt = Expected { sides: Sides::of(&prepared.task, &fixed), ..Expected::default() };
    let suite = |tree: &Worktree, settings| Suite::new(prepared, &learnt.sides, tree, settings);
    let (gold, base) = (suite(&fixed, Settings::Gold)?, suite(&fixed.pristine(), Settings::Base)?);
    let crossed = [suite(&fixed, Settings::Base)?, suite(&fixed.pristine(), Settings::Gold)?];
    learnt.gold_changes_settings = !crossed[1].tree.changes().is_empty();
    let decide = |suite: &Suite, tests: &[String]| -> Result<PytestReport> {
        Ok(suite.run_targets(tests)?.pop().expect("there is a deciding run"))
    };
    let repeat = |suite: &Suite, runs: usize| -> Result<Vec<PytestReport>> {
        let mut reports: Vec<PytestReport> = Vec::new();
        // A hang is not worth waiting for twice.
        while reports.len() < runs && !reports.iter().any(|run| run.end.is_limit()) {
            reports.push(decide(suite, targets)?);
        }
        Ok(reports)
    };
    prepared.step("running the tests with the real fix");
    let with_gold = repeat(&gold, gold_runs)?;
    prepared.step("running the tests without the fix");
    let at_base = repeat(&base, base_runs)?;
    let crossed =
        crossed.iter().filter(|_| learnt.gold_changes_settings).map(|suite| decide(suite, targets));
    let crossed = crossed.collect::<Result<Vec<_>>>()?;

    let gold_failures: Vec<_> = with_gold.iter().filter(|run| !all_passed(run, targets)).collect();
    let base_passes = at_base.iter().filter(|run| all_passed(run, targets)).count();
    let mut gates = Gates { g1: true, g2: true, union: gold_failures.is_empty() };
    let mut faults = Vec::new();
    for (number, bug) in (1..).zip(&key.bugs) {
        let alone = |suite| (key.bugs.len() > 1).then(|| decide(suite, &bug.targets)).transpose();
        let (gold_run, base_run) = (alone(&gold)?, alone(&base)?);
        let (gold_run, base_run) =
            (gold_run.as_ref().unwrap_or(&with_gold[0]), base_run.as_ref().unwrap_or(&at_base[0]));
        if !all_passed(gold_run, &bug.targets) {
            gates.g2 = false;
            faults.push(format!(
                "gate G2 fails for bug {number}: with the gold, {}",
                failure(gold_run, &bug.targets, &limits)
            ));
        }
        if all_passed(base_run, &bug.targets) {
            gates.g1 = false;
            faults.push(format!("gate G1 fails for bug {number}: its tests pass at the base"));
        }
    }
    let validity = match (gold_failures.first(), faults.first()) {
        // On a quieter machine this may come out otherwise, so it is not stored.
        (Some(run), _) if gold_failures.iter().all(|run| is_doubtful(run)) => {
            bail!(NotNow(format!(
                "with the gold, {}, on a busy machine",
                failure(run, targets, &limits)
            )))
        }
        (Some(run), _) if gold_failures.len() < with_gold.len() => Validity::Flaky(sentence(
            &format!("with the gold, in some runs {}", failure(run, targets, &limits)),
        )),
        _ if base_passes > 0 && base_passes < at_base.len() => Validity::Flaky(sentence(&format!(
            "the base passes in {base_passes} of {} runs",
            at_base.len()
        ))),
        (_, Some(fault)) => Validity::invalid(fault),
        (Some(run), None) => Validity::invalid(format!(
            "each bug's tests pass with the gold, but not together: {}",
            failure(run, targets, &limits)
        )),
        _ if base_passes > 0 => {
            Validity::invalid("the base passes when all the targets run together")
        }
        _ if crossed.last().is_some_and(|run| all_passed(run, targets)) => {
            Validity::invalid("the gold's pytest settings alone make the targets pass")
        }
        _ => Validity::Valid,
    };

    let mut set_aside = BTreeMap::new();
    if validity == Validity::Valid {
        with_gold.iter().chain(&at_base).chain(&crossed).for_each(|run| learnt.note(run));
        let shared = with_gold[0].remarks.intersection(&at_base[0].remarks);
        learnt.examples = shared.filter(|remark| remark.starts_with(EXAMPLE)).cloned().collect();
        for id in targets {
            let counts = with_gold.iter().chain(&at_base).map(|run| run.selected(id).count());
            let tests = counts.filter(|count| *count > 0).min().unwrap_or(1);
            let subtests_skipped =
                with_gold.iter().map(|run| subtests_skipped(run, id)).max().unwrap_or(0);
            learnt.targets.insert(id.clone(), Target { tests, subtests_skipped });
        }
        prepared.step("running the other tests in the task's files");
        set_aside = learn_others(prepared, &base, &gold, gold_runs - 1, &mut learnt)?;
    }
    Ok(Expectations {
        validity,
        toolchain: Some(prepared.python()?.versions.clone()),
        expected_tests: targets.len(),
        set_aside,
        gates: Some(gates),
        detail: Some(Detail::Python(learnt.into())),
        ..Expectations::default()
    })
}

/// Finds the tests whose failure is a regression, and returns those that proved too unsteady for that.
fn learn_others(
    prepared: &Prepared,
    base: &Suite,
    gold: &Suite,
    runs: usize,
    learnt: &mut Expected,
) -> Result<BTreeMap<String, SetAside>> {
    let task = &prepared.task;
    let holds_tests = |path: &str| {
        let name = path.rsplit('/').next().unwrap_or_default();
        name.starts_with("test") && name.ends_with(".py")
            || name.ends_with("_test.py")
            || task.targets.iter().any(|id| file_of(id) == path)
    };
    let files = task
        .test_files
        .iter()
        .filter(|path| holds_tests(path.as_str()) && base.tree.get(path).is_some());
    let files: Vec<String> = files.map(ToString::to_string).collect();
    let (before, after) = (base.run_files(&files)?, gold.run_files(&files)?);
    let is_other = |id: &&String| {
        passed(&before, id) && !task.targets.iter().any(|target| selects(target, id))
    };
    learnt.others_at_base = before.order.iter().filter(is_other).cloned().collect();
    let mut others: Vec<String> =
        after.order.iter().filter(is_other).filter(|id| passed(&after, id)).cloned().collect();
    // Submissions run only these, and some tests need the ones before them.
    let mut unsteady = BTreeMap::new();
    for _ in 0..runs {
        let Some(run) =
            Some(&others).filter(|it| !it.is_empty()).map(|it| gold.run_files(it)).transpose()?
        else {
            break;
        };
        unsteady
            .extend(others.extract_if(.., |id| !passed(&run, id)).map(|id| (id, SetAside::Flaky)));
    }
    learnt.others = others;
    Ok(unsteady)
}
