//! Episodes through `start`, `call` and `shell`, and their budgets.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use crate::client::Client;
use crate::harness::*;
use crate::provisions;

/// The log without its clock.
fn log(episode: &std::path::Path) -> Vec<Value> {
    let mut records = json_lines(&fs::read_to_string(episode.join("log.jsonl")).unwrap());
    records.iter_mut().for_each(|record| {
        record.as_object_mut().unwrap().retain(|field, _| field != "time" && field != "seconds")
    });
    records
}

#[test]
fn mcp_call_and_the_shell_give_the_same_replies_and_the_same_log() {
    let code = "func Double(n int) int { return n * 2 }";
    let calls = [
        (
            "grep",
            json!({ "pattern": "n + 2", "literal": "true" }),
            "grep 'n + 2' literal=true".to_owned(),
        ),
        (
            "read_file",
            json!({ "path": "calc.go", "start_line": "2", "end_line": "3" }),
            "read_file calc.go 2 3".into(),
        ),
        ("read_file", json!({ "path": "nope" }), "read_file {\"path\": \"nope\"}".into()),
        (
            "apply_decl_edit",
            json!({ "path": "calc.go", "code": code }),
            format!("apply_decl_edit calc.go '{code}'"),
        ),
        ("go_build", json!({ "packages": [".", "./..."] }), "go_build . ./...".into()),
        ("submit", json!({}), "submit".into()),
        ("submit", json!({}), "submit".into()),
        (
            "edit_file",
            json!({ "path": "late.txt", "new_text": "x" }),
            "edit_file late.txt new_text=x".into(),
        ),
    ];
    let folders = [Folder::new(), Folder::new(), Folder::new()];
    folders.iter().for_each(|folder| folder.write_rows("tasks.jsonl", &[calc(&[])]));

    let mut client = folders[0].serve(&calc(&[]), &[]);
    let over_mcp: String = calls
        .iter()
        .map(|(tool, arguments, _)| client.call(tool, arguments.clone()) + "\n")
        .collect();
    assert_has(
        &over_mcp,
        "Solved. Score: 1. The episode is over.\nSolved. Score: 1. The episode is over.\nrefused: Solved.",
    );

    let episode = folders[1].run(&["start", "tasks.jsonl"]).succeeded();
    fs::remove_file(folders[1].path("tasks.jsonl")).unwrap();
    let replies = calls.iter().map(|(tool, arguments, _)| {
        folders[1].run(&["call", episode.trim(), tool, &arguments.to_string()])
    });
    let through_call: String = replies
        .map(|done| {
            format!("{}{}", if done.code == Some(1) { "refused: " } else { "" }, done.stdout)
        })
        .collect();
    assert_eq!(through_call, over_mcp);

    folders[2]
        .write("typed", calls.iter().map(|(.., line)| format!("{line}\n")).collect::<String>());
    let typed = fs::File::open(folders[2].path("typed")).unwrap();
    assert_eq!(
        Done::of(folders[2].command(&["shell", "tasks.jsonl"]).stdin(typed)).succeeded(),
        over_mcp.replace("refused: ", "")
    );

    for (folder, sealed) in folders.iter().zip([true, false, false]) {
        assert_eq!(log(&folder.episodes()[0]), log(&folders[0].episodes()[0]));
        let [result] = &folder.results()[..] else { panic!("one result was expected") };
        let fields = [
            "format",
            "task",
            "sample",
            "status",
            "reward",
            "reason",
            "bugs_fixed",
            "bugs",
            "upstream_pass",
            "sealed",
            "regressions",
            "calls",
        ];
        assert_eq!(
            json!(fields.map(|field| &result[field])),
            json!([1, "calc", 0, "solved", 1, null, 1, 1, true, sealed, [], 6])
        );
    }
}

#[test]
fn an_episode_moves_between_interfaces_and_loses_its_seal_on_the_way() {
    let folder = Folder::new();
    let mut client = folder.serve(&calc(&[]), &[]);
    client
        .call("edit_file", json!({ "path": "calc.go", "old_text": "n + 2", "new_text": "n - 2" }));
    let episode = folder.episodes().remove(0).display().to_string();
    folder
        .run(&[
            "call",
            &episode,
            "edit_file",
            r#"{"path": "calc.go", "old_text": "-", "new_text": "*"}"#,
        ])
        .succeeded();
    assert_has(&client.call("read_file", json!({ "path": "calc.go" })), "n * 2");
    drop(client);
    assert_eq!(folder.results(), [] as [Value; 0]);
    assert_has(
        &Client::connect(&mut folder.command(&["serve", "--episode", &episode]))
            .call("submit", json!({})),
        "Solved",
    );
    assert_eq!(folder.results()[0]["sealed"], false);
    assert_eq!(folder.submit(&calc(&[]), &[], &[])["sample"], 1);

    folder.run(&["call", &episode, "grep", "{oops"]).failed(2, "must be a JSON object");
    folder.run(&["call", "fixbay-out", "submit"]).failed(2, "is not an episode's folder");
}

#[test]
fn an_episode_that_runs_out_of_calls_is_graded_as_it_stands() {
    let folder = Folder::new();
    let mut client = folder.serve(&calc(&[]), &["--max-calls", "2"]);
    assert!(client.call("read_file", json!({ "path": "." })).ends_with("[1 call left]"));
    assert_has(
        &client.call("edit_file", json!({ "path": "calc.go", "new_text": FIXED })),
        "That was the last call",
    );
    eventually("the verdict", || !folder.results().is_empty());
    assert_has(
        &client.call("edit_file", json!({ "path": "calc.go", "new_text": BUGGY })),
        "refused: Solved. Score: 1. The episode is over: its calls ran out",
    );
    assert_eq!(
        folder.results().iter().map(|it| &it["ended"]).collect::<Vec<_>>(),
        ["out_of_calls"]
    );
}

#[test]
fn an_idle_episode_that_runs_out_of_time_is_graded_as_it_stands() {
    let folder = Folder::new();
    let mut client = folder.serve(&calc(&[]), &["--max-seconds", "2"]);
    // The clock starts with the first call.
    std::thread::sleep(Duration::from_millis(2500));
    assert_has(
        &client.call("edit_file", json!({ "path": "calc.go", "new_text": FIXED })),
        "Edited",
    );
    eventually("the verdict", || !folder.results().is_empty());
    assert_eq!(
        [&folder.results()[0]["status"], &folder.results()[0]["ended"]],
        ["solved", "out_of_time"]
    );
}

#[test]
fn the_built_in_tasks_are_solved_by_the_gold_agent_and_not_by_the_empty_one() {
    let Some(folder) = crate::walk::folder() else { return };
    for setting in ["--setting=agentic", "--setting=bash"] {
        assert_has(
            &folder.run(&["run", "--agent=gold", setting]).succeeded(),
            "Solved: 9 of 9 (100.0%) tasks",
        );
    }
    assert_has(&folder.run(&["run", "--agent", "empty"]).succeeded(), "Attempts: 9 unsolved.");
}

#[test]
fn bash_has_codewalks_budgets_and_keeps_the_ends_of_a_long_output() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::new();
    let mut client = folder.serve(&calc(&[]), &["--setting=bash", "--timeout=3"]);
    let reply =
        client.call("bash", json!({ "command": "seq 100000; seq 5000 >&2; echo last >&2" }));
    assert!(
        reply.starts_with("exit code 0\n1\n2\n")
            && reply.ends_with("5000\nlast")
            && reply.len() < 6100,
        "{reply}"
    );
    let reply =
        client.call("bash", json!({ "command": "git log --format=%s; touch kept; sleep 30" }));
    assert_eq!(reply, "The command was stopped at the time limit of 3 s.\nbase");
    let episode = &folder.episodes()[0];
    assert_eq!(
        folder
            .run(&["call", episode.to_str().unwrap(), "bash", r#"{"command": "ls kept"}"#])
            .succeeded(),
        "exit code 0\nkept\n"
    );
    let described: serde_json::Value =
        serde_json::from_slice(&std::fs::read(episode.join("episode.json")).unwrap()).unwrap();
    assert_eq!(
        described["rules"],
        json!({ "setting": "bash", "max_calls": 100, "max_seconds": 1500 })
    );
}
