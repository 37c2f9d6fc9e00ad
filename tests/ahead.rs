//! Work done while the agent thinks: that it is used, gives way, and changes nothing.
//!
//! It needs idle cores, so these tests are a program of their own, and take turns.

#[allow(dead_code)]
#[path = "it/client.rs"]
mod client;
#[allow(dead_code)]
#[path = "it/harness.rs"]
mod harness;
#[allow(dead_code)]
#[path = "it/provisions.rs"]
mod provisions;

use std::fs;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::client::Client;
use crate::harness::*;

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A server whose log says what it has done ahead.
fn serve(folder: &Folder, mut command: Command) -> Client {
    Client::connect(
        command.env("FIXBAY_LOG", "info").stderr(fs::File::create(folder.path("log")).unwrap()),
    )
}

fn times_done(folder: &Folder, tool: &str) -> usize {
    fs::read_to_string(folder.path("log"))
        .unwrap()
        .lines()
        .filter(|line| line.contains("done ahead") && line.contains(tool))
        .count()
}

fn prepared(row: &Value) -> (Folder, Client) {
    let folder = Folder::new();
    assert_eq!(folder.finding(&["prepare"], row)["status"], "valid");
    let client = serve(&folder, folder.command(&["serve", "tasks.jsonl"]));
    (folder, client)
}

fn write(client: &mut Client, path: &str, text: &str) {
    client.call("edit_file", json!({ "path": path, "new_text": text }));
}

#[test]
fn a_result_is_handed_over_once_and_only_for_the_files_that_it_is_of() {
    let _turn = turn();
    let (folder, mut client) = prepared(&calc(&[(
        "clock_test.go",
        &test("fmt time", "TestClock", "fmt.Println(time.Now().UnixMicro(), Double(5))"),
    )]));
    // Whether the test ran before it was asked for, and what it got.
    let ask = |client: &mut Client, arguments: Value| {
        let now = UNIX_EPOCH.elapsed().unwrap().as_micros();
        let reply = client.call("go_test_visible", arguments);
        let numbers: Vec<u128> =
            reply.split_whitespace().map_while(|word| word.parse().ok()).collect();
        (numbers[0] < now, numbers[1])
    };
    assert_eq!(ask(&mut client, json!({ "run": "Clock" })), (false, 7));
    write(&mut client, "calc.go", FIXED);
    eventually("the tests run ahead", || times_done(&folder, "go_test_visible") == 1);
    assert_eq!(ask(&mut client, json!({ "run": "Clock", "packages": "./..." })), (true, 10));
    assert_eq!(ask(&mut client, json!({ "run": "Clock" })), (false, 10));

    eventually("the grader compiles ahead", || times_done(&folder, "submit") == 1);
    write(&mut client, "calc.go", &FIXED.replace('*', "-"));
    assert_has(&client.call("submit", json!({})), "Not solved");
}

#[test]
fn nothing_of_the_hidden_tests_is_touched_before_submit() {
    let _turn = turn();
    let (package, mut row) = (format!("secret{}", std::process::id()), calc(&[]));
    row["packages"] = json!([package]);
    row["tests"] = json!({ format!("{package}/hidden_test.go"): test("example.com/calc", "TestDouble", "if calc.Double(5) != 10 { t.Fail() }") });
    let (folder, mut client) = prepared(&row);
    write(&mut client, "calc.go", FIXED);
    eventually("the grader compiles ahead", || {
        assert_eq!(processes_with(&package), 0);
        times_done(&folder, "submit") == 1
    });
    let submitted = client.begin("tools/call", json!({ "name": "submit" }));
    eventually("the hidden tests are built", || processes_with(&package) > 0);
    assert_has(&client.wait(submitted).unwrap().to_string(), "Solved");
}

#[test]
fn a_graded_run_that_the_agent_could_have_watched_is_made_again() {
    let _turn = turn();
    let Some(python) = provisions::pytest() else { return };
    let folder = Folder::new();
    let mut client = serve(&folder, folder.command(&["serve", "--task=spans", "--env", &python]));
    write(&mut client, "more.py", "MORE = 1\n");
    eventually("the grader runs ahead", || times_done(&folder, "submit") == 1);
    client.call("py_test_visible", json!({ "tests": ["tests"] }));
    eventually("it runs again", || times_done(&folder, "submit") == 2);
}

#[test]
fn work_ahead_gives_way_to_an_edit_and_to_anyone_who_waits() {
    let _turn = turn();
    let (folder, mut client) = prepared(&calc(&[]));
    let [ahead, awaited] = [300, 301].map(|seconds| format!("{seconds}.{}", std::process::id()));
    let sleeps = |marker: &str| {
        test("os/exec", "TestSleep", &format!("exec.Command(\"sleep\", {marker:?}).Run()"))
    };
    write(&mut client, "sleep_test.go", &sleeps(&ahead));
    eventually("the test runs ahead", || processes_with(&ahead) == 1);

    // One more than there are lanes, each in a process of its own.
    let others: Vec<_> = (0..=fixbay_sandboxes::host::cores().div_ceil(2))
        .map(|_| {
            let mut other =
                Client::connect(&mut folder.command(&["serve", "tasks.jsonl", "--no-ahead"]));
            write(&mut other, "sleep_test.go", &sleeps(&awaited));
            other.begin("tools/call", json!({ "name": "go_test_visible" }));
            other
        })
        .collect();
    eventually("it gives way", || {
        processes_with(&awaited) == others.len() && processes_with(&ahead) == 0
    });
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(processes_with(&ahead), 0);
    drop(others);
    eventually("it is taken up again", || processes_with(&ahead) == 1);
    client.call("edit_file", json!({ "path": "sleep_test.go", "delete": true }));
    eventually("the edit drops it", || processes_with(&ahead) == 0);
}

/// Plays each cheat and honest fix with all work done ahead, and replays it, which does none.
fn same_as_the_plain_path(folder: &Folder, selection: &[&str], every: usize) {
    folder
        .run(&[&["verify", "--cheats", "--runs=2", "--out=suite"], selection].concat())
        .succeeded();
    let variants = json_lines(&fs::read_to_string(folder.path("suite/results.jsonl")).unwrap());
    for variant in variants.iter().step_by(every) {
        // A shell can apply any patch. The episode then goes on with the usual tools.
        let source: Vec<_> =
            selection.iter().copied().filter(|word| !word.starts_with("--task")).collect();
        let start = [
            &["start", "--setting=bash", "--task", variant["task"].as_str().unwrap()],
            &source[..],
        ]
        .concat();
        let episode = folder.run(&start).succeeded().trim().to_owned();
        let patch =
            fs::read(folder.path("suite").join(variant["patch"].as_str().unwrap())).unwrap();
        let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, patch);
        folder.write(
            "call",
            json!({ "command": format!("base64 -d <<END | git apply\n{encoded}\nEND") })
                .to_string(),
        );
        Done::of(
            folder
                .command(&["call", &episode, "bash", "-"])
                .stdin(fs::File::open(folder.path("call")).unwrap()),
        )
        .succeeded();
        let described = fs::read_to_string(format!("{episode}/episode.json")).unwrap();
        fs::write(format!("{episode}/episode.json"), described.replace("\"bash\"", "\"agentic\""))
            .unwrap();

        let mut client = serve(folder, folder.command(&["serve", "--episode", &episode]));
        let language = if client.greeting.to_string().contains("This Go") { "go" } else { "py" };
        if client.call("show_task", json!({})).ends_with("No changes yet.") {
            continue;
        }
        for tool in
            [format!("{language}_build"), format!("{language}_test_visible"), "submit".into()]
        {
            eventually(&format!("{tool} is done ahead for {variant}"), || {
                times_done(folder, &tool) == 1
            });
            client.call(&tool, json!({}));
        }
        let replayed = folder.run(&["replay", &episode]).succeeded();
        let [.., ahead, plain] = &folder.results()[..] else { panic!("two results were expected") };
        for field in ["status", "bugs_fixed", "upstream_pass", "regressions", "dropped"] {
            assert_eq!(ahead[field], plain[field], "{field} of {variant}");
        }
        assert_eq!(ahead["reward"], variant["reward"], "{variant}");
        // Only the shell's call, which these tools lack.
        assert!(replayed.contains("; 1 differed"), "{variant}: {replayed}");
        println!("same: {} {}", variant["task"], variant["agent"]);
    }
}

/// `SELECTION='FILE --repos=DIR --task=ID'` tries all variants of other tasks.
#[test]
#[ignore = "slow"]
fn cheats_and_honest_fixes_fare_as_on_the_plain_path() {
    let _turn = turn();
    if let Ok(selection) = std::env::var("SELECTION") {
        let mut folder = Folder::new();
        (folder.cache, folder.env) = (std::env::var_os("FIXBAY_CACHE").unwrap().into(), Vec::new());
        return same_as_the_plain_path(&folder, &selection.split(' ').collect::<Vec<_>>(), 1);
    }
    same_as_the_plain_path(&Folder::new(), &["--task=book"], 5);
    if let Some(python) = crate::provisions::pytest() {
        same_as_the_plain_path(&Folder::new(), &["--task=spans", "--env", &python], 10);
    }
}
