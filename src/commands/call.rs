//! `start` and `call`: an episode driven by one process a call.

use std::sync::Arc;

use anyhow::Result;
use fixbay_sandboxes::Cancel;

use crate::BadInput;
use crate::cli::{Call, Single};
use crate::episode::Episode;
use crate::results::Attempt;
use crate::terminal::{print, print_reply, spinner};

pub fn start(mut options: Single) -> Result<bool> {
    let prepared = super::choose_task(&mut options)?;
    let bar = spinner("preparing");
    prepared.show_steps_on(&bar);
    prepared.environment()?;
    drop(bar);
    let episode = Episode::start(
        Arc::new(prepared),
        &options.out.out,
        &options.rules,
        Attempt::by("call", false),
    )?;
    print(episode.folder.path().to_string_lossy())?;
    Ok(true)
}

pub fn run(options: Call) -> Result<bool> {
    let text = if options.arguments == "-" {
        std::io::read_to_string(std::io::stdin())?
    } else {
        options.arguments
    };
    let arguments = serde_json::from_str(&text)
        .map_err(|error| BadInput(format!("the arguments must be a JSON object: {error}")))?;
    let episode = Episode::take_over(&options.episode, false)?;
    let reply = episode.call(&options.tool, arguments, &Cancel::default())?;
    print_reply(&reply.text, reply.is_error)?;
    let outcome = episode.settle()?;
    Ok(!reply.is_error && outcome.is_none_or(|outcome| outcome.reward.is_some()))
}
