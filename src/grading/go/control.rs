//! The control for a failure on a busy machine: whether the gold fails the same tests right now.
//!
//! It runs in sandboxes of its own after the submission's have ended, so a submission cannot make
//! it fail.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use fixbay_sandboxes::RepoPath;
use parking_lot::Mutex;

use fixbay_sandboxes::go::TestReport;

use super::Key;
use super::run::Run;
use super::suite::{Bench, Suite};
use crate::grading::majority;
use crate::prepare::Prepared;

const TRIES: usize = 5;

/// The gold's tests by package, built once for all of a task's submissions in this process.
#[derive(Default)]
pub struct Controls(Mutex<BTreeMap<RepoPath, Arc<Suite>>>);

impl Controls {
    fn suite(&self, prepared: &Prepared, package: &RepoPath) -> Result<Arc<Suite>> {
        let (key, mut known) = (Key::of(prepared)?, self.0.lock());
        if let Some(suite) = known
            .get(package)
            .filter(|suite| suite.built.exist() && suite.binary(package).is_some())
        {
            return Ok(suite.clone());
        }
        let bench = Bench::new(prepared, key.with_tests(key.fixed(&prepared.tree()?)))?;
        let suite = Arc::new(Suite::build(bench, key, &[package.clone()].into())?);
        known.insert(package.clone(), suite.clone());
        Ok(suite)
    }
}

/// Whether the load on this machine is enough to explain every failure in a run.
pub fn load_explains(prepared: &Prepared, run: &Run) -> Result<bool> {
    let &Run { folder, expected, ref report } = run;
    let failed: Vec<&String> = run.failed_tests().collect();
    if !majority::is_doubtful(report.starved, report.end) {
        return Ok(false);
    }
    if failed.is_empty() && expected.unmet(report).next().is_some() {
        return Ok(false);
    }
    let suite = Key::of(prepared)?.controls.suite(prepared, folder)?;
    let Some(binary) = suite.binary(folder) else { return Ok(false) };
    if failed.is_empty() {
        // What failed lies outside the tests, as a leak check does.
        for _ in 0..TRIES {
            let gold = suite.run_once(binary, expected.skip_pattern())?;
            if gold.end == report.end && gold.failed_tests().next().is_none() {
                return Ok(true);
            }
        }
        return Ok(false);
    }
    let each_fails_in = |run: &dyn Fn() -> Result<TestReport>| -> Result<bool> {
        let mut unexplained = failed.clone();
        for _ in 0..TRIES {
            let gold = run()?;
            unexplained.retain(|name| !gold.tests.get(*name).is_some_and(|record| record.failed()));
            if unexplained.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    };
    // Running only those tests is quick, but one may fail for want of the tests before it.
    Ok(each_fails_in(&|| suite.run_only(binary, &failed))?
        && each_fails_in(&|| suite.run_once(binary, expected.skip_pattern()))?)
}
