//! How the user chooses an agent.

use clap::{Args, ValueEnum};
use jiff::civil::Date;
use serde::Serialize;
use serde_json::{Value, json};

use super::{presets, without_keys};
use crate::download;
use crate::results::ModelFacts;
use crate::settings::Setting;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Script {
    /// Sends the real fix through the editing tools, then submits
    Gold,
    /// Submits at once
    Empty,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// Chat completions, with OPENAI_API_KEY
    Openai,
    /// Messages, with ANTHROPIC_API_KEY
    Anthropic,
}

/// Dollars for a million tokens.
#[derive(Clone, Copy, Serialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached: f64,
}

fn amount(text: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("give a number, 0 or more".into())
}

fn price(text: &str) -> Result<Price, String> {
    match text.split(',').map(amount).collect::<Result<Vec<_>, _>>()?[..] {
        [input, output] => Ok(Price { input, output, cached: input }),
        [input, output, cached] => Ok(Price { input, output, cached }),
        _ => Err("write it as INPUT,OUTPUT or INPUT,OUTPUT,CACHED, such as 3,15,0.3".into()),
    }
}

/// A month stands for its last day.
pub fn cutoff(text: &str) -> Result<Date, String> {
    let month = || format!("{text}-01").parse().map(Date::last_of_month);
    text.parse()
        .or_else(|_| month())
        .map_err(|_: jiff::Error| "write a date such as 2025-03-31, or a month".into())
}

fn web_address(text: &str) -> Result<String, String> {
    let is_sound = |url: &url::Url| matches!(url.scheme(), "http" | "https");
    url::Url::parse(text)
        .ok()
        .filter(is_sound)
        .map(|_| text.into())
        .ok_or("give a URL such as http://localhost:11434/v1".into())
}

/// The options that only the built-in loop can honour.
const LOOP_ONLY: [&str; 2] = ["agent", "agent_cmd"];

#[derive(Args)]
#[command(next_help_heading = "Agent")]
pub struct AgentOptions {
    /// Evaluate this model in the built-in loop, or pass it on to --agent-cmd
    #[arg(long, value_name = "NAME")]
    pub model: Option<String>,
    /// Any MCP client, as a shell command; or claude, codex, gemini or opencode
    #[arg(long, value_name = "CMD")]
    pub agent_cmd: Option<String>,
    /// A scripted agent, to test an installation
    #[arg(long, conflicts_with_all = ["model", "agent_cmd"])]
    pub agent: Option<Script>,
    /// The model's server [default: the provider's own]
    #[arg(long, value_name = "URL", requires = "model", value_parser = web_address)]
    pub base_url: Option<String>,
    /// [default: anthropic for a claude model without --base-url, else openai]
    #[arg(long, conflicts_with_all = LOOP_ONLY)]
    pub api: Option<Api>,
    /// When the model's training data ends, so that reports can set later fixes apart
    #[arg(long, value_name = "DATE", value_parser = cutoff)]
    pub model_cutoff: Option<Date>,
    /// [default: the server's; bash: 0.5; protocols: 0]
    #[arg(long, value_name = "T", value_parser = amount, conflicts_with_all = LOOP_ONLY)]
    temperature: Option<f64>,
    /// Sample K gets this seed plus K
    #[arg(long, value_name = "N", conflicts_with_all = LOOP_ONLY)]
    seed: Option<u32>,
    /// The longest reply [default: the server's; bash: 16000; protocols: 6000, or 4000 for a test]
    #[arg(long, value_name = "TOKENS", conflicts_with_all = LOOP_ONLY)]
    max_output: Option<u32>,
    /// An episode's replies from the model; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 100, conflicts_with_all = LOOP_ONLY)]
    pub max_turns: u32,
    /// An episode's tokens, in and out, over all its turns
    #[arg(long, value_name = "N", conflicts_with_all = LOOP_ONLY)]
    pub max_tokens: Option<u64>,
    /// An episode's cost [default: none; bash: 1.50 where the cost is known]
    #[arg(long, value_name = "DOLLARS", value_parser = amount, conflicts_with_all = LOOP_ONLY)]
    pub max_cost: Option<f64>,
    /// Dollars for a million tokens, where the server does not report its cost
    #[arg(long, value_name = "INPUT,OUTPUT[,CACHED]", value_parser = price, conflicts_with_all = LOOP_ONLY)]
    pub price: Option<Price>,
    /// How often to try a failed request again
    #[arg(long, value_name = "N", default_value_t = 8, conflicts_with_all = LOOP_ONLY)]
    pub retries: u32,
    /// How long one reply may take before the request counts as failed
    #[arg(long, value_name = "SECONDS", default_value_t = 1800, value_parser = clap::value_parser!(u64).range(1..1_000_000), conflicts_with_all = LOOP_ONLY)]
    pub request_timeout: u64,
}

impl AgentOptions {
    pub fn is_loop(&self) -> bool {
        self.model.is_some() && self.agent_cmd.is_none()
    }

    /// The benchmarks' published choices, where the user made none.
    fn or_published<T>(&self, chosen: Option<T>, published: Option<T>) -> Option<T> {
        chosen.or(published.filter(|_| self.is_loop()))
    }

    pub fn max_output(&self, setting: Setting) -> Option<u32> {
        let published = match setting {
            Setting::Agentic => None,
            Setting::Bash => Some(16_000),
            Setting::FileLevel | Setting::DeclLoop => Some(6000),
            Setting::SelfTest => Some(4000),
        };
        self.or_published(self.max_output, published)
    }

    pub fn cost_limit(&self, setting: Setting) -> Option<f64> {
        self.or_published(self.max_cost, (setting == Setting::Bash).then_some(1.5))
    }

    pub fn api(&self) -> Api {
        let is_claude = self.base_url.is_none()
            && self.model.as_ref().is_some_and(|name| name.starts_with("claude"));
        self.api.unwrap_or(if is_claude { Api::Anthropic } else { Api::Openai })
    }

    /// The agent in results. A command line could hold a key, so only its program is named.
    pub fn name(&self) -> String {
        match (self.agent, &self.agent_cmd) {
            (Some(Script::Gold), _) => "gold".into(),
            (Some(Script::Empty), _) => "empty".into(),
            (_, Some(command)) => {
                let mut words = shlex::Shlex::new(command);
                let program = &words.find(|word| !word.contains('=')).unwrap_or("command".into());
                program.rsplit('/').next().unwrap_or(program).into()
            }
            _ => self.model.clone().unwrap_or_default(),
        }
    }

    pub fn facts(&self, setting: Setting, sample: usize) -> ModelFacts {
        ModelFacts {
            name: self.model.clone(),
            cutoff: self.model_cutoff,
            temperature: self.or_published(
                self.temperature,
                (setting == Setting::Bash).then_some(0.5).or(setting.is_protocol().then_some(0.0)),
            ),
            seed: self
                .or_published(self.seed, setting.is_protocol().then_some(0))
                .map(|seed| u64::from(seed) + sample as u64),
        }
    }

    /// All that could change how the agent fares. Each key is an option's name.
    pub fn identity(&self, setting: Setting) -> Value {
        let command = self.agent_cmd.as_deref().map(|command| match presets::named(command) {
            Some(_) => command.into(),
            None => format!("{} ({})", self.name(), &crate::cache::key(without_keys(command))[..8]),
        });
        let mut identity = json!({
            "agent": self.agent.map(|_| self.name()), "agent-cmd": command, "model": self.model, "model-cutoff": self.model_cutoff,
        });
        if self.is_loop() {
            let facts = self.facts(setting, 0);
            let more = json!({
                "api": self.api(), "temperature": facts.temperature, "seed": facts.seed, "max-output": self.max_output(setting),
                "max-turns": self.max_turns, "max-tokens": self.max_tokens, "max-cost": self.cost_limit(setting), "price": self.price,
            });
            identity
                .as_object_mut()
                .into_iter()
                .for_each(|all| all.extend(more.as_object().cloned().unwrap_or_default()));
        }
        // A server on this machine may come back on another port.
        let is_remote = |url: &&str| {
            url::Url::parse(url).is_ok_and(|url| {
                !matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
            })
        };
        identity["base-url"] =
            self.base_url.as_deref().filter(is_remote).map(download::shown).into();
        identity
    }
}
