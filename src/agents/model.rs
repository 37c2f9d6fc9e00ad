//! The built-in tool-calling loop. The conversation is read from the episode's log, so after an
//! interruption the model goes on from its last reply.

use std::sync::Arc;

use anyhow::{Result, bail};
use fixbay_sandboxes::Cancel;
use genai::chat::{CacheControl, ChatMessage, ChatOptions, ChatRequest, Tool};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::options::{AgentOptions, Api, Price};
use super::provider::{Answer, Provider};
use super::turns;
use crate::episode::{Episode, Record, Turn};
use crate::results::{Ending, Usage};
use crate::settings::Setting;

const SYSTEM: &str = "You are an engineer who fixes bugs. Work only through the tools, and call submit when the fix is complete.";
const SHORTENED: &str = "[Your earliest turns were removed to make room. Your changes to the files are all still there.]";

/// After this many turns in a row without a call, the model is taken to have finished.
const MAX_IDLE_TURNS: usize = 3;

pub struct Model {
    provider: Provider,
    runtime: Runtime,
    max_output: Option<u32>,
    max_turns: u32,
    max_tokens: Option<u64>,
    max_cost: Option<f64>,
    /// The user asked for a limit on cost, so an unknown cost will not do.
    needs_cost: bool,
    price: Option<Price>,
}

/// A turn, and the replies that its calls have had.
type Exchange = (Turn, Vec<String>);

impl Model {
    pub fn new(name: &str, options: &AgentOptions, setting: Setting) -> Result<Self> {
        Ok(Self {
            provider: Provider::new(name, options)?,
            runtime: tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()?,
            max_output: options.max_output(setting),
            max_turns: options.max_turns,
            max_tokens: options.max_tokens,
            max_cost: options.cost_limit(setting),
            needs_cost: options.max_cost.is_some(),
            price: options.price,
        })
    }

    pub fn play(&self, episode: &Arc<Episode>, show: &dyn Fn(String)) -> Result<()> {
        let mut exchanges: Vec<Exchange> = Vec::new();
        for record in episode.records()? {
            match (record, exchanges.last_mut()) {
                (Record::Turn(turn), _) => exchanges.push((*turn, Vec::new())),
                (Record::Call(call), Some((_, replies))) => replies.push(call.reply),
                _ => {}
            }
        }
        // How many of the earliest exchanges no longer fit.
        let mut dropped = 0;
        episode.work_ahead();
        episode.clock.start();
        loop {
            let (progress, number) = (episode.progress()?, exchanges.len());
            if progress.ending.is_some() {
                return Ok(());
            }
            if let Some((turn, replies)) = exchanges.last_mut()
                && let Some(call) = turn.calls.get(replies.len())
            {
                show(format!("turn {number}: {}", call.tool));
                let _core = self.runtime.block_on(episode.core_for(&call.tool));
                replies.push(
                    episode.call(&call.tool, call.arguments.clone(), &Cancel::default())?.text,
                );
                continue;
            }
            let idle = exchanges.iter().rev().take_while(|(turn, _)| turn.calls.is_empty()).count();
            if let Some(how) = (idle >= MAX_IDLE_TURNS)
                .then_some(Ending::Stopped)
                .or(self.spent(progress.effort.usage))
            {
                return episode.end(how);
            }
            show(format!("turn {}: the model is writing", number + 1));
            match self.ask(episode, &self.request(episode, &exchanges, dropped), self.max_output)? {
                None if number == 0 => {
                    bail!("the model's context window cannot hold the statement and the tools")
                }
                None if number - dropped <= 1 => return episode.end(Ending::OutOfContext),
                None => dropped += (number - dropped) / 2,
                Some(turn) => {
                    episode.log_turn(turn.clone())?;
                    exchanges.push((turn, Vec::new()));
                }
            }
        }
    }

    /// One answer in text, with no tools and no earlier turn. `None` if the episode has ended instead.
    pub fn complete(
        &self,
        episode: &Episode,
        system: &str,
        prompt: &str,
        is_long: bool,
    ) -> Result<Option<Turn>> {
        let progress = episode.progress()?;
        if let Some(how) = progress.ending.or(self.spent(progress.effort.usage)) {
            return episode.end(how).map(|()| None);
        }
        let max_output =
            self.max_output.map(|usual| if is_long { usual.saturating_mul(2) } else { usual });
        match self.ask(episode, &ChatRequest::from_user(prompt).with_system(system), max_output)? {
            Some(turn) => Ok(Some(Turn { advice: None, calls: Vec::new(), ..turn })),
            None => episode.end(Ending::OutOfContext).map(|()| None),
        }
    }

    fn spent(&self, usage: Option<Usage>) -> Option<Ending> {
        let usage = usage.unwrap_or_default();
        let limits = [
            (self.max_turns > 0 && usage.turns >= self.max_turns, Ending::OutOfTurns),
            (
                self.max_tokens.is_some_and(|most| usage.tokens_in + usage.tokens_out >= most),
                Ending::OutOfTokens,
            ),
            (
                self.max_cost.zip(usage.cost).is_some_and(|(most, cost)| cost >= most),
                Ending::OutOfDollars,
            ),
        ];
        limits.into_iter().find_map(|(is_reached, how)| is_reached.then_some(how))
    }

    /// `None` if the request does not fit the model's context.
    fn ask(
        &self,
        episode: &Episode,
        request: &ChatRequest,
        max_tokens: Option<u32>,
    ) -> Result<Option<Turn>> {
        let facts = &episode.attempt().model;
        let options = ChatOptions {
            temperature: facts.temperature,
            seed: facts.seed,
            max_tokens,
            ..ChatOptions::default()
        };
        // Only an answer shows whether the model was slow or its server was down, so a request
        // may outlast the episode's time.
        Ok(Some(
            match self.runtime.block_on(self.provider.ask(request, options, &episode.clock))? {
                Answer::ContextFull => return Ok(None),
                Answer::Reply(reply) => self.checked(turns::of_reply(*reply, self.price))?,
                Answer::Irregular(Value::Null) => turns::unreadable(self.needs_cost),
                Answer::Irregular(body) => self.checked(turns::of_body(&body, self.price))?,
            },
        ))
    }

    /// A budget that cannot be kept stops the run.
    fn checked(&self, turn: Turn) -> Result<Turn> {
        let lack = match turn.usage {
            Usage { tokens_in: 0, .. } if self.max_tokens.is_some() => {
                "--max-tokens cannot be kept, since this server does not count tokens"
            }
            Usage { cost: None, .. } if self.needs_cost && self.price.is_some() => {
                "--max-cost cannot be kept, since this server does not count tokens"
            }
            Usage { cost: None, .. } if self.needs_cost => {
                "--max-cost needs --price, since this server does not report its cost; add it, in a new --out"
            }
            _ => return Ok(turn),
        };
        bail!(self.provider.give_up(lack.into()))
    }

    fn request(&self, episode: &Episode, exchanges: &[Exchange], dropped: usize) -> ChatRequest {
        let statement = &episode.brief.statement;
        let mut messages = vec![ChatMessage::user(if dropped > 0 {
            format!("{statement}\n\n{SHORTENED}")
        } else {
            statement.clone()
        })];
        messages.extend(exchanges[dropped..].iter().flat_map(|(turn, replies)| {
            turns::messages_of(turn, replies, dropped == 0 || self.provider.api != Api::Anthropic)
        }));
        if self.provider.api == Api::Anthropic
            && let Some(last) = messages.last_mut()
        {
            last.options = Some(CacheControl::Ephemeral.into());
        }
        let tools = episode.tools().0.iter().map(|tool| {
            Tool::new(tool.name)
                .with_description(tool.description)
                .with_schema((tool.schema)().into())
        });
        ChatRequest::new(messages).with_system(SYSTEM).with_tools(tools)
    }
}
