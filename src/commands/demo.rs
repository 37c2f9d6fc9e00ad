//! `demo`: a whole episode over MCP, printed as it happens.

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use super::batch::spinner;
use crate::agents::scripted::{self, Step};
use crate::cli::Single;
use crate::episode::Episode;
use crate::grading::{self, Expectations};
use crate::results::Attempt;
use crate::terminal::print;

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
    let outcome = scripted::play(&episode, &steps, &|step, reply| {
        Ok(print(format!("\n> {}\n{reply}", describe(step)))?)
    })?;
    print(format!(
        "\nLog, patch and grader's output: {}",
        options.out.out.join(&outcome.episode).display()
    ))?;
    Ok(outcome.reward.is_some())
}

/// A call as one would type it in `shell`, with long values cut.
fn describe((tool, arguments): &Step) -> String {
    let arguments =
        arguments.as_object().into_iter().flatten().map(|(name, value)| match value.as_str() {
            Some(text) if text.contains('\n') => {
                format!(" {name}=({} lines)", text.lines().count())
            }
            Some(text) => format!(" {name}={text}"),
            None => format!(" {name}={value}"),
        });
    format!("{tool}{}", arguments.collect::<String>())
}
