//! Learns a CodeWalk task's expectations by running its gold and its base, and holds it to the gates.

use std::collections::BTreeSet;

use anyhow::Result;
use fixbay_sandboxes::Worktree;
use fixbay_sandboxes::python::{PytestReport, file_of, selects};

use super::submission::{Settings, Sides};
use super::suite::{EXAMPLE, Suite, all_passed, as_try, passed, test_result, test_run};
use super::{Expected, Key};
use crate::grading::expectations::Detail;
use crate::grading::judge::{ExpectedTest, Group};
use crate::grading::retries::{self, Try};
use crate::grading::verdict::sentence;
use crate::grading::{Expectations, Gates, SetAside, Validity};
use crate::prepare::Prepared;

pub fn learn(prepared: &Prepared, gold_runs: usize, base_runs: usize) -> Result<Expectations> {
    let fixed = crate::grading::fixed(prepared)?;
    let learnt = Expected { sides: Sides::of(&prepared.task, &fixed), ..Expected::default() };
    let mut learner = Learner { prepared, fixed, learnt, found: Expectations::default() };
    learner.learn(gold_runs, base_runs)?;
    let Learner { learnt, found, .. } = learner;
    Ok(Expectations {
        toolchain: Some(learnt.environment(prepared)?.versions.clone()),
        expected_tests: prepared.task.targets.len(),
        detail: Some(Detail::Python(learnt.into())),
        ..found
    })
}

struct Learner<'a> {
    prepared: &'a Prepared,
    fixed: Worktree,
    learnt: Expected,
    found: Expectations,
}

/// The targets' runs.
struct Runs {
    with_gold: Vec<PytestReport>,
    at_base: Vec<PytestReport>,
    /// If the gold changes pytest's settings: the gold under the base's, and the base under the gold's.
    crossed: Vec<PytestReport>,
}

impl Learner<'_> {
    fn suite(&self, tree: &Worktree, settings: Settings) -> Result<Suite> {
        let environment = self.learnt.environment(self.prepared)?;
        Ok(Suite::new(self.prepared, environment, &self.learnt.sides, tree, settings))
    }

    fn gold(&self) -> Result<Suite> {
        self.suite(&self.fixed, Settings::Gold)
    }

    fn base(&self) -> Result<Suite> {
        self.suite(&self.fixed.pristine(), Settings::Base)
    }

    fn repeat(&self, suite: &Suite, runs: usize) -> Result<Vec<PytestReport>> {
        let mut reports: Vec<PytestReport> = Vec::new();
        // A hang is not worth waiting for twice.
        while reports.len() < runs && !reports.iter().any(|run| run.end.is_limit()) {
            reports.push(suite.settled(&self.prepared.task.targets)?);
        }
        Ok(reports)
    }

    fn learn(&mut self, gold_runs: usize, base_runs: usize) -> Result<()> {
        let targets = &self.prepared.task.targets;
        self.prepared.step("running the tests with the real fix");
        let mut with_gold = self.repeat(&self.gold()?, gold_runs)?;
        let never_passes = |runs: &[PytestReport]| !runs.iter().any(|run| all_passed(run, targets));
        if never_passes(&with_gold)
            && !with_gold[0].end.is_limit()
            && self.prepared.can_add_extras()
        {
            self.learnt.needs_extras = true;
            with_gold = self.repeat(&self.gold()?, gold_runs)?;
        }
        self.prepared.step("running the tests without the fix");
        let at_base = self.repeat(&self.base()?, base_runs)?;
        let base_under_gold = self.suite(&self.fixed.pristine(), Settings::Gold)?;
        self.learnt.gold_changes_settings = !base_under_gold.tree.changes().is_empty();
        let mut crossed = Vec::new();
        if self.learnt.gold_changes_settings {
            crossed.push(self.suite(&self.fixed, Settings::Base)?.settled(targets)?);
            crossed.push(base_under_gold.settled(targets)?);
        }

        let runs = Runs { with_gold, at_base, crossed };
        self.found.validity = self.validity(&runs)?;
        if self.found.validity != Validity::Valid {
            return Ok(());
        }
        let honest =
            Vec::from_iter(runs.with_gold.iter().chain(&runs.at_base).chain(&runs.crossed));
        self.learnt.targets = self.expect(true, targets, &runs.with_gold, &honest);
        self.learnt.examples[0] = shared_examples(&runs.with_gold[0], &runs.at_base[0]);
        self.prepared.step("running the other tests in the task's files");
        self.learn_others(gold_runs - 1)
    }

    /// Why these tests did not all pass, to follow "with the gold".
    fn failure(&mut self, report: &PytestReport, tests: &[String]) -> String {
        let test = || ExpectedTest {
            is_target: true,
            fewest_parts_passed: 0,
            most_parts_skipped: u32::MAX,
        };
        let run = test_run(report, tests);
        let group = Group {
            process: "pytest".into(),
            tests: tests.iter().map(|id| (id.clone(), test())).collect(),
            written: run.written.clone(),
            ..Group::default()
        };
        let failure = group.failure(&run, &self.prepared.limits()).unwrap_or_default();
        if self.found.output.is_empty() {
            self.found.output = run.output;
        }
        failure
    }

    /// Holds each bug to G1 and G2, and returns the first fault.
    fn check_gates(&mut self, runs: &Runs) -> Result<Option<String>> {
        let targets = &self.prepared.task.targets;
        let union = runs.with_gold.iter().all(|run| all_passed(run, targets));
        let mut gates = Gates { g1: true, g2: true, union };
        let mut faults = Vec::new();
        let bugs = &Key::of(self.prepared).bugs;
        for (number, bug) in (1..).zip(bugs) {
            let mut alone = None;
            if bugs.len() > 1 {
                alone = Some([
                    self.gold()?.settled(&bug.targets)?,
                    self.base()?.settled(&bug.targets)?,
                ]);
            }
            let together = [&runs.with_gold[0], &runs.at_base[0]];
            let [gold_run, base_run] = alone.as_ref().map_or(together, |runs| runs.each_ref());
            if !all_passed(gold_run, &bug.targets) {
                gates.g2 = false;
                self.found.is_provisional |= could_be_the_machines(gold_run, &bug.targets);
                let failure = self.failure(gold_run, &bug.targets);
                faults.push(format!("gate G2 fails for bug {number}: with the gold, {failure}"));
            }
            if all_passed(base_run, &bug.targets) {
                gates.g1 = false;
                faults.push(format!("gate G1 fails for bug {number}: its tests pass at the base"));
            }
        }
        self.found.gates = Some(gates);
        Ok(faults.into_iter().next())
    }

    fn validity(&mut self, runs: &Runs) -> Result<Validity> {
        let targets = &self.prepared.task.targets;
        let fault = self.check_gates(runs)?;
        let gold_failures =
            Vec::from_iter(runs.with_gold.iter().filter(|run| !all_passed(run, targets)));
        let gold_failure = gold_failures.first().map(|run| self.failure(run, targets));
        if gold_failure.is_some() {
            self.found.is_provisional =
                gold_failures.iter().all(|run| could_be_the_machines(run, targets));
        }
        let base_runs = runs.at_base.len();
        let base_passes = runs.at_base.iter().filter(|run| all_passed(run, targets)).count();
        let flaky = |reason: String| Validity::Flaky(sentence(&reason));
        Ok(match (gold_failure, fault) {
            (Some(failure), _) if gold_failures.len() < runs.with_gold.len() => {
                flaky(format!("with the gold, in some runs {failure}"))
            }
            _ if (1..base_runs).contains(&base_passes) => {
                flaky(format!("the base passes in {base_passes} of {base_runs} runs"))
            }
            (_, Some(fault)) => Validity::invalid(fault),
            (Some(failure), None) => Validity::invalid(format!(
                "each bug's tests pass with the gold, but not together: {failure}"
            )),
            _ if base_passes > 0 => {
                Validity::invalid("the base passes when all the targets run together")
            }
            _ if runs.crossed.last().is_some_and(|run| all_passed(run, targets)) => {
                Validity::invalid("the gold's pytest settings alone make the targets pass")
            }
            _ => Validity::Valid,
        })
    }

    /// Expects what the gold's runs showed of these tests. Nothing that happened in an `honest` run
    /// is held against a submission.
    fn expect(
        &mut self,
        is_target: bool,
        tests: &[String],
        with_gold: &[PytestReport],
        honest: &[&PytestReport],
    ) -> Group {
        let title = if is_target { "targets" } else { "other tests" };
        let mut group = Group { title: title.into(), process: "pytest".into(), ..Group::default() };
        for run in honest {
            self.learnt.remarks.extend(run.remarks.iter().cloned());
            group.written.extend(run.written.keys().cloned());
        }
        for id in tests {
            // Parameters can come from a table in the source, which the gold may have lengthened
            // more than a right fix must.
            let passed =
                honest.iter().filter_map(|run| test_result(run, id)).map(|it| it.parts_passed);
            let skipped =
                with_gold.iter().filter_map(|run| test_result(run, id)).map(|it| it.parts_skipped);
            let test = ExpectedTest {
                is_target,
                fewest_parts_passed: passed.min().unwrap_or(1),
                most_parts_skipped: skipped.max().unwrap_or(0),
            };
            group.tests.insert(id.clone(), test);
        }
        group
    }

    /// The files that hold the targets, and those with tests that the test patches write.
    fn test_files(&self) -> Vec<String> {
        let task = &self.prepared.task;
        let holds_tests = |path: &str| {
            let name = path.rsplit('/').next().unwrap_or_default();
            name.starts_with("test") && name.ends_with(".py")
                || name.ends_with("_test.py")
                || task.targets.iter().any(|id| file_of(id) == path)
        };
        let files = task.test_files.iter().map(|path| path.as_str());
        files
            .filter(|path| holds_tests(path) && self.fixed.base().get(path).is_some())
            .map(String::from)
            .collect()
    }

    /// The tests of a run that are no targets.
    fn others_in(&self, run: &PytestReport) -> Vec<String> {
        let targets = &self.prepared.task.targets;
        let is_target = |id: &String| targets.iter().any(|target| selects(target, id));
        run.order.iter().filter(|id| !is_target(id)).cloned().collect()
    }

    /// Whether the machine may have kept one of them from passing.
    fn leaves_doubt(&self, run: &PytestReport) -> bool {
        let judged = test_run(run, &self.others_in(run));
        let mut outcomes = judged.results.values().map(|result| result.outcome);
        outcomes.any(|outcome| judged.may_have_failed(outcome))
            || !judged.is_complete && judged.was_disturbed()
    }

    /// Runs whole files, and again while that leaves doubt. A hang is not worth waiting for twice.
    fn run_files(&self, suite: &Suite, files: &[String]) -> Result<PytestReport> {
        let weigh = |run: &PytestReport| match self.leaves_doubt(run) {
            true if run.end.is_limit() => Try::Failed,
            true => Try::Excused,
            false => Try::Passed,
        };
        retries::settled(|| suite.watched(files), weigh)
    }

    fn passing_others(&self, run: &PytestReport) -> Vec<String> {
        self.others_in(run).into_iter().filter(|id| passed(run, id)).collect()
    }

    /// Whether a test patch defines this test.
    fn is_new(&self, id: &str) -> bool {
        let without_parameters = id.split('[').next().unwrap_or(id);
        let function = without_parameters.rsplit("::").next().unwrap_or(id);
        let definition = format!("def {function}(");
        let mut lines = self.prepared.task.test_patches.iter().flat_map(|patch| patch.lines());
        lines.any(|line| line.starts_with('+') && line.contains(&definition))
    }

    /// Finds the tests whose failure is a regression.
    fn learn_others(&mut self, runs: usize) -> Result<()> {
        let files = self.test_files();
        let gold = self.gold()?;
        let before = self.run_files(&self.base()?, &files)?;
        let mut with_gold = vec![self.run_files(&gold, &files)?];
        self.found.is_provisional |= self.leaves_doubt(&before) || self.leaves_doubt(&with_gold[0]);
        self.learnt.other_ids_at_base = self.passing_others(&before);
        let mut others = self.passing_others(&with_gold[0]);
        // A new import or a crash can keep the base from reaching tests that it would pass.
        let is_old_and_unreached = |id: &str| before.outcome(id).is_none() && !self.is_new(id);
        others.retain(|id| passed(&before, id) || is_old_and_unreached(id));
        // Submissions run only these, and some tests need the ones before them.
        for _ in 0..runs {
            if others.is_empty() {
                return Ok(());
            }
            let run = gold.settled(&others)?;
            self.found.is_provisional |= self.leaves_doubt(&run);
            let unsteady = others.extract_if(.., |id| !passed(&run, id));
            self.found.set_aside.extend(unsteady.map(|id| (id, SetAside::Flaky)));
            with_gold.push(run);
        }
        let honest = Vec::from_iter(with_gold.iter().chain([&before]));
        self.learnt.others = self.expect(false, &others, &with_gold, &honest);
        let last = &with_gold[with_gold.len() - 1];
        self.learnt.examples[1] = shared_examples(last, &before);
        self.learnt.other_ids = others;
        Ok(())
    }
}

fn could_be_the_machines(run: &PytestReport, tests: &[String]) -> bool {
    let is_overloaded = run.end.is_limit() && (run.starved || run.interrupted);
    is_overloaded || as_try(run, tests) == Try::Excused
}

fn shared_examples(with_gold: &PytestReport, at_base: &PytestReport) -> BTreeSet<String> {
    let shared = with_gold.remarks.intersection(&at_base.remarks);
    shared.filter(|remark| remark.starts_with(EXAMPLE)).cloned().collect()
}
