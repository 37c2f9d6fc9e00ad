//! `run`: an episode for each task, played over MCP by the gold or the empty agent.

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use super::batch::Jobs;
use crate::cli::{Agent, Run};
use crate::episode::Episode;
use crate::grading::{self, Expectations, Verdict};
use crate::prepare::Prepared;
use crate::results::Outcome;
use crate::{BadInput, scripted};

pub fn run(mut options: Run) -> Result<bool> {
    options.batch.machine.settings.resolve()?;
    let (jobs, tasks) =
        Jobs::plan(&options.batch, options.batch.selection.load(&options.batch.machine.settings)?)?;
    let selected = tasks.len();
    let work = tasks
        .into_iter()
        .flat_map(|prepared| std::iter::repeat_n(Arc::new(prepared), options.samples.into()));
    let outcomes = jobs.map(work.collect(), |prepared, jobs| {
        let _bar = jobs.watch(&prepared);
        let outcome = play(prepared, &options)?;
        jobs.report_outcome(&outcome).map(|()| outcome)
    })?;
    jobs.report_score(selected, &outcomes)
}

fn play(prepared: Arc<Prepared>, options: &Run) -> Result<Outcome> {
    let name = if options.agent == Agent::Gold { "gold" } else { "empty" };
    let episode = Episode::start(prepared.clone(), &options.out.out, &options.rules, name, true)?;
    let play = || {
        Expectations::of(&prepared)?;
        prepared.environment()?;
        let mut steps = match options.agent {
            Agent::Gold => scripted::edits(&grading::fixed(&prepared)?, options.rules.setting)?,
            Agent::Empty => Vec::new(),
        };
        steps.push(("submit", json!({})));
        scripted::play(&episode, &steps, &|_, _| Ok(()))
    };
    play().or_else(|error| {
        if error.is::<BadInput>() {
            Err(error)
        } else {
            episode.abandon(Verdict::from_error(&error))
        }
    })
}
