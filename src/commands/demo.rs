//! `demo`: a whole episode over MCP, printed as it happens.

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use super::show::as_typed;
use crate::agents::scripted;
use crate::cli::Single;
use crate::episode::Episode;
use crate::grading::{self, Expectations};
use crate::results::Attempt;
use crate::terminal::{print, print_heading, print_reply, spinner};

pub fn run(mut options: Single) -> Result<bool> {
    let prepared = Arc::new(super::choose_task(&mut options)?);
    let bar = spinner("preparing");
    prepared.show_steps_on(&bar);
    Expectations::of(&prepared)?;
    drop(bar);

    print(format!("Task {}: {}", prepared.task.id, prepared.task.subject))?;
    let edits = scripted::edits(&grading::fixed(&prepared)?, options.rules.setting)?;
    let episode =
        Episode::start(prepared, &options.out.out, &options.rules, Attempt::by("gold", true))?;
    let tools = episode.tools().0.iter().map(|tool| tool.name);
    let checks = tools
        .filter(|tool| tool.ends_with("_test_visible") || *tool == "submit")
        .map(|tool| (tool, json!({})));
    let steps = [scripted::searches(&edits), edits, checks.collect()].concat();
    let outcome = scripted::play(&episode, &steps, &|(tool, arguments), reply| {
        print_heading(&format!(
            "\n> {}",
            as_typed(tool, &serde_json::from_value(arguments.clone())?)
        ))?;
        Ok(print_reply(reply, false)?)
    })?;
    print(format!(
        "\nLog, patch and grader's output: {}",
        options.out.out.join(&outcome.episode).display()
    ))?;
    Ok(outcome.reward.is_some())
}
