//! The agents that `run` can evaluate. Each plays one episode through the dispatcher, and knows
//! nothing of runs or of grading.

pub mod clients;
mod command;
mod model;
mod options;
mod presets;
mod provider;
pub mod scripted;
mod turns;

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::json;

use self::command::Program;
pub use self::model::Model;
use self::options::Script;
pub use self::options::{AgentOptions, cutoff};
use crate::episode::Episode;
use crate::protocols::Author;
use crate::settings::Setting;
use crate::{BadInput, grading};

pub enum Agent {
    Scripted(Script),
    Model(Box<Model>),
    Program(Program),
}

impl Agent {
    pub fn new(options: &AgentOptions, setting: Setting) -> Result<Self> {
        Ok(match (options.agent, &options.agent_cmd, &options.model) {
            (Some(script), ..) => Self::Scripted(script),
            (_, Some(command), _) => Self::Program(Program::new(command, options)?),
            (_, _, Some(name)) => Self::Model(Box::new(Model::new(name, options, setting)?)),
            _ => bail!(BadInput("choose an agent with --model, --agent-cmd or --agent".into())),
        })
    }

    /// The same agent as a protocol's author.
    pub fn author(&self) -> Result<Author<'_>, BadInput> {
        match self {
            Self::Scripted(Script::Gold) => Ok(Author::Gold),
            Self::Scripted(Script::Empty) => Ok(Author::Saved(&[])),
            Self::Model(model) => Ok(Author::Model(model)),
            Self::Program(_) => {
                Err(BadInput("--agent-cmd needs a setting with tools; use --model".into()))
            }
        }
    }

    /// Whether the agent has no way to the host but the tools.
    pub fn is_sealed(&self) -> bool {
        !matches!(self, Self::Program(program) if !program.is_preset())
    }

    /// Whether it can go on with an episode that it began in another process. A program's own
    /// memory of it is gone.
    pub fn can_resume(&self) -> bool {
        !matches!(self, Self::Program(_))
    }

    /// Plays until the episode has ended. `BadInput` means that no other episode would fare better.
    pub fn play(&self, episode: &Arc<Episode>, show: &dyn Fn(String)) -> Result<()> {
        match self {
            Self::Scripted(script) => {
                let mut steps = match script {
                    Script::Gold => {
                        scripted::edits(&grading::fixed(&episode.prepared)?, episode.setting())?
                    }
                    Script::Empty => Vec::new(),
                };
                steps.push(("submit", json!({})));
                let made = episode.progress()?.effort.calls as usize;
                scripted::play(episode, &steps[made.min(steps.len() - 1)..], &|_, _| Ok(()))
                    .map(drop)
            }
            Self::Model(model) => model.play(episode, show),
            Self::Program(program) => program.play(episode),
        }
    }
}

/// The text without the value of any variable that looks like a key, so that none reaches a file.
fn without_keys(text: &str) -> String {
    let is_key = |name: &str| {
        ["KEY", "TOKEN", "SECRET", "PASSWORD"].iter().any(|sign| name.to_uppercase().contains(sign))
    };
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let keys = variables.filter(|(name, value)| is_key(name) && value.trim().len() >= 8);
    keys.fold(text.into(), |text: String, (name, value)| {
        text.replace(value.trim(), &format!("${name}"))
    })
}
