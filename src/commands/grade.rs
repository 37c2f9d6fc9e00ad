//! `grade`: patches and answers made elsewhere, judged by the same grader as episodes.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use fixbay_tools::reply::did_you_mean;
use serde_json::json;

use super::batch::Jobs;
use crate::cli::Grade;
use crate::episode::Episode;
use crate::grading::{self, Expectations, Failure, Verdict};
use crate::patch::Applied;
use crate::predictions::{self, Answer, Prediction};
use crate::prepare::Prepared;
use crate::protocols::{self, Saved};
use crate::results::{Attempt, AttemptFolder, Effort, Outcome, PredictionFile};
use crate::settings::{Rules, Setting};
use crate::{BadInput, cache, patch};

pub fn run(mut options: Grade) -> Result<bool> {
    options.batch.machine.settings.resolve()?;
    let (mut tasks, ids) =
        options.batch.selection.load_with_ids(&options.batch.machine.settings)?;
    let mut by_task: HashMap<String, Vec<Prediction>> = HashMap::new();
    let predictions = predictions::read(&options.predictions, options.setting)?;
    let (file, selected) = (describe(&options, &predictions, tasks.len()), tasks.len());
    for prediction in predictions {
        if let Answer::Saved(saved) = &prediction.answer {
            if !saved.setting.is_protocol() {
                bail!(BadInput(format!(
                    "{}: an `output` cannot be graded with --setting {}",
                    prediction.origin,
                    saved.setting.name()
                )));
            }
            tasks
                .iter()
                .filter(|task| task.id == prediction.task)
                .try_for_each(|task| protocols::check(task, saved.setting))?;
        }
        if !by_task.contains_key(&prediction.task) && !ids.contains(&prediction.task) {
            let hint = did_you_mean(&prediction.task, ids.iter().map(String::as_str));
            bail!(BadInput(format!(
                "{}: no task has the id `{}`{hint}",
                prediction.origin, prediction.task
            )));
        }
        by_task.entry(prediction.task.clone()).or_default().push(prediction);
    }
    tasks.retain(|task| by_task.contains_key(&task.id));

    let (jobs, tasks) = Jobs::plan(&options.batch, tasks)?;
    let jobs = if options.batch.jobs.is_none() { jobs.filling_idle_cores() } else { jobs };
    let work = tasks.into_iter().map(Arc::new).flat_map(|prepared| {
        let predictions = by_task.remove(&prepared.task.id).unwrap_or_default();
        predictions
            .into_iter()
            .enumerate()
            .map(move |(sample, prediction)| (prepared.clone(), sample, prediction))
    });
    let graded = jobs.map(work.collect(), |(prepared, sample, prediction), jobs| {
        let _bar = jobs.watch(&prepared);
        let agent = prediction.agent.unwrap_or_else(|| "predictions".into());
        let attempt = Attempt {
            task: prediction.task,
            sample: Some(sample),
            predictions: Some(file.clone()),
            ..Attempt::by(&agent, false)
        };
        let (disagreement, outcome) = match prediction.answer {
            Answer::Patch(patch) => {
                (None, grade_patch(&prepared, attempt, patch, &options.out.out)?)
            }
            Answer::Saved(saved) => {
                let outcome = grade_saved(prepared, attempt, &saved, &options)?;
                (saved.disagreement(&outcome), outcome)
            }
        };
        jobs.report_outcome(&outcome).map(|()| (disagreement, outcome))
    })?;
    for ([stored, here], Outcome { attempt, episode, .. }) in
        graded.iter().filter_map(|(it, outcome)| Some((it.as_ref()?, outcome)))
    {
        let value = json!({ "disagreement": { "task": attempt.task, "stored": stored, "here": here, "episode": episode } });
        jobs.report(
            &value,
            format!(
                "Differs from the file: {} is stored as `{stored}`, and is `{here}` here.",
                attempt.task
            ),
        )?;
    }
    jobs.report_score(selected, &graded.into_iter().map(|(_, outcome)| outcome).collect::<Vec<_>>())
}

fn describe(options: &Grade, predictions: &[Prediction], tasks: usize) -> PredictionFile {
    let holds_files = |it: &Prediction| matches!(&it.answer, Answer::Saved(saved) if saved.setting == Setting::FileLevel);
    let extractor = json!(options.extractor)
        .as_str()
        .filter(|_| predictions.iter().any(holds_files))
        .map(String::from);
    let rows = Vec::from_iter(predictions.iter().map(|it| &it.id));
    PredictionFile {
        name: options.predictions.file_name().unwrap_or_default().to_string_lossy().into(),
        id: cache::key((rows, &extractor, &options.batch.machine.settings)),
        tasks,
        extractor,
    }
}

fn grade_saved(
    prepared: Arc<Prepared>,
    attempt: Attempt,
    saved: &Saved,
    options: &Grade,
) -> Result<Outcome> {
    let episode = Episode::start(prepared, &options.out.out, &Rules::of(saved.setting), attempt)?;
    let played = protocols::replay_saved(&episode, saved, options.extractor);
    match played.and_then(|()| episode.settle()?.context("the episode did not end")) {
        Err(error) if !error.is::<BadInput>() => episode.abandon(Verdict::from_error(&error)),
        graded => graded,
    }
}

/// The verdict on a patch, and the patch to store with it.
fn judge_patch(prepared: &Prepared, sent: &str) -> Result<(Verdict, Vec<u8>)> {
    let expectations = Expectations::of(prepared)?;
    // A task that cannot be judged gives no reward, however bad the patch.
    if let Some(refusal) = expectations.refusal() {
        return Ok((refusal, sent.into()));
    }
    let gold_lines = Some(expectations.gold_lines);
    let gradable_paths = || grading::gradable_paths(prepared, sent);
    let sandbox = prepared.settings.sandbox();
    let apply = || {
        patch::apply_prediction(&prepared.tree()?, sent, gradable_paths, &sandbox, &prepared.cache)
    };
    match prepared.despite_damage(apply, |applied| !matches!(applied, Ok(Ok(_))))? {
        Ok(Applied { tree, passed_over }) => {
            let mut verdict = grading::grade(prepared, &tree);
            verdict.dropped.extend(passed_over);
            verdict.dropped.sort();
            verdict.dropped.dedup();
            Ok((verdict, patch::render(&tree)?))
        }
        Err(cause) => {
            let reason = format!("the patch does not apply: {cause}");
            Ok((
                Verdict { gold_lines, ..Verdict::failed(Failure::DoesNotApply, &reason) },
                sent.into(),
            ))
        }
    }
}

fn grade_patch(prepared: &Prepared, attempt: Attempt, sent: String, out: &Path) -> Result<Outcome> {
    let started = Instant::now();
    let (verdict, patch) = match judge_patch(prepared, &sent) {
        Err(error) if !error.is::<BadInput>() => (Verdict::from_error(&error), sent.into()),
        judged => judged?,
    };
    let folder = AttemptFolder::create(out)?;
    folder.list(folder.describe(
        prepared,
        attempt,
        verdict,
        &patch,
        Effort::of_prediction(started),
    )?)
}
