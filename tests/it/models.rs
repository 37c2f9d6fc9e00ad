//! The built-in loop, against model servers on loopback that follow a script.

use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use crate::harness::*;

const KEY: &str = "sk-test-5f1c77e2";

pub fn call(tool: &str, arguments: impl ToString) -> Value {
    json!({ "id": format!("id-{tool}"), "type": "function", "function": { "name": tool, "arguments": arguments.to_string() } })
}

pub fn reply(text: &str, calls: &[Value]) -> (u16, Vec<u8>) {
    let usage = json!({ "prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": { "cached_tokens": 400 } });
    (200, json!({ "choices": [{ "message": { "content": text, "tool_calls": calls } }], "usage": usage }).to_string().into())
}

fn failure(status: u16, message: &str) -> (u16, Vec<u8>) {
    (status, json!({ "error": { "message": message } }).to_string().into())
}

pub fn fix() -> Value {
    call("edit_file", json!({ "path": "calc.go", "new_text": FIXED }))
}

/// Gives these answers in order, then the last for ever. Returns its URL and the requests' bodies.
pub fn scripted(answers: Vec<(u16, Vec<u8>)>) -> (String, Arc<Mutex<Vec<Value>>>) {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    let (url, _) = json_server(move |_, body| {
        let mut seen = seen.lock().unwrap();
        seen.push(body);
        answers[(seen.len() - 1).min(answers.len() - 1)].clone()
    });
    (url, requests)
}

fn evaluate(folder: &Folder, url: &str, options: &[&str]) -> Done {
    folder.write_rows("tasks.jsonl", &[calc(&[])]);
    let mut command = folder.command(&[
        "run",
        "tasks.jsonl",
        "--out=fixbay-out",
        "--model=small",
        "--base-url",
        url,
    ]);
    Done::of(command.args(options).env("OPENAI_API_KEY", KEY).env("ANTHROPIC_API_KEY", KEY))
}

fn assert_no_file_has_the_key(folder: &Folder) {
    for entry in walkdir::WalkDir::new(folder.path(""))
        .into_iter()
        .flatten()
        .filter(|it| it.file_type().is_file())
    {
        assert!(!fs::read_to_string(entry.path()).unwrap().contains(KEY), "{entry:?}");
    }
}

#[test]
fn a_clumsy_model_on_a_shaky_server_still_gets_its_verdict() {
    let (url, requests) = scripted(vec![
        (429, b"2".into()),
        reply("Let me think.", &[]),
        reply("", &[call("no_such_tool", "{}")]),
        reply("", &[call("grep", "{\"pattern\": ")]),
        failure(500, "error parsing tool call: raw='{'"),
        failure(503, "overloaded"),
        (200, br#"{"error": {"message": "upstream is down"}}"#.into()),
        reply("Two at once.", &[fix(), call("go_build", "{}")]),
        reply("", &[call("submit", "{}")]),
    ]);
    let (folder, started) = (Folder::new(), Instant::now());

    let options = ["--temperature=0.7", "--seed=5", "--model-cutoff=2025-02", "--price=2,10,0.5"];
    assert_has(&evaluate(&folder, &url, &options).succeeded(), "Solved: 1 of 1");
    assert!(started.elapsed().as_secs() >= 2);
    let result = &folder.results()[0];
    let wanted = json!({
        "agent": "small", "model": "small", "temperature": 0.7, "seed": 5, "model_cutoff": "2025-02-28", "ended": "submitted", "sealed": true,
        "turns": 6, "calls": 4, "tokens_in": 5000, "tokens_out": 500, "right_file": true, "gold_lines": 2,
    });
    wanted
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(result[name], *value, "{name}"));
    assert!((result["cost"].as_f64().unwrap() - 0.012).abs() < 1e-9, "{result}");

    let last = requests.lock().unwrap().pop().unwrap();
    assert_eq!(
        (&last["seed"], &last["temperature"], last["tools"].as_array().unwrap().len()),
        (&json!(5), &json!(0.7), 8)
    );
    let said = last["messages"].to_string();
    for text in [
        "Double is wrong",
        "had no tool call",
        "could not be read",
        "no tool `no_such_tool`",
        "Build ok",
    ] {
        assert_has(&said, text);
    }
    assert!(!said.contains("\"calc\""), "the task's id was shown");
    assert_no_file_has_the_key(&folder);
}

#[test]
fn each_budget_ends_the_episode_and_it_is_graded_as_it_stands() {
    let budgets: [(&[&str], _, _); 5] = [
        (&["--max-turns=3"], "out_of_turns", 3),
        (&["--max-tokens=2000"], "out_of_tokens", 2),
        (&["--max-cost=0.004", "--price=1,1"], "out_of_dollars", 4),
        (&["--max-calls=2"], "out_of_calls", 2),
        (&[], "stopped", 7),
    ];
    for (options, ended, turns) in budgets {
        let (folder, look) = (Folder::new(), reply("", &[call("show_task", "{}")]));
        let (url, _) = scripted(vec![
            reply("", &[fix()]),
            look.clone(),
            look.clone(),
            look,
            reply("Fixed.", &[]),
        ]);
        evaluate(&folder, &url, options).succeeded();
        let result = &folder.results()[0];
        assert_eq!(
            (&result["status"], &result["ended"], &result["turns"]),
            (&json!("solved"), &json!(ended), &json!(turns))
        );
    }
    let (url, _) = scripted(vec![reply("", &[fix()])]);
    evaluate(&Folder::new(), &url, &["--max-cost=1"]).failed(2, "--max-cost needs --price");
}

#[test]
#[ignore = "slow"]
fn waiting_for_a_server_is_not_charged_and_a_slow_model_is() {
    let folder = Folder::new();
    let (url, _) = scripted(vec![(429, b"4".into()), reply("", &[fix(), call("submit", "{}")])]);
    evaluate(&folder, &url, &["--max-seconds=3"]).succeeded();
    assert_eq!(folder.results()[0]["ended"], "submitted");

    let (url, _) = json_server(|_, body| {
        std::thread::sleep(std::time::Duration::from_secs(
            if body["messages"].as_array().unwrap().len() > 2 { 5 } else { 0 },
        ));
        reply("", &[fix()])
    });
    let folder = Folder::new();
    evaluate(&folder, &url, &["--max-seconds=3"]).succeeded();
    assert_eq!(
        (&folder.results()[0]["ended"], &folder.results()[0]["reward"]),
        (&json!("out_of_time"), &json!(1))
    );

    // A server that hangs past the episode's time has failed, and its model has not.
    let folder = Folder::new();
    evaluate(&folder, &url, &["--max-seconds=2", "--request-timeout=3", "--retries=0"])
        .failed(1, "timed out");
    assert_eq!(folder.results()[0]["status"], "error");
}

#[test]
fn the_model_is_asked_for_by_its_name_as_typed() {
    for (name, api) in [
        ("mistral-medium", "openai"),
        ("team::qwen3-max", "openai"),
        ("claude-x-high", "anthropic"),
    ] {
        let ((url, requests), folder) = (scripted(vec![failure(401, "no")]), Folder::new());
        folder.write_rows("tasks.jsonl", &[calc(&[])]);
        folder
            .run(&["run", "tasks.jsonl", "--model", name, "--api", api, "--base-url", &url])
            .failed(2, "401");
        let request = requests.lock().unwrap().remove(0);
        assert_eq!(request["model"], name);
        assert!(
            ["reasoning_effort", "thinking", "output_config"]
                .iter()
                .all(|it| request[it].is_null()),
            "{request}"
        );
    }
}

#[test]
fn a_servers_quirks_are_not_held_against_its_model() {
    let aborted =
        json!({ "choices": [{ "message": { "content": "" }, "finish_reason": "error" }] });
    let (url, requests) = scripted(vec![
        reply("", &[call("edit file<|end|>", "{}")]),
(200, json!({ "choices": [{ "message": { "tool_calls": [call("submit", "{}")] }, "finish_reason": "length" }] }).to_string().into()),
        failure(500, "Context size has been exceeded."),
        reply("", &[fix()]),
        (200, aborted.to_string().into()),
        reply("", &[call("submit", "")]),
    ]);
    let folder = Folder::new();
    evaluate(&folder, &url, &[]).succeeded();
    let result = &folder.results()[0];
    assert_eq!(
        (&result["ended"], &result["turns"], &result["reward"]),
        (&json!("submitted"), &json!(4), &json!(1))
    );
    assert_has(&requests.lock().unwrap()[4].to_string(), "was cut off");
    assert!(!requests.lock().unwrap()[4].to_string().contains(r#""name":"edit file"#));

    let uncounted = json!({ "choices": [{ "message": { "content": "Hm." } }] });
    let (url, _) = scripted(vec![(200, uncounted.to_string().into())]);
    for budget in [&["--max-tokens=9"][..], &["--max-cost=1", "--price=1,1"]] {
        evaluate(&Folder::new(), &url, budget).failed(2, "does not count tokens");
    }
}

#[test]
fn a_refused_conversation_stops_only_its_own_episode() {
    let (url, _) = json_server(|_, body| {
        match body["seed"] == 0 && body.to_string().contains("Double is wrong") {
            true => failure(403, "flagged"),
            false => reply("", &[fix(), call("submit", "{}")]),
        }
    });
    let folder = Folder::new();
    evaluate(&folder, &url, &["--seed=0", "--samples=2", "--jobs=1"]).failed(1, "flagged");
    let statuses: Vec<_> = folder.results().iter().map(|it| it["status"].clone()).collect();
    assert_eq!(statuses, ["error", "solved"]);

    let (url, _) =
        scripted(vec![reply("", &[fix()]), failure(400, "Your credit balance is too low.")]);
    evaluate(&Folder::new(), &url, &["--samples=3"]).failed(2, "credit balance");
}

#[test]
fn a_full_context_loses_its_oldest_turns() {
    let (url, _) = json_server(|_, body| {
        let (messages, said) = (body["messages"].as_array().unwrap(), body["messages"].to_string());
        match messages.len() {
            11.. => failure(400, "This model's maximum context length is 8192 tokens."),
            _ if said.contains("earliest turns were removed")
                && said.contains("Double is wrong") =>
            {
                reply("", &[fix(), call("submit", "{}")])
            }
            _ => reply("", &[call("show_task", "{}")]),
        }
    });
    let folder = Folder::new();
    assert_has(&evaluate(&folder, &url, &[]).succeeded(), "Solved: 1 of 1");

    let (url, _) = scripted(vec![
        reply("", &[call("show_task", "{}")]),
        failure(400, "the request exceeds the available context size"),
    ]);
    let folder = Folder::new();
    evaluate(&folder, &url, &[]).succeeded();
    assert_eq!(
        (&folder.results()[0]["ended"], &folder.results()[0]["reward"]),
        (&json!("out_of_context"), &json!(0))
    );
}

#[test]
fn a_refused_key_stops_the_run_at_once() {
    let (url, requests) =
        scripted(vec![failure(401, &format!("Incorrect API key provided: {KEY}"))]);
    let folder = Folder::new();
    let done = evaluate(&folder, &url, &["--samples=20", "--jobs=1"]);
    assert!(!done.stderr.contains(KEY));
    done.failed(2, "answered 401 Unauthorized: Incorrect API key provided");
    assert_eq!((requests.lock().unwrap().len(), folder.results().len()), (1, 0));
    assert_has(&folder.run(&["report"]).succeeded(), "Unfinished: 20 of 20 episodes");
    assert_no_file_has_the_key(&folder);

    let mut keyless = folder.command(&["run", "--model=claude-x"]);
    Done::of(keyless.env_remove("ANTHROPIC_API_KEY")).failed(2, "set ANTHROPIC_API_KEY");
}

#[test]
fn an_outage_is_an_error_and_the_next_run_goes_on_from_the_last_reply() {
    let folder = Folder::new();
    let (url, _) =
        scripted(vec![reply("", &[fix()]), failure(502, &format!("bad gateway for {KEY}"))]);
    evaluate(&folder, &url, &["--retries=1"]).failed(1, "502 Bad Gateway");
    assert_eq!(
        (&folder.results()[0]["status"], &folder.results()[0]["reward"]),
        (&json!("error"), &Value::Null)
    );
    assert_no_file_has_the_key(&folder);
    evaluate(&folder, "http://127.0.0.1:1", &["--retries=0"]).failed(1, "Connection refused");

    let (url, requests) = scripted(vec![reply("", &[call("submit", "{}")])]);
    assert_has(&evaluate(&folder, &url, &[]).succeeded(), "Solved: 1 of 1");
    assert_eq!((folder.results().len(), &folder.results()[0]["turns"]), (1, &json!(2)));
    assert_has(&requests.lock().unwrap()[0].to_string(), "Edited calc.go");
}

#[test]
fn anthropics_api_gets_its_key_its_cache_mark_and_its_own_reasoning_back() {
    let answer = |content: Value| {
        let usage =
            json!({ "input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 10 });
        (200, json!({ "content": content, "usage": usage }).to_string().into_bytes())
    };
    let (url, heads) = json_server(move |path, body| {
        assert_eq!(path, "/v1/messages");
        let using = |name: &str, input: Value| json!({ "type": "tool_use", "id": "toolu_1", "name": name, "input": input });
        match &body["messages"].as_array().unwrap()[..] {
            [_] => answer(
                json!([{ "type": "thinking", "thinking": "Hm.", "signature": "signed" }, using("edit_file", json!({ "path": "calc.go", "new_text": FIXED }))]),
            ),
            [_, said, result]
                if said["content"][0]["signature"] == "signed"
                    && result["content"][0]["cache_control"].is_object() =>
            {
                answer(json!([using("submit", json!({}))]))
            }
            _ => failure(400, &body.to_string()),
        }
    });
    let folder = Folder::new();
    assert_has(&evaluate(&folder, &url, &["--api=anthropic"]).succeeded(), "Solved: 1 of 1");
    assert_has(&heads.lock().unwrap()[0], &format!("x-api-key: {KEY}"));
    assert_eq!(
        (&folder.results()[0]["tokens_in"], &folder.results()[0]["tokens_cached"]),
        (&json!(2000), &json!(1800))
    );
}
