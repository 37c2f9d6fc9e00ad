//! `route`: for each task, the choice between two runs' fixes that a gate's tests make.

use anyhow::Result;

use super::batch::Jobs;
use crate::cli::Route;
use crate::protocols::router::{Router, Tally};
use crate::protocols::{self, Attempts};
use crate::settings::Setting;

pub fn run(mut options: Route) -> Result<bool> {
    options.batch.machine.settings.resolve()?;
    let tasks = options.batch.selection.load(&options.batch.machine.settings)?;
    tasks.iter().try_for_each(|task| protocols::check(task, Setting::SelfTest))?;
    let router = Router {
        preferred: Attempts::fixes(&options.preferred)?,
        alternate: Attempts::fixes(&options.alternate)?,
        gate: Attempts::kept_tests(&options.gate)?,
    };
    let (jobs, tasks) = Jobs::plan(&options.batch, tasks)?;
    let choices = jobs.map(tasks, |prepared, jobs| {
        let _bar = jobs.watch(&prepared);
        let choice = router.choose(&prepared)?;
        jobs.report(&choice, choice.to_string()).map(|()| choice)
    })?;
    let tally = Tally::of(&choices);
    jobs.report(&serde_json::json!({ "score": tally }), tally.to_string()).map(|()| true)
}
