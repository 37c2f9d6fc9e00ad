//! `run`: episodes over a task file, played by one agent, in a folder that can be resumed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use fixbay_tools::reply::{count, list};
use indicatif::ProgressBar;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::batch::Jobs;
use crate::agents::Agent;
use crate::cli::{DEFAULT_OUT, Run};
use crate::episode::Episode;
use crate::grading::{Expectations, Status, Verdict};
use crate::prepare::Prepared;
use crate::protocols::{self, Protocol};
use crate::results::{Attempt, AttemptFolder, Outcome};
use crate::runs::{Plan, RunFolder, TaskFile, episode_name};
use crate::settings::{EnvChoice, Setting};
use crate::terminal::note;
use crate::{BadInput, cache};

pub fn run(mut options: Run) -> Result<bool> {
    let machine = &mut options.batch.machine.settings;
    // A run goes on under the rule that it began with.
    if let Some(out) = &options.out
        && let Some(plan) = Plan::read(out)?
    {
        machine.strict = machine.strict.or(plan.settings["strict"].as_bool());
    }
    machine.resolve()?;
    if options.agent.is_loop() && options.rules.setting == Setting::Bash {
        // CodeWalk counts turns, which the loop can do itself.
        options.rules.max_calls.get_or_insert(0);
    }
    let agent = Agent::new(&options.agent, options.rules.setting)?;
    let protocol = Protocol::new(options.rules.setting, &options.protocol)?;
    let (mut tasks, all_ids) =
        options.batch.selection.load_with_ids(&options.batch.machine.settings)?;
    tasks.retain(|task| options.shard.is_none_or(|shard| shard.holds(&task.id)));
    if protocol.is_some() {
        agent.author()?;
        tasks.iter().try_for_each(|task| protocols::check(task, options.rules.setting))?;
    }
    let (settings, samples) = (identity(&options, protocol.as_ref()), usize::from(options.samples));
    let out = options.out.clone().unwrap_or_else(|| default_folder(&options, &settings));
    let folder = RunFolder::open(
        out,
        options.agent.name(),
        settings,
        TaskFile::with(all_ids),
        &tasks,
        samples,
    )?;

    let (ids, finished): (Vec<String>, _) =
        (tasks.iter().map(|task| task.id.clone()).collect(), folder.finished()?);
    let is_open = |task: &str, sample: usize| !finished.contains(&(task.into(), sample));
    tasks.retain(|task| (0..samples).any(|sample| is_open(&task.id, sample)));
    let (jobs, tasks) = Jobs::plan(&options.batch, tasks)?;
    let work = tasks
        .into_iter()
        .map(Arc::new)
        .flat_map(|prepared| (0..samples).map(move |sample| (prepared.clone(), sample)));
    let work: Vec<_> =
        work.filter(|(prepared, sample)| is_open(&prepared.task.id, *sample)).collect();
    let planned = ids.len() * samples;
    note(format!(
        "run {}: {} planned, {} to play",
        folder.0.display(),
        count(planned, "episode"),
        work.len()
    ));

    let tally = Mutex::new(BTreeMap::<Status, usize>::new());
    jobs.map(work, |(prepared, sample), jobs| {
        let outcome = play(
            &options,
            &folder,
            (&agent, protocol.as_ref()),
            &prepared,
            sample,
            &jobs.watch(&prepared),
        )?;
        let mut tally = tally.lock();
        *tally.entry(outcome.status).or_default() += 1;
        jobs.show_tally(list(
            tally.iter().map(|(status, number)| format!("{number} {}", status.name())),
            5,
        ));
        jobs.report_outcome(&outcome)
    })?;
    let mut outcomes = folder.outcomes()?;
    folder.export_predictions(&outcomes)?;
    let chosen: std::collections::HashSet<&String> = ids.iter().collect();
    outcomes.retain(|it| chosen.contains(&it.attempt.task) && it.attempt.sample < Some(samples));
    jobs.report_score(ids.len(), &outcomes)
}

/// The options that could change a result. Paths, the back end and the number of jobs could not.
fn identity(options: &Run, protocol: Option<&Protocol>) -> Value {
    let (settings, rules) = (&options.batch.machine.settings, &options.rules);
    let env = settings.env.as_ref().map(|choice| match choice {
        EnvChoice::Image => "image",
        EnvChoice::Build => "build",
        EnvChoice::Python(_) => "PYTHON",
    });
    let mut identity = options.agent.identity(rules.setting);
    let more = [
        ("setting", json!(rules.setting)),
        ("max-calls", json!(rules.max_calls())),
        ("max-seconds", json!(rules.max_seconds())),
        ("strict", json!(settings.strict)),
        ("env", json!(env)),
        ("timeout", json!(settings.timeout)),
        ("memory", json!(settings.memory)),
        ("disk", json!(settings.disk)),
        ("processes", json!(settings.processes)),
    ];
    more.into_iter().for_each(|(name, value)| identity[name] = value);
    if let Some(Value::Object(own)) = protocol.map(Protocol::identity) {
        own.into_iter().for_each(|(name, value)| identity[name] = value);
    }
    identity
}

/// The same for the same command, and different for one that would be refused there.
fn default_folder(options: &Run, settings: &Value) -> PathBuf {
    let name: String = options
        .agent
        .name()
        .chars()
        .take(60)
        .map(|it| if it.is_ascii_alphanumeric() { it } else { '-' })
        .collect();
    let shard =
        options.shard.map(|shard| format!("-{}of{}", shard.index, shard.count)).unwrap_or_default();
    PathBuf::from(DEFAULT_OUT).join(format!(
        "{name}-{}{shard}",
        &cache::key((settings, &options.batch.selection.source))[..6]
    ))
}

fn play(
    options: &Run,
    run: &RunFolder,
    (agent, protocol): (&Agent, Option<&Protocol>),
    prepared: &Arc<Prepared>,
    sample: usize,
    bar: &ProgressBar,
) -> Result<Outcome> {
    let name = episode_name(&prepared.task.id, sample);
    let _claim = run.claim(&name)?;
    let folder = AttemptFolder::named(&run.0, &name)?;
    let had_error = match folder.outcome()? {
        Some(outcome) if outcome.reward.is_some() => return Ok(outcome),
        Some(_) => folder.forget().map(|()| true)?,
        None => false,
    };
    let start = || {
        let model = options.agent.facts(options.rules.setting, sample);
        let attempt = Attempt {
            sample: Some(sample),
            model,
            ..Attempt::by(&options.agent.name(), agent.is_sealed())
        };
        Episode::start_in(
            prepared.clone(),
            AttemptFolder::named(&run.0, &name)?,
            &options.rules,
            attempt,
        )
        .map(Arc::new)
    };
    // Its description is written anew, since this run may keep its cache and clones elsewhere.
    let mut episode = start()?;
    let mut see_through = || {
        // No model is paid to work on a task that cannot judge it.
        if let Some(refusal) = Expectations::ready(prepared)?.refusal() {
            return episode.abandon(refusal);
        }
        let progress = episode.progress()?;
        let is_open = progress.ending.is_none();
        // Grading an unfair try again would only give the same error.
        let starts_afresh = match is_open {
            true => !agent.can_resume() && !episode.records()?.is_empty(),
            false => progress.is_handicapped && had_error,
        };
        if starts_afresh {
            run.set_aside(&name)?;
            episode = start()?;
        }
        let _attending = episode.folder.attend()?;
        if is_open || starts_afresh {
            match protocol {
                Some(protocol) => protocol.play(&episode, agent.author()?)?,
                None => agent.play(&episode, &|step| bar.set_message(step))?,
            }
        }
        match episode.settle()? {
            Some(outcome) => Ok(outcome),
            None => bail!("the agent left the episode open"),
        }
    };
    see_through().or_else(|error| {
        if error.is::<BadInput>() {
            Err(error)
        } else {
            episode.abandon(Verdict::from_error(&error))
        }
    })
}
