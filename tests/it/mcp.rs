//! The protocol: clients of both eras, schemas, progress, cancelling and time limits.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::client::text;
use crate::harness::*;

pub const PYTHON_SDK: &str = "mcp==2.4.1";

#[test]
fn the_official_python_sdk_plays_an_episode_in_both_eras() {
    let Some(programs) = crate::provisions::environment(&[PYTHON_SDK]) else { return };
    for (mode, revision) in [("legacy", "2025-11-25"), ("auto", "2026-07-28")] {
        let folder = Folder::new();
        let mut python = Command::new(programs.join("python"));
        python
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/play.py"))
            .args([mode, BINARY, "serve", "--task", "book", "--cache"]);
        assert_eq!(
            Done::of(python.arg(&folder.cache).arg("--out").arg(folder.path("fixbay-out")))
                .succeeded()
                .trim(),
            revision
        );
        assert_eq!(folder.results()[0]["status"], "solved");
    }
}

#[test]
fn the_tool_list_is_small_and_its_schemas_are_flat() {
    let list = Folder::new().serve(&calc(&[]), &[]).request("tools/list", json!({}));
    assert!(list.to_string().len() < 6000, "{} bytes", list.to_string().len());
    let tools = list["tools"].as_array().unwrap();
    assert_eq!(tools.len(), 8);
    for tool in tools {
        let schema = tool["inputSchema"].as_object().unwrap();
        assert!(
            tool["outputSchema"].is_null()
                && schema.keys().all(|key| ["type", "properties", "required"].contains(&&**key)),
            "{tool}"
        );
        for property in schema["properties"].as_object().unwrap().values() {
            assert!(
                ["string", "integer", "boolean", "array"]
                    .contains(&property["type"].as_str().unwrap())
            );
            assert_eq!(
                property["type"] == "array",
                property["items"] == json!({ "type": "string" })
            );
            assert!(
                property
                    .as_object()
                    .unwrap()
                    .keys()
                    .all(|key| ["type", "items", "description"].contains(&&**key))
            );
        }
    }
}

#[test]
fn the_server_answers_while_preparation_is_stuck() {
    let silent_proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut folder = Folder::new();
    folder.env.push(("GOPROXY", format!("http://{}", silent_proxy.local_addr().unwrap())));
    let row = calc(&[("go.mod", &format!("{GO_MOD}\nrequire example.com/slow v1.0.0\n"))]);
    let mut client = folder.serve(&row, &["--call-timeout", "5"]);
    let _download = silent_proxy.accept().unwrap();

    assert_has(client.greeting["instructions"].as_str().unwrap(), "Double is wrong");
    let build = client
        .request("tools/call", json!({ "name": "go_build", "_meta": { "progressToken": "p" } }));
    assert_has(&text(&build), "refused: The repository is still being prepared");
    assert_eq!(client.notifications[0]["params"]["progressToken"], "p");
    assert_has(&client.call("read_file", json!({ "path": "calc.go" })), "func Double");
    assert_has(&client.call("submit", json!({})), "refused: Grading is still going on");
}

#[test]
fn a_long_call_can_be_cancelled_and_ends_by_itself_in_time() {
    let sleeper = go_file(
        "os/exec testing",
        "func TestSleep(t *testing.T) { exec.Command(\"sleep\", \"600.25\").Run() }",
    );
    let (folder, row) = (Folder::new(), calc(&[("sleep_test.go", &sleeper)]));
    let mut client = folder.serve(&row, &[]);
    // Only the agent's own run may be the one that sleeps.
    client.call(
        "edit_file",
        json!({ "path": "sleep_test.go", "old_text": "600.25", "new_text": "600.75" }),
    );
    let id = client.begin("tools/call", json!({ "name": "go_test_visible" }));
    eventually("the test starts", || processes_with("600.75") == 1);
    client.send(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }));
    eventually("the test is killed", || processes_with("600.75") == 0);

    let id = client.begin(
        "tools/call",
        json!({ "name": "edit_file", "arguments": { "path": "calc.go", "new_text": FIXED } }),
    );
    client.wait(id);
    client.send(json!({ "method": "notifications/cancelled", "params": { "requestId": id } }));
    assert_has(&client.call("show_task", json!({})), "+func Double(n int) int { return n * 2 }");

    let reply = folder.serve(&row, &["--call-timeout", "10"]).call("go_test_visible", json!({}));
    assert_has(
        &reply,
        "was stopped at the time limit of one call.\n  at calc.TestSleep (sleep_test.go:",
    );
}

#[test]
fn calls_sent_together_run_in_order_and_a_submit_outlives_its_client() {
    let folder = Folder::new();
    let mut client = folder.serve(&calc(&[]), &[]);
    for (old, new) in [("+ 2", "+ 3"), ("+ 3", "- 3"), ("- 3", "* 2")] {
        client.begin("tools/call", json!({ "name": "edit_file", "arguments": { "path": "calc.go", "old_text": old, "new_text": new } }));
    }
    client.begin("tools/call", json!({ "name": "submit" }));
    eventually("the end is logged", || {
        fs::read_to_string(folder.episodes()[0].join("log.jsonl"))
            .is_ok_and(|log| log.contains("\"end\""))
    });
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&client.server),
        rustix::process::Signal::TERM,
    )
    .unwrap();
    assert!(client.server.wait().unwrap().success());
    assert_eq!(folder.results()[0]["status"], "solved");
}
