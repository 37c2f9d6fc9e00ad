//! `shell`: the agent's tools and replies, for a person at a terminal or for piped commands.

use std::io::IsTerminal;

use anyhow::Result;
use fixbay_sandboxes::Cancel;
use fixbay_tools::{Arguments, Tool, Toolset};
use rustyline::error::ReadlineError;
use serde_json::Value;

use super::batch::spinner;
use crate::cli::Resumable;
use crate::terminal::{note, print};

const USAGE: &str = "Give arguments in order, or as NAME=VALUE, quoted as in sh; or give one JSON object. \
                     `help` lists the tools and `quit` leaves, keeping the episode.";

pub fn run(options: Resumable) -> Result<bool> {
    let episode = super::start_or_resume(options, "shell", false)?;
    note(format!("episode {}", episode.folder.path().display()));
    if std::io::stdin().is_terminal() {
        print(format!("\n{}\n\n{USAGE}", episode.brief.statement))?;
    }
    let mut editor = rustyline::DefaultEditor::new()?;
    let mut outcome = None;
    loop {
        let line =
            match editor.readline(if std::io::stdin().is_terminal() { "fixbay> " } else { "" }) {
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => break,
                line => line?,
            };
        editor.add_history_entry(&line)?;
        let (name, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        match name {
            "" => {}
            "quit" | "exit" => break,
            "help" => print(format!(
                "{}\n\n{USAGE}",
                episode.tools().0.iter().copied().map(synopsis).collect::<Vec<_>>().join("\n")
            ))?,
            _ => match parse(episode.tools(), name, rest.trim()) {
                Err(problem) => note(problem),
                Ok(arguments) => {
                    let bar = spinner(name);
                    episode.prepared.show_steps_on(&bar);
                    let reply = episode.call(name, arguments, &Cancel::default());
                    drop(bar);
                    print(reply?.text)?;
                    outcome = episode.settle()?;
                }
            },
        }
    }
    Ok(outcome.is_none_or(|outcome| outcome.reward.is_some()))
}

/// Each argument's name and schema, in order.
fn properties(tool: &Tool) -> Arguments {
    (tool.schema)()
        .remove("properties")
        .and_then(|it| serde_json::from_value(it).ok())
        .unwrap_or_default()
}

fn synopsis(tool: &Tool) -> String {
    let required = (tool.schema)().remove("required").unwrap_or_default();
    let is_required =
        |name: &str| required.as_array().is_some_and(|names| names.contains(&name.into()));
    let words = properties(tool).into_iter().map(|(name, _)| {
        if is_required(&name) { format!(" {name}") } else { format!(" [{name}]") }
    });
    format!("{}{}", tool.name, words.collect::<String>())
}

/// Values stay text; the tool converts them as it does a model's.
fn parse(tools: Toolset, name: &str, line: &str) -> Result<Arguments, String> {
    // The episode words the refusal of an unknown tool.
    let Ok(tool) = tools.named(name) else { return Ok(Arguments::new()) };
    if line.starts_with('{') {
        return serde_json::from_str(line).map_err(|error| format!("not a JSON object: {error}"));
    }
    let properties = properties(tool);
    let mut arguments = Arguments::new();
    for word in shlex::split(line).ok_or("a quote is not closed")? {
        let named = word.split_once('=').filter(|(name, _)| properties.contains_key(*name));
        let next = properties
            .iter()
            .find(|(name, schema)| !arguments.contains_key(*name) || schema["type"] == "array");
        let (name, value) = named
            .or(next.map(|(name, _)| (name.as_str(), &*word)))
            .ok_or_else(|| format!("too many arguments for: {}", synopsis(tool)))?;
        if properties[name]["type"] != "array" {
            arguments.insert(name.into(), value.into());
        } else if let Value::Array(items) =
            arguments.entry(name).or_insert(Value::Array(Vec::new()))
        {
            items.push(value.into());
        }
    }
    Ok(arguments)
}
