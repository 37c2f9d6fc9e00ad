//! The built-in tool-calling loop. The conversation is read from the episode's log, so after an
//! interruption the model goes on from its last reply.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use fixbay_sandboxes::Cancel;
use genai::chat::{
    CacheControl, ChatMessage, ChatOptions, ChatRequest, ContentPart, MessageContent, Tool,
    ToolCall, ToolResponse,
};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::options::{AgentOptions, Api, Price};
use super::provider::{Answer, Provider};
use crate::episode::{AskedCall, Episode, Record, Turn};
use crate::results::{Ending, Usage};
use crate::settings::Setting;

const SYSTEM: &str = "You are an engineer who fixes bugs. Work only through the tools, and call submit when the fix is complete.";
const NO_CALL: &str =
    "That reply had no tool call. Go on with a tool, or call submit if you are done.";
const BAD_CALL: &str = "That tool call could not be read, and nothing was done. Make it again, with one JSON object for its arguments.";
const SHORTENED: &str = "[Your earliest turns were removed to make room. Your changes to the files are all still there.]";

/// After this many turns in a row without a call, the model is taken to have finished.
const MAX_IDLE_TURNS: usize = 3;

/// Anthropic charges this much more for input that it writes to its cache.
const CACHE_WRITE_SURCHARGE: f64 = 0.25;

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
            let (usage, idle) = (
                progress.effort.usage.unwrap_or_default(),
                exchanges.iter().rev().take_while(|(turn, _)| turn.calls.is_empty()).count(),
            );
            let limits = [
                (idle >= MAX_IDLE_TURNS, Ending::Stopped),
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
            if let Some((_, how)) = limits.into_iter().find(|(is_reached, _)| *is_reached) {
                return episode.end(how);
            }

            show(format!("turn {}: the model is writing", number + 1));
            let turn = match self.ask(episode, &exchanges, dropped)? {
                None => return episode.end(Ending::OutOfTime),
                Some(Answer::ContextFull) if number == 0 => {
                    bail!("the model's context window cannot hold the statement and the tools")
                }
                Some(Answer::ContextFull) if number - dropped <= 1 => {
                    return episode.end(Ending::OutOfContext);
                }
                Some(Answer::ContextFull) => {
                    dropped += (number - dropped) / 2;
                    continue;
                }
                Some(answer) => self.turn_from(answer, episode),
            };
            episode.log_turn(turn.clone())?;
            if self.needs_cost && turn.usage.cost.is_none() {
                bail!(self.provider.give_up(
                    "--max-cost needs --price, since this server does not report its cost".into()
                ));
            }
            exchanges.push((turn, Vec::new()));
        }
    }

    /// `None` if the episode's time ran out in the middle of a request that did not fail.
    fn ask(
        &self,
        episode: &Episode,
        exchanges: &[Exchange],
        dropped: usize,
    ) -> Result<Option<Answer>> {
        let statement = &episode.brief.statement;
        let mut messages = vec![ChatMessage::user(if dropped > 0 {
            format!("{statement}\n\n{SHORTENED}")
        } else {
            statement.clone()
        })];
        messages.extend(exchanges[dropped..].iter().flat_map(messages_of));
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
        let request = ChatRequest::new(messages).with_system(SYSTEM).with_tools(tools);
        let facts = &episode.attempt().model;
        let options = ChatOptions {
            temperature: facts.temperature,
            seed: facts.seed,
            max_tokens: self.max_output,
            capture_raw_body: Some(true),
            ..ChatOptions::default()
        };
        self.runtime.block_on(async {
            let out_of_time = async {
                while !episode.is_out_of_time() {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            };
            tokio::select! {
                answer = self.provider.ask(&request, &options, &episode.clock) => answer.map(Some),
                // A server that never answers has failed, and the model has not.
                () = out_of_time => match exchanges.is_empty() {
                    true => bail!("the model's server gave no reply in the episode's whole time"),
                    false => Ok(None),
                },
            }
        })
    }

    fn turn_from(&self, answer: Answer, episode: &Episode) -> Turn {
        let mut turn = Turn {
            time: jiff::Timestamp::now(),
            seconds: episode.clock.seconds(),
            ..Turn::default()
        };
        let count = |tokens: Option<i32>| tokens.map_or(0, |tokens| tokens.max(0) as u64);
        let (body, mut written_to_cache) = (Value::Null, 0);
        let body = match answer {
            Answer::Reply(reply) => {
                let details = reply.usage.prompt_tokens_details.clone().unwrap_or_default();
                (turn.usage.tokens_in, turn.usage.tokens_out) =
                    (count(reply.usage.prompt_tokens), count(reply.usage.completion_tokens));
                (turn.usage.tokens_cached, written_to_cache) =
                    (count(details.cached_tokens), count(details.cache_creation_tokens));
                (turn.text, turn.reasoning) =
                    (reply.content.texts().join("\n"), reply.reasoning_content.clone());
                let asked = |(index, call): (usize, &ToolCall)| {
                    let id = Some(call.call_id.clone())
                        .filter(|id| !id.is_empty())
                        .unwrap_or(format!("call{index}"));
                    Some(AskedCall {
                        id,
                        tool: call.fn_name.clone(),
                        arguments: call.fn_arguments.as_object()?.clone(),
                    })
                };
                let calls: Option<Vec<_>> =
                    reply.content.tool_calls().into_iter().enumerate().map(asked).collect();
                turn.advice = calls
                    .as_ref()
                    .map_or(Some(BAD_CALL), |calls| calls.is_empty().then_some(NO_CALL))
                    .map(String::from);
                turn.calls = calls.unwrap_or_default();
                let hidden = reply.content.iter().filter(|part| {
                    !matches!(part, ContentPart::Text(_) | ContentPart::ToolCall(_))
                });
                turn.to_echo = hidden.flat_map(serde_json::to_value).collect();
                reply.captured_raw_body.unwrap_or(body)
            }
            Answer::Malformed(body) => {
                let (message, tokens) = (&body["choices"][0]["message"], |name: &str| {
                    body["usage"][name].as_u64().unwrap_or(0)
                });
                (turn.usage.tokens_in, turn.usage.tokens_out) =
                    (tokens("prompt_tokens"), tokens("completion_tokens"));
                let calls = message["tool_calls"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|call| format!("\n{}", call["function"]));
                turn.text = message["content"].as_str().unwrap_or_default().to_owned()
                    + &calls.collect::<String>();
                turn.advice = Some(BAD_CALL.into());
                body
            }
            Answer::ContextFull => body,
        };
        let Usage { tokens_in, tokens_out, tokens_cached, .. } = turn.usage;
        let priced = self.price.map(|price| {
            let fresh = tokens_in.saturating_sub(tokens_cached) as f64
                + written_to_cache as f64 * CACHE_WRITE_SURCHARGE;
            (fresh * price.input
                + tokens_cached as f64 * price.cached
                + tokens_out as f64 * price.output)
                / 1e6
        });
        turn.usage = Usage {
            turns: 1,
            cost: priced
                .or(body["usage"]["cost"].as_f64())
                .or(body.is_null().then_some(0.0).filter(|_| self.needs_cost)),
            ..turn.usage
        };
        turn
    }
}

fn messages_of((turn, replies): &Exchange) -> [ChatMessage; 2] {
    // Some providers want their signed reasoning back, and none takes an empty message.
    let mut parts: Vec<ContentPart> =
        turn.to_echo.iter().cloned().flat_map(serde_json::from_value).collect();
    match turn.text.trim() {
        "" if turn.calls.is_empty() => parts.push("(nothing)".into()),
        "" => {}
        text => parts.push(text.into()),
    }
    parts.extend(turn.calls.iter().map(|call| {
        ContentPart::ToolCall(ToolCall {
            call_id: call.id.clone(),
            fn_name: call.tool.clone(),
            fn_arguments: call.arguments.clone().into(),
            thought_signatures: None,
        })
    }));
    let content = MessageContent::from_parts(parts);
    let reasoning = turn.reasoning.clone().filter(|_| !content.contains_reasoning_content());
    let responses =
        turn.calls.iter().zip(replies).map(|(call, reply)| ToolResponse::new(&call.id, reply));
    let answer = turn
        .advice
        .as_ref()
        .map_or_else(|| responses.collect::<Vec<_>>().into(), ChatMessage::user);
    [ChatMessage::assistant(content).with_reasoning_content(reasoning), answer]
}
