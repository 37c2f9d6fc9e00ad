//! From a model's reply to a logged turn, and from there back to messages.

use genai::chat::{ChatMessage, ChatResponse, ContentPart, MessageContent, ToolCall, ToolResponse};
use serde_json::{Value, json};

use super::options::Price;
use crate::episode::{AskedCall, Turn};
use crate::results::Usage;

const NO_CALL: &str =
    "That reply had no tool call. Go on with a tool, or call submit if you are done.";
const CUT_OFF: &str = "That reply was cut off at its limit, and nothing was done. Make a shorter one, with a tool call.";
const BAD_CALL: &str = "That tool call could not be read, and nothing was done. Make it again, with a tool's exact name and one JSON object for its arguments.";

/// Anthropic charges this much more for input that it writes to its cache.
const CACHE_WRITE_SURCHARGE: f64 = 0.25;

pub fn of_reply(reply: ChatResponse, price: Option<Price>) -> Turn {
    let is_cut_off = reply.captured_raw_body.as_ref().is_some_and(is_cut_off);
    let count = |tokens: Option<i32>| tokens.map_or(0, |tokens| tokens.max(0) as u64);
    let details = reply.usage.prompt_tokens_details.unwrap_or_default();
    let usage = Usage {
        tokens_in: count(reply.usage.prompt_tokens),
        tokens_out: count(reply.usage.completion_tokens),
        tokens_cached: count(details.cached_tokens),
        cost: reply.captured_raw_body.and_then(|body| body["usage"]["cost"].as_f64()),
        turns: 1,
    };
    let mut calls = reply.content.tool_calls();
    // Its arguments may be only partly there.
    calls.truncate(calls.len().saturating_sub(is_cut_off.into()));
    let (advice, calls) =
        ((is_cut_off && calls.is_empty()).then(|| CUT_OFF.into()), calls.into_iter());
    let hidden = reply
        .content
        .iter()
        .filter(|part| !matches!(part, ContentPart::Text(_) | ContentPart::ToolCall(_)));
    let turn = Turn {
        reasoning: reply.reasoning_content,
        to_echo: hidden.flat_map(serde_json::to_value).collect(),
        usage: priced(usage, count(details.cache_creation_tokens), price),
        ..saying(
            reply.content.texts().join("\n"),
            calls.map(|call| (&*call.call_id, &*call.fn_name, call.fn_arguments.clone())).collect(),
        )
    };
    Turn { advice: advice.or(turn.advice), ..turn }
}

fn is_cut_off(body: &Value) -> bool {
    body["choices"][0]["finish_reason"] == "length"
        || matches!(
            body["stop_reason"].as_str(),
            Some("max_tokens" | "model_context_window_exceeded")
        )
}

/// A chat completion that the client refused for its calls.
pub fn of_body(body: &Value, price: Option<Price>) -> Turn {
    let (message, used) = (&body["choices"][0]["message"], &body["usage"]);
    let count = |tokens: &Value| tokens.as_u64().unwrap_or(0);
    let usage = Usage {
        tokens_in: count(&used["prompt_tokens"]),
        tokens_out: count(&used["completion_tokens"]),
        tokens_cached: count(&used["prompt_tokens_details"]["cached_tokens"]),
        cost: used["cost"].as_f64(),
        turns: 1,
    };
    let calls = message["tool_calls"].as_array().into_iter().flatten().map(|call| {
        let arguments = match &call["function"]["arguments"] {
            // Some servers say this for a tool without arguments.
            none if none.is_null() || none == "" => json!({}),
            Value::String(text) => serde_json::from_str(text).unwrap_or(json!(text)),
            other => other.clone(),
        };
        let [id, name] = [&call["id"], &call["function"]["name"]].map(Value::as_str);
        (id.unwrap_or_default(), name.unwrap_or_default(), arguments)
    });
    let text = message["content"].as_str().unwrap_or_default();
    Turn { usage: priced(usage, 0, price), ..saying(text.into(), calls.collect()) }
}

/// The server could not read the model's call, and kept the reply to itself.
pub fn unreadable(counts_cost: bool) -> Turn {
    let usage = Usage { turns: 1, cost: counts_cost.then_some(0.0), ..Usage::default() };
    Turn { advice: Some(BAD_CALL.into()), usage, ..Turn::default() }
}

/// Each call is an id, a name and arguments. If one is unfit, all become text, since a server would
/// refuse to be sent it back.
fn saying(mut text: String, calls: Vec<(&str, &str, Value)>) -> Turn {
    let asked = |(index, (id, name, arguments)): (usize, &(&str, &str, Value))| {
        let is_legal = (1..=64).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        Some(AskedCall {
            id: if id.is_empty() { format!("call{index}") } else { id.to_string() },
            tool: is_legal.then(|| name.to_string())?,
            arguments: arguments.as_object()?.clone(),
        })
    };
    let (calls, advice) = match calls.iter().enumerate().map(asked).collect::<Option<Vec<_>>>() {
        Some(asked) => (asked, calls.is_empty().then_some(NO_CALL)),
        None => {
            text.extend(calls.iter().map(|(_, name, arguments)| format!("\n{name} {arguments}")));
            (Vec::new(), Some(BAD_CALL))
        }
    };
    Turn { text, calls, advice: advice.map(String::from), ..Turn::default() }
}

/// A price is of no use if the server does not count tokens.
fn priced(usage: Usage, written_to_cache: u64, price: Option<Price>) -> Usage {
    let cost = price.filter(|_| usage.tokens_in > 0).map(|price| {
        let fresh = usage.tokens_in.saturating_sub(usage.tokens_cached) as f64
            + written_to_cache as f64 * CACHE_WRITE_SURCHARGE;
        (fresh * price.input
            + usage.tokens_cached as f64 * price.cached
            + usage.tokens_out as f64 * price.output)
            / 1e6
    });
    Usage { cost: cost.or(usage.cost), ..usage }
}

/// Signed reasoning is valid only while all that came before it is unchanged.
pub fn messages_of(turn: &Turn, replies: &[String], is_history_whole: bool) -> [ChatMessage; 2] {
    // Some providers want their signed reasoning back, and none takes an empty message.
    let mut parts: Vec<ContentPart> = turn
        .to_echo
        .iter()
        .filter(|_| is_history_whole)
        .cloned()
        .flat_map(serde_json::from_value)
        .collect();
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
    let reasoning = turn
        .reasoning
        .clone()
        .filter(|_| is_history_whole && !content.contains_reasoning_content());
    let responses =
        turn.calls.iter().zip(replies).map(|(call, reply)| ToolResponse::new(&call.id, reply));
    let answer = turn
        .advice
        .as_ref()
        .map_or_else(|| responses.collect::<Vec<_>>().into(), ChatMessage::user);
    [ChatMessage::assistant(content).with_reasoning_content(reasoning), answer]
}
