//! `prepare`: do ahead of time what episodes would otherwise do on demand.

use anyhow::Result;

use super::batch::Jobs;
use super::verify::Finding;
use crate::cli::Batch;
use crate::grading::Expectations;

pub fn run(mut options: Batch) -> Result<bool> {
    options.machine.settings.resolve()?;
    let (jobs, tasks) = Jobs::plan(&options, options.selection.load(&options.machine.settings)?)?;
    let usable = jobs.map(tasks, |prepared, jobs| {
        let _bar = jobs.watch(&prepared);
        let finding = Finding::new(&prepared, Expectations::ready(&prepared))?;
        jobs.report(&finding, finding.to_string()).map(|()| finding.gradable)
    })?;
    Ok(!usable.contains(&false))
}
