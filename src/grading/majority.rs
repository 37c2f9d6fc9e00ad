//! When a run is repeated.
//!
//! A test that watches the clock can fail because others held the cores, and an old test can be
//! flaky too rarely for `verify` to see. Only such failures are tried again. A majority must overturn
//! them, so that a racy wrong fix gains little.

use anyhow::Result;
use fixbay_sandboxes::End;

/// A doubtful failure stands once this many runs agree.
const MAJORITY: usize = 3;

/// Whether a run failed in a way that `has_excuse` could explain. Nothing excuses a limit.
pub fn is_doubtful(has_excuse: bool, end: End) -> bool {
    has_excuse && !end.is_limit() && !end.is_success()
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
