//! `config`: what to put in an MCP client's settings so that it starts fixbay.

use std::path::{self, Path};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::CommandFactory;
use serde_json::{Value, json};

use crate::agents::clients::{Client, Connection};
use crate::cli::{Cli, Config, Single};
use crate::episode::{Description, Episode};
use crate::results::Attempt;
use crate::terminal::{note, print};

pub fn run(options: Config) -> Result<bool> {
    let (client, mut new) = (options.client, options.episode.new);
    let mut argv = vec![absolute(&std::env::current_exe()?)?, "serve".into()];
    if let Some(folder) = &options.episode.episode {
        Description::read(folder)?;
        argv.extend(["--episode".into(), absolute(folder)?]);
    } else {
        let prepared = super::choose_task(&mut new)?;
        if options.one_episode {
            let episode = Episode::start(
                Arc::new(prepared),
                &new.out.out,
                &new.rules,
                Attempt::by("mcp", true),
            )?;
            argv.extend(["--episode".into(), absolute(episode.folder.path())?]);
        } else {
            argv.extend(arguments(&new, prepared.task.id)?);
        }
    }
    argv.push(format!("--call-timeout={}", client.patience_seconds() - 5));
    let config = client.config(&Connection::Command(&argv));
    print(match client {
        Client::Codex => toml(&config)?,
        _ => serde_json::to_string_pretty(&config)?,
    })?;
    note(client.advice());
    Ok(true)
}

fn absolute(path: &Path) -> Result<String> {
    let path = path::absolute(path)?;
    Ok(path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?.into())
}

/// Clients pass on neither their folder nor their environment, so all is spelt out.
fn arguments(options: &Single, task: String) -> Result<Vec<String>> {
    let source = options.selection.source.iter().map(|source| match Path::new(source) {
        file if file.exists() => absolute(file),
        _ => Ok(source.clone()),
    });
    let mut words = source.collect::<Result<Vec<_>>>()?;
    words.extend([format!("--task={task}"), format!("--out={}", absolute(&options.out.out)?)]);
    let (stored, grammar) = ([json!(options.settings), json!(options.rules)], Cli::command());
    for option in
        grammar.find_subcommand("serve").into_iter().flat_map(|serve| serve.get_arguments())
    {
        let value = stored.iter().find_map(|all| all.get(option.get_id().as_str()));
        let Some((name, value)) = option.get_long().zip(value) else { continue };
        let text = match value.get("python").unwrap_or(value) {
            Value::Bool(false) if option.get_action().takes_values() => "=false".into(),
            Value::Null | Value::Bool(false) => continue,
            Value::Bool(true) => String::new(),
            Value::String(text) => format!("={text}"),
            other => format!("={other}"),
        };
        if !option.get_default_values().iter().any(|default| text.get(1..) == default.to_str()) {
            words.push(format!("--{name}{text}"));
        }
    }
    Ok(words)
}

fn toml(config: &Value) -> Result<String> {
    Ok(toml_edit::ser::to_string_pretty(config)?.trim_end().into())
}
