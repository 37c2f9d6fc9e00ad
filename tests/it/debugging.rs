//! Piped shells, operators' commands, `replay`, `show` and `config`.

use std::fs;
use std::io::Read;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::client::Client;
use crate::harness::*;

const FIX: &str = "edit_file calc.go 'n + 2' 'n * 2'";

fn pipe(folder: &Folder, arguments: &[&str], lines: &[&str]) -> Done {
    folder.write_rows("tasks.jsonl", &[calc(&[])]);
    folder.write("typed", lines.join("\r\n"));
    Done::of(
        folder
            .command(arguments)
            .env_remove("VISUAL")
            .stdin(fs::File::open(folder.path("typed")).unwrap()),
    )
}

fn only_episode(folder: &Folder) -> String {
    let [episode] = &folder.episodes()[..] else { panic!("one episode was expected") };
    episode.display().to_string()
}

fn last_line(printed: &str) -> &str {
    printed.lines().last().unwrap()
}

#[test]
fn an_episode_in_which_an_operator_looked_counts_in_no_score() {
    let folder = Folder::new();
    let lines = [
        "edit_file calc.go 'n + 2' 'n + 3'",
        ":grade",
        ":gold",
        ":tests",
        ":sh cat calc.go; exit 3",
        "undo",
        FIX,
        "submit",
    ];
    let printed = pipe(&folder, &["shell", "tasks.jsonl"], &lines).succeeded();
    for text in [
        "--- FAIL: TestDouble",
        "+func Double(n int) int { return n * 2 }",
        "+func TestDouble",
        "n + 3 }\nThe command exited with status 3.",
        "Solved",
    ] {
        assert_has(&printed, text);
    }
    folder.run(&["replay", &only_episode(&folder)]).succeeded();
    assert!(folder.results().iter().all(|it| it["assisted"] == true && it["sealed"] == false));
    let report = folder.run(&["report"]).succeeded();
    assert_has(&report, "Left out, since an operator's command was used: 1 episode.");
    assert!(!report.contains("1 solved"), "{report}");

    // Looking after the end changes nothing.
    let folder = Folder::new();
    pipe(&folder, &["shell", "tasks.jsonl"], &[FIX, "submit", ":gold", "undo"]).succeeded();
    assert_has(&folder.run(&["report"]).succeeded(), "Solved: 1 of 1");
}

#[test]
fn work_by_hand_cannot_count_as_a_runs() {
    let (folder, (url, _)) = (Folder::new(), web_server(|_| (503, Vec::new())));
    folder.write_rows("tasks.jsonl", &[calc(&[])]);
    let run = |url: &str| {
        folder.run(&[
            "run",
            "tasks.jsonl",
            "--out=fixbay-out",
            "--model=m",
            "--retries=0",
            "--base-url",
            url,
        ])
    };
    run(&url).failed(1, "503");
    let episode = only_episode(&folder);
    pipe(&folder, &["shell", "--episode", &episode], &[FIX])
        .failed(2, "unfinished episode of a run");
    folder.run(&["call", &episode, "submit"]).failed(2, "unfinished episode of a run");
    assert_has(
        &pipe(&folder, &["replay", &episode, "--shell"], &[FIX, "submit"]).succeeded(),
        "Solved",
    );
    let (url, _) = web_server(|_| crate::models::reply("", &[crate::models::call("submit", "{}")]));
    assert_has(&run(&url).succeeded(), "Solved: 0 of 1");
}

#[test]
fn edit_keeps_a_refused_text_and_follows_a_rename() {
    let mut folder = Folder::new();
    folder.env.push((
        "EDITOR",
        "sed -i -e 's/func Double/func Twice/' -e '/{ {/{s/{ {/{/;b}' -e 's/{/{ {/'".into(),
    ));
    let done = pipe(
        &folder,
        &["shell", "tasks.jsonl"],
        &["edit calc.go Double", "edit calc.go Double", "cat calc.go"],
    );
    assert_has(&done.stderr, "Your text is kept");
    assert!(done.succeeded().ends_with("2\t\n3\tfunc Twice(n int) int { return n + 2 }\n"));

    for setting in ["agentic", "bash"] {
        folder.env.push(("EDITOR", "sed -i s/+/*/".into()));
        let lines = ["edit calc.go", "edit calc.go", "undo", "diff", "edit calc.go", "submit"];
        let printed =
            pipe(&folder, &["shell", "tasks.jsonl", "--setting", setting], &lines).succeeded();
        ["No change.\nUndid call 1.", "No changes yet.", "Solved"]
            .into_iter()
            .for_each(|text| assert_has(&printed, text));
    }
    pipe(&folder, &["shell", "tasks.jsonl"], &["raed calc.go", "submit"])
        .failed(2, "no command `raed`");
}

#[test]
fn a_replay_gives_the_same_patch_and_verdict_or_a_branch() {
    let folder = Folder::new();
    let lines =
        ["cat calc.go", "edit_file calc.go 'n + 2' n", "undo", FIX, "cat nope", "b", "submit"];
    pipe(&folder, &["shell", "tasks.jsonl"], &lines).succeeded();
    let original = only_episode(&folder);
    fs::remove_file(folder.path("tasks.jsonl")).unwrap();
    let printed = folder.run(&["replay", &original]).succeeded();
    assert_has(
        &printed,
        "Replayed 7 calls; 0 differed from the log.\nThe verdict is solved; the original's is solved.",
    );
    let patch = |episode: &str| fs::read_to_string(format!("{episode}/patch.diff")).unwrap();
    assert!(last_line(&printed) != original && patch(last_line(&printed)) == patch(&original));
    assert!(original.ends_with(folder.results()[1]["replay_of"].as_str().unwrap()));

    let branch = folder.run(&["replay", &original, "--to", "2"]).succeeded();
    assert_has(&folder.run(&["call", last_line(&branch), "submit"]).succeeded(), "Not solved");
    assert_has(
        &pipe(&folder, &["replay", &original, "--to=3", "--shell"], &["diff"]).succeeded(),
        "No changes yet.",
    );
    let mut agent =
        Client::connect(&mut folder.command(&["replay", &original, "--to=4", "--serve"]));
    assert_has(&agent.call("undo", json!({})), "refused: no tool `undo`");
    assert_has(&agent.call("submit", json!({})), "Solved");
    folder.run(&["replay", &original, "--to=8"]).failed(2, "the episode has 7 calls");
}

#[test]
fn a_replay_shows_what_differs_and_keeps_the_logged_files_and_ending() {
    let folder = Folder::new();
    let lines = ["bash date +%N | tee now", "bash date +%N", "bash sed -i s/+/*/ calc.go"];
    pipe(&folder, &["shell", "tasks.jsonl", "--setting=bash", "--max-calls=3"], &lines).succeeded();
    let printed = folder.run(&["replay", &only_episode(&folder)]).succeeded();
    assert_has(
        &printed,
        "[1] bash command='date +%N | tee now'\nIt now changes the files in another way.",
    );
    assert_has(&printed, "[2] bash command='date +%N'\n@@");
    assert_has(&printed, "2 differed");
    let [first, second] = &folder.results()[..] else { panic!("two results were expected") };
    let patch = |result: &Value| {
        fs::read(folder.path("fixbay-out").join(result["patch"].as_str().unwrap())).unwrap()
    };
    assert!(
        patch(first) == patch(second) && second["ended"] == "out_of_calls" && second["reward"] == 1
    );
}

#[test]
fn show_follows_an_episode_while_it_is_live() {
    let folder = Folder::new();
    let mut client = folder.serve(&calc(&[]), &[]);
    client.call("edit_file", json!({ "path": "calc.go", "new_text": FIXED }));
    let episode = only_episode(&folder);
    let mut show = folder
        .command(&["show", &episode])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    show.stderr.take().unwrap().read_exact(&mut [0]).unwrap();
    client.call("grep", json!({ "pattern": "Double" }));
    client.call("submit", json!({}));
    let printed = String::from_utf8(show.wait_with_output().unwrap().stdout).unwrap();
    for text in [
        "Double is wrong",
        "[1] edit_file path=calc.go new_text=(3 lines)",
        "  | package calc",
        "[2] grep pattern=Double",
        "Verdict: solved",
    ] {
        assert_has(&printed, text);
    }
    let idle = folder.run(&["start", "tasks.jsonl"]).succeeded();
    assert_has(&folder.run(&["show", idle.trim()]).succeeded(), "The episode is open.");
}

/// Starts the server as a client would: from another folder, with next to no environment.
fn connect(client: &str, config: &str) -> Client {
    let config: Value = match client {
        "codex" => toml_edit::de::from_str(config).unwrap(),
        _ => serde_json::from_str(config).unwrap(),
    };
    let server = ["mcpServers", "mcp_servers", "mcp"]
        .into_iter()
        .find_map(|key| config[key].get("fixbay"))
        .unwrap();
    let words = [&server["command"], &server["args"]]
        .into_iter()
        .flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
    let words: Vec<_> = words.filter_map(Value::as_str).collect();
    Client::connect(
        Command::new(words[0])
            .args(&words[1..])
            .current_dir("/")
            .env_clear()
            .envs(
                std::env::vars()
                    .filter(|(name, _)| ["PATH", "FIXBAY_GO_ARCHIVE"].contains(&&**name)),
            )
            .stderr(Stdio::piped()),
    )
}

#[test]
fn each_clients_configuration_starts_a_server() {
    let folder = Folder::new();
    folder.write_rows("my tasks.jsonl", &[calc(&[])]);
    for client in ["claude", "codex", "gemini", "opencode", "cursor"] {
        let config = folder
            .run(&["config", client, "my tasks.jsonl", "--max-calls=7", "--strict"])
            .succeeded();
        assert_has(&connect(client, &config).call("show_task", json!({})), "6 calls left");
    }
    assert_eq!(folder.episodes().len(), 5);

    let config = folder.run(&["config", "cursor", "my tasks.jsonl", "--one-episode"]).succeeded();
    connect("cursor", &config).call("edit_file", json!({ "path": "calc.go", "new_text": FIXED }));
    assert_has(&connect("cursor", &config).call("submit", json!({})), "Solved");
    assert_eq!(folder.results()[0]["sealed"], true);
}

#[test]
fn bash_completes_commands_and_options() {
    let script = format!(
        "source <({BINARY} completions bash); COMP_WORDS=(fixbay replay --sh); COMP_CWORD=2; _fixbay fixbay --sh replay; echo ${{COMPREPLY[*]}}"
    );
    assert_eq!(Done::of(Command::new("bash").args(["-c", &script])).succeeded(), "--shell\n");
}
