//! When a run is repeated.
//!
//! A first pass stands, and so does any failure without an excuse. An excused failure takes more
//! passes to overturn than failures to confirm, so that a racy wrong fix gains little.

use anyhow::Result;

const PASSES_TO_OVERTURN: usize = 4;
const FAILURES_TO_CONFIRM: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Try {
    Passed,
    Excused,
    Failed,
}

/// Every run that a settled answer took. The deciding one is last.
pub fn until_settled<R>(
    mut run: impl FnMut() -> Result<R>,
    weigh: impl Fn(&R) -> Try,
) -> Result<Vec<R>> {
    let mut runs = Vec::new();
    let mut passes = 0;
    let mut failures = 0;
    loop {
        let latest = run()?;
        let is_settled = match weigh(&latest) {
            Try::Passed => {
                passes += 1;
                failures == 0 || passes == PASSES_TO_OVERTURN
            }
            Try::Excused => {
                failures += 1;
                failures == FAILURES_TO_CONFIRM
            }
            Try::Failed => true,
        };
        runs.push(latest);
        if is_settled {
            return Ok(runs);
        }
    }
}

/// The deciding run alone.
pub fn settled<R>(run: impl FnMut() -> Result<R>, weigh: impl Fn(&R) -> Try) -> Result<R> {
    Ok(until_settled(run, weigh)?.pop().expect("there is always a run"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_series_stops_at_its_deciding_run() {
        for series in ["P", "F", "EEE", "EPPPP", "EPPPF", "EPEPPP", "EPPPEE"] {
            let mut letters = series.chars().chain(std::iter::repeat('P'));
            let weigh = |letter: &char| match letter {
                'P' => Try::Passed,
                'E' => Try::Excused,
                _ => Try::Failed,
            };
            let runs = until_settled(|| Ok(letters.next().unwrap()), weigh).unwrap();
            assert_eq!(String::from_iter(runs), series);
        }
    }
}
