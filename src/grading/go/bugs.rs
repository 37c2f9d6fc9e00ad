//! A Go task with several bugs and visible tests: its gates, and how many of its bugs are fixed.

use std::collections::BTreeMap;

use anyhow::Result;
use fixbay_sandboxes::RepoPath;
use fixbay_tools::reply::list;

use super::run::Run;
use super::suite::Suite;
use super::{Expected, Key};
use crate::grading::{Gates, Validity};

/// One bug's tests, by package.
pub type Targets = BTreeMap<RepoPath, Vec<String>>;

/// Apart from the others, one of which may crash the process.
fn pass_alone(suite: &Suite, bug: &Targets) -> Result<bool> {
    for (package, tests) in bug {
        let Some(binary) = suite.binary(package) else { return Ok(false) };
        let report = suite.run_only(binary, &Vec::from_iter(tests))?;
        if !report.end.is_success()
            || !tests.iter().all(|name| report.tests.get(name).is_some_and(|it| it.passed()))
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `base` has the tests without any fix. The gold has already passed in one run.
pub fn gates(key: &Key, learnt: &Expected, base: &Suite, runs: usize) -> Result<(Gates, Validity)> {
    let (mut gates, mut faults) = (Gates { g1: true, g2: true, union: true }, Vec::new());
    for (number, bug) in (1..).zip(&key.bugs) {
        let tests =
            bug.iter().flat_map(|(package, tests)| tests.iter().map(move |test| (package, test)));
        let unmet = tests.filter(|(package, test)| {
            !learnt.packages.get(*package).is_some_and(|it| it.tests.contains_key(*test))
        });
        let unmet = list(unmet.map(|(_, test)| test), 3);
        if !unmet.is_empty() {
            (gates.g2, gates.union) = (false, false);
            faults.push(format!(
                "gate G2 fails for bug {number}: with the gold, tests do not pass: {unmet}"
            ));
        }
        for _ in 0..runs {
            if pass_alone(base, bug)? {
                gates.g1 = false;
                faults.push(format!("gate G1 fails for bug {number}: its tests pass at the base"));
                break;
            }
        }
    }
    Ok((gates, faults.first().map_or(Validity::Valid, Validity::invalid)))
}

pub fn count_fixed(key: &Key, suite: &Suite, runs: &[Run]) -> Result<u32> {
    let mut fixed = 0;
    for bug in key
        .bugs
        .iter()
        .filter(|_| runs.iter().all(|run| run.expected.rewritten(&run.report).next().is_none()))
    {
        let unmet: Vec<_> = runs
            .iter()
            .flat_map(|run| run.expected.unmet(&run.report).map(move |(name, _)| (run, name)))
            .filter(|(run, name)| bug.get(run.folder).is_some_and(|tests| tests.contains(name)))
            .collect();
        let were_cut_off = unmet.iter().all(|(run, name)| {
            run.report.crash.is_some()
                && !run.report.end.is_limit()
                && !run.report.tests.get(*name).is_some_and(|it| it.failed())
        });
        fixed += u32::from(unmet.is_empty() || were_cut_off && pass_alone(suite, bug)?);
    }
    Ok(fixed)
}
