//! When a run is repeated.
//!
//! A test that watches the clock can fail because others held the cores, and only then is a failure
//! tried again. A majority must overturn it, so that a racy wrong fix gains little.

use anyhow::Result;
use fixbay_sandboxes::End;

/// A failure on a starved machine stands once this many runs agree.
const MAJORITY: usize = 3;

/// Whether a busy machine could be why a run failed.
pub fn is_doubtful(starved: bool, end: End) -> bool {
    starved && !end.is_limit() && !end.is_success()
}

/// Every run that a steady answer took. The deciding one is last.
pub fn runs<R>(
    run: impl Fn() -> Result<R>,
    passes: impl Fn(&R) -> bool,
    is_doubtful: impl Fn(&R) -> bool,
) -> Result<Vec<R>> {
    let mut runs = Vec::new();
    loop {
        let report = run()?;
        let passed = passes(&report);
        let is_beyond_doubt = if passed { runs.is_empty() } else { !is_doubtful(&report) };
        runs.push(report);
        if is_beyond_doubt || runs.iter().filter(|run| passes(run) == passed).count() == MAJORITY {
            return Ok(runs);
        }
    }
}
