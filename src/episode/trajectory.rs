//! An episode's log as a trajectory in ATIF, the format that Harbor and Inspect exchange.

use serde_json::{Value, json};

use super::Episode;
use super::log::{Call, Record, Turn};
use crate::results::Outcome;

const VERSION: &str = "ATIF-v1.8";

pub fn of(episode: &Episode, records: &[Record], outcome: &Outcome) -> Value {
    let told = |message: &String| json!({ "source": "user", "message": message });
    let has_prompts =
        records.iter().any(|record| matches!(record, Record::Turn(turn) if turn.prompt.is_some()));
    let mut steps = Vec::from_iter((!has_prompts).then(|| told(&episode.brief.statement)));
    // The calls of the latest turn that have no reply yet.
    let mut awaited = [].iter();
    for record in records {
        match record {
            Record::Turn(turn) => {
                steps.extend(turn.prompt.iter().map(told));
                steps.push(from_turn(turn));
                steps.extend(turn.advice.iter().map(told));
                awaited = turn.calls.iter();
            }
            Record::Call(call) => {
                let id = awaited.next().map_or_else(
                    || {
                        steps.push(from_call(call));
                        own_id(call)
                    },
                    |asked| asked.id.clone(),
                );
                let results =
                    steps.last_mut().and_then(|step| step["observation"]["results"].as_array_mut());
                results.into_iter().for_each(|all| all.push(json!({ "source_call_id": id, "content": call.reply, "extra": { "is_error": call.is_error } })));
            }
            _ => {}
        }
    }
    for (number, step) in (1..).zip(&mut steps) {
        step["step_id"] = json!(number);
    }
    let tools = episode.tools().0.iter().map(|tool| {
        json!({ "type": "function", "function": { "name": tool.name, "description": tool.description, "parameters": (tool.schema)() } })
    });
    let usage = outcome.effort.usage;
    json!({
        "schema_version": VERSION,
        "session_id": episode.folder.name(),
        "agent": {
            "name": outcome.attempt.agent, "version": outcome.fixbay, "model_name": outcome.attempt.model.name,
            "tool_definitions": tools.collect::<Vec<_>>(),
        },
        "final_metrics": {
            "total_prompt_tokens": usage.map(|it| it.tokens_in), "total_completion_tokens": usage.map(|it| it.tokens_out),
            "total_cached_tokens": usage.map(|it| it.tokens_cached), "total_cost_usd": usage.and_then(|it| it.cost),
            "total_steps": steps.len(),
        },
        "steps": steps,
        "extra": { "task": outcome.attempt.task, "status": outcome.status, "reward": outcome.reward },
    })
}

fn from_turn(turn: &Turn) -> Value {
    let calls = turn.calls.iter().map(|call| json!({ "tool_call_id": call.id, "function_name": call.tool, "arguments": call.arguments }));
    let usage = turn.usage;
    let mut step = json!({
        "source": "agent", "timestamp": turn.time, "message": turn.text, "reasoning_content": turn.reasoning,
        "metrics": { "prompt_tokens": usage.tokens_in, "completion_tokens": usage.tokens_out, "cached_tokens": usage.tokens_cached, "cost_usd": usage.cost },
    });
    if !turn.calls.is_empty() {
        (step["tool_calls"], step["observation"]) = (calls.collect(), json!({ "results": [] }));
    }
    step
}

fn own_id(call: &Call) -> String {
    format!("call-{}", call.number)
}

/// A server sees only the call, and nothing of what the agent said.
fn from_call(call: &Call) -> Value {
    json!({
        "source": "agent", "timestamp": call.time, "message": "",
        "tool_calls": [{ "tool_call_id": own_id(call), "function_name": call.tool, "arguments": call.arguments }],
        "observation": { "results": [] },
    })
}
