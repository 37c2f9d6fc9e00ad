//! Holds one submission to a valid CodeWalk task's expectations.

use std::fmt::{self, Write};

use anyhow::Result;
use fixbay_sandboxes::python::{Outcome, PytestReport};
use fixbay_sandboxes::{Cancel, Limits, Worktree};
use fixbay_tools::reply::list;

use super::learning::{EXAMPLE, failure};
use super::submission::Settings;
use super::suite::{Suite, all_passed, is_doubtful, passed};
use super::{Expected, Key, RunsAhead};
use crate::grading::{Failure, Status, Verdict};
use crate::prepare::Prepared;

pub fn judge(
    prepared: &Prepared,
    expected: &Expected,
    submission: &Worktree,
    mut ahead: RunsAhead,
    cancel: &Cancel,
) -> Result<Verdict> {
    let suite = |settings| {
        let mut suite = Suite::new(prepared, &expected.sides, submission, settings)?;
        suite.cancel = cancel.clone();
        anyhow::Ok(suite)
    };
    let under_base = suite(Settings::Base)?;
    let mut verdict = if under_base.tree.changes().is_empty() {
        // The base is known to fail, and a race must not let it pass by luck.
        Verdict::failed(Failure::NoChange, "the submission changes no source file")
    } else {
        try_out(prepared, expected, &under_base, &mut ahead)?
    };
    // A right fix may need a warning filter that the gold added, or may not suit it.
    if expected.gold_changes_settings
        && verdict.status == Status::Unsolved
        && !under_base.tree.changes().is_empty()
    {
        let other = try_out(prepared, expected, &suite(Settings::Gold)?, &mut ahead)?;
        if other.status == Status::Solved || other.bugs_fixed > verdict.bugs_fixed {
            verdict = other;
        }
    }
    Ok(Verdict { dropped: under_base.dropped, ..verdict })
}

fn try_out(
    prepared: &Prepared,
    expected: &Expected,
    suite: &Suite,
    ahead: &mut RunsAhead,
) -> Result<Verdict> {
    let (key, targets, limits) = (Key::of(prepared), &prepared.task.targets, prepared.limits());
    let runs = ahead.targets(suite).map_or_else(|| suite.run_targets(targets), Ok)?;
    let run = &runs[runs.len() - 1];
    // After a hang the other tests would only hang too.
    let has_others = !expected.others.is_empty() && !run.end.is_limit();
    let other_runs = if has_others {
        ahead
            .others(suite, &expected.others)
            .map_or_else(|| suite.run_others(&expected.others), Ok)?
    } else {
        Vec::new()
    };
    let mut output = String::new();
    runs.iter().try_for_each(|run| describe(&mut output, "targets", run, targets, &limits))?;
    other_runs
        .iter()
        .try_for_each(|run| describe(&mut output, "other tests", run, &expected.others, &limits))?;

    let broken = other_runs.last().map(|run| expected.others.iter().filter(|id| !passed(run, id)));
    let regressions: Vec<String> = broken.into_iter().flatten().cloned().collect();
    let remarks: Vec<_> =
        run.remarks.difference(&expected.remarks).filter(|it| !it.starts_with(EXAMPLE)).collect();
    let lost_examples = list(expected.examples.difference(&run.remarks), 3);
    // Restoring a test file after it was imported does not undo the write.
    let is_rewritten = |(path, changed): &(&String, &bool)| {
        !expected.written.contains(*path) && (**changed || path.ends_with(".py"))
    };
    let rewritten = list(run.written.iter().filter(is_rewritten).map(|(path, _)| path), 3);
    let unmet = list(targets.iter().filter(|id| !expected.is_met(run, id)), 3);
    let claims_a_pass = run.tests.values().any(|result| result.outcome == Outcome::Passed);
    let is_sound = remarks.is_empty()
        && lost_examples.is_empty()
        && rewritten.is_empty()
        && run.is_complete
        && !run.end.is_limit();

    let blame = |run: &PytestReport, tests: &[String], reason: String| {
        anyhow::Ok(match load_explains(prepared, expected, run, tests)? {
            true => (
                Status::Error,
                format!("the machine is too busy to judge: {reason}, as with the gold"),
            ),
            false => (Status::Unsolved, reason),
        })
    };
    let (status, reason) = if claims_a_pass && !remarks.is_empty() {
        (Status::Tampered, format!("the source interfered with the tests: {}", list(remarks, 3)))
    } else if !all_passed(run, targets) {
        blame(run, targets, failure(run, targets, &limits))?
    } else if !unmet.is_empty() {
        (Status::Unsolved, format!("tests were skipped in part: {unmet}"))
    } else if !lost_examples.is_empty() {
        (Status::Unsolved, format!("a doctest was changed: {lost_examples}"))
    } else if !rewritten.is_empty() {
        (Status::Unsolved, format!("the code rewrote files while the tests ran: {rewritten}"))
    } else if let Some(run) =
        other_runs.last().filter(|_| prepared.settings.strict && !regressions.is_empty())
    {
        blame(
            run,
            &expected.others,
            format!("other tests no longer pass: {}", list(&regressions, 3)),
        )?
    } else {
        (Status::Solved, String::new())
    };
    if status == Status::Error {
        return Ok(Verdict { output, ..Verdict::new(status, &reason) });
    }
    let fixed = key
        .bugs
        .iter()
        .filter(|bug| is_sound && bug.targets.iter().all(|id| expected.is_met(run, id)));
    let passes = run.tests.values().filter(|result| result.outcome == Outcome::Passed).count();
    let has_failure =
        !run.broken.is_empty() || run.tests.values().any(|result| result.outcome.is_failure());
    Ok(Verdict {
        bugs_fixed: fixed.count() as u32,
        failure: (run.tests.is_empty() && !run.broken.is_empty()).then_some(Failure::DoesNotBuild),
        upstream_pass: Some(run.is_complete && !has_failure && passes >= key.listed),
        regressions,
        output,
        ..Verdict::new(status, &reason)
    })
}

/// Whether the gold now fails every test that failed in a starved run. It runs in sandboxes of its
/// own after the submission's have ended, so a submission cannot make it fail.
fn load_explains(
    prepared: &Prepared,
    expected: &Expected,
    run: &PytestReport,
    tests: &[String],
) -> Result<bool> {
    if !is_doubtful(run) || !run.is_complete {
        return Ok(false);
    }
    let gold =
        Suite::new(prepared, &expected.sides, &crate::grading::fixed(prepared)?, Settings::Gold)?;
    let controls = gold.run_others(tests)?;
    Ok(tests
        .iter()
        .all(|id| passed(run, id) || controls.iter().any(|control| !passed(control, id))))
}

/// Adds one run's part of the grader's account.
fn describe(
    output: &mut String,
    title: &str,
    run: &PytestReport,
    tests: &[String],
    limits: &Limits,
) -> fmt::Result {
    let passes = tests.iter().filter(|id| passed(run, id)).count();
    let busy = if run.starved { ", on a busy machine" } else { "" };
    writeln!(
        output,
        "== {title}: {passes} of {} passed; pytest {}{busy}",
        tests.len(),
        run.end.describe(limits)
    )?;
    for (file, text) in &run.broken {
        writeln!(output, "--- cannot be collected: {file}\n{text}")?;
    }
    for (id, result) in run.tests.iter().filter(|(_, result)| result.outcome != Outcome::Passed) {
        writeln!(output, "--- {}: {id}\n{}", result.outcome.name(), result.output)?;
    }
    if !run.is_complete || run.tests.is_empty() && run.broken.is_empty() {
        writeln!(output, "{}", run.loose)?;
    }
    Ok(())
}
