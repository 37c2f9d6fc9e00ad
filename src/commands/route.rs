//! `route`: for each task, the choice between two runs' fixes that a gate's tests make.

use anyhow::Result;
use fixbay_tools::reply::count;

use super::batch::Jobs;
use crate::cli::Route;
use crate::protocols::router::{Router, Tally};
use crate::protocols::{self, Attempts};
use crate::settings::Setting;
use crate::terminal::note;

pub fn run(mut options: Route) -> Result<bool> {
    options.batch.machine.settings.resolve()?;
    let mut tasks = options.batch.selection.load(&options.batch.machine.settings)?;
    let router = Router {
        preferred: Attempts::fixes(&options.preferred)?,
        alternate: Attempts::fixes(&options.alternate)?,
        gate: Attempts::kept_tests(&options.gate)?,
    };
    let chosen = tasks.len();
    tasks.retain(|task| {
        [&router.preferred, &router.alternate, &router.gate]
            .iter()
            .all(|run| run.has_judged(&task.id))
    });
    tasks.iter().try_for_each(|task| protocols::check(task, Setting::SelfTest))?;
    let left_out = chosen - tasks.len();
    if left_out > 0 {
        note(format!(
            "Left out, since one of the three runs has not judged them: {}.",
            count(left_out, "task")
        ));
    }
    let (jobs, tasks) = Jobs::plan(&options.batch, tasks)?;
    let choices = jobs.map(tasks, |prepared, jobs| {
        let _bar = jobs.watch(&prepared);
        let choice = router.choose(&prepared)?;
        jobs.report(&choice, choice.to_string()).map(|()| choice)
    })?;
    let tally = Tally::of(&choices);
    jobs.report(&serde_json::json!({ "score": tally }), tally.to_string()).map(|()| left_out == 0)
}
