//! A Go task's bugs: the gates for one with several, and how many a submission fixes.

use std::collections::BTreeMap;

use anyhow::Result;
use fixbay_sandboxes::RepoPath;
use fixbay_tools::reply::list;

use super::suite::Suite;
use super::{Expected, Key};
use crate::grading::judge::Decided;
use crate::grading::{Gates, Validity};

/// One bug's tests, by package.
pub type Targets = BTreeMap<RepoPath, Vec<String>>;

fn each_test(bug: &Targets) -> impl Iterator<Item = (&RepoPath, &String)> {
    bug.iter().flat_map(|(package, tests)| tests.iter().map(move |test| (package, test)))
}

/// Apart from the others, one of which may crash the process.
fn pass_alone(expected: &Expected, suite: &Suite, bug: &Targets) -> Result<bool> {
    for (folder, tests) in bug {
        let Some(package) = expected.package(folder) else { return Ok(false) };
        if !suite.pass_alone(package, tests)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// `base` has the tests without any fix. The gold has already passed in one run.
pub fn gates(key: &Key, learnt: &Expected, base: &Suite, runs: usize) -> Result<(Gates, Validity)> {
    let mut gates = Gates { g1: true, g2: true, union: true };
    let mut faults = Vec::new();
    for (number, bug) in (1..).zip(&key.bugs) {
        let unmet = each_test(bug).filter(|(package, test)| !learnt.expects(package, test));
        let unmet = list(unmet.map(|(_, test)| test), 3);
        if !unmet.is_empty() {
            gates.g2 = false;
            gates.union = false;
            faults.push(format!(
                "gate G2 fails for bug {number}: with the gold, tests do not pass: {unmet}"
            ));
        }
        for _ in 0..runs {
            if pass_alone(learnt, base, bug)? {
                gates.g1 = false;
                faults.push(format!("gate G1 fails for bug {number}: its tests pass at the base"));
                break;
            }
        }
    }
    Ok((gates, faults.first().map_or(Validity::Valid, Validity::invalid)))
}

/// For a submission that is not solved. `decided` is in the order of the expected packages.
pub fn count_fixed(
    key: &Key,
    expected: &Expected,
    suite: &Suite,
    decided: &[Decided],
) -> Result<u32> {
    if decided.len() < expected.packages.len() || !decided.iter().all(|it| it.group.trusts(&it.run))
    {
        return Ok(0);
    }
    if key.bugs.is_empty() {
        let misses_a_target =
            |it: &Decided| it.group.unmet(&it.run).any(|name| it.group.tests[name].is_target);
        let has_target = decided.iter().any(|it| it.group.has_target());
        return Ok((has_target && !decided.iter().any(misses_a_target)).into());
    }
    let mut fixed = 0;
    for bug in &key.bugs {
        let mut is_met = true;
        let mut was_only_cut_off = true;
        for (package, Decided { group, run, .. }) in expected.packages.iter().zip(decided) {
            let own = bug.get(&package.folder).into_iter().flatten();
            for name in own.filter(|name| !group.is_met(run, name)) {
                is_met = false;
                was_only_cut_off &=
                    !run.is_complete && !run.end.is_limit() && !run.results.contains_key(name);
            }
        }
        fixed += u32::from(is_met || was_only_cut_off && pass_alone(expected, suite, bug)?);
    }
    Ok(fixed)
}
