//! `grade`: patches made elsewhere, judged by the same grader as episodes.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use fixbay_tools::reply::did_you_mean;

use super::batch::Jobs;
use crate::cli::Grade;
use crate::grading::{self, Expectations, Failure, Validity, Verdict};
use crate::predictions::{self, Prediction};
use crate::prepare::Prepared;
use crate::results::{Attempt, AttemptFolder, Effort, Outcome};
use crate::{BadInput, patch};

pub fn run(mut options: Grade) -> Result<bool> {
    options.batch.machine.settings.resolve()?;
    let (mut tasks, ids) =
        options.batch.selection.load_with_ids(&options.batch.machine.settings)?;
    let mut by_task: HashMap<String, Vec<Prediction>> = HashMap::new();
    for prediction in predictions::read(&options.predictions)? {
        if !by_task.contains_key(&prediction.task) && !ids.contains(&prediction.task) {
            let hint = did_you_mean(&prediction.task, ids.iter().map(String::as_str));
            bail!(BadInput(format!(
                "{}: no task has the id `{}`{hint}",
                prediction.origin, prediction.task
            )));
        }
        by_task.entry(prediction.task.clone()).or_default().push(prediction);
    }
    let selected = tasks.len();
    tasks.retain(|task| by_task.contains_key(&task.id));

    let (jobs, tasks) = Jobs::plan(&options.batch, tasks)?;
    let work = tasks.into_iter().map(Arc::new).flat_map(|prepared| {
        let predictions = by_task.remove(&prepared.task.id).unwrap_or_default();
        predictions
            .into_iter()
            .enumerate()
            .map(move |(sample, prediction)| (prepared.clone(), sample, prediction))
    });
    let outcomes = jobs.map(work.collect(), |(prepared, sample, prediction), jobs| {
        let _bar = jobs.watch(&prepared);
        let outcome = grade(&prepared, sample, prediction, &options.out.out)?;
        jobs.report_outcome(&outcome).map(|()| outcome)
    })?;
    jobs.report_score(selected, &outcomes)
}

fn grade(
    prepared: &Prepared,
    sample: usize,
    prediction: Prediction,
    out: &Path,
) -> Result<Outcome> {
    let started = Instant::now();
    let judge = || -> Result<(Verdict, Vec<u8>)> {
        let base = prepared.tree()?;
        Ok(match patch::apply(&base, &prediction.patch, prepared.cache.scratch()?.path())? {
            Ok(tree) => (grading::grade(prepared, &tree), patch::render(&tree)?),
            // A task that cannot be judged gives no reward, however bad the patch.
            Err(_) if Expectations::of(prepared)?.validity != Validity::Valid => {
                (grading::grade(prepared, &base), prediction.patch.clone().into())
            }
            Err(cause) => (
                Verdict {
                    gold_lines: Some(Expectations::of(prepared)?.gold_lines),
                    ..Verdict::failed(
                        Failure::DoesNotApply,
                        &format!("the patch does not apply: {cause}"),
                    )
                },
                prediction.patch.clone().into(),
            ),
        })
    };
    let (verdict, patch) = match judge() {
        Err(error) if !error.is::<BadInput>() => {
            (Verdict::from_error(&error), prediction.patch.into())
        }
        judged => judged?,
    };
    let agent = prediction.agent.unwrap_or_else(|| "predictions".into());
    let attempt =
        Attempt { task: prediction.task, sample: Some(sample), ..Attempt::by(&agent, false) };
    let folder = AttemptFolder::create(out)?;
    folder.list(folder.describe(
        prepared,
        attempt,
        verdict,
        &patch,
        Effort::of_prediction(started),
    )?)
}
