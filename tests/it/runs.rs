//! Runs: their plan, resuming, shards, agents that are programs, and what they export.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::harness::*;
use crate::models::{call, fix, reply};
use crate::provisions;

/// Tasks that differ only in their ids, and so are prepared once.
pub fn copies(count: usize) -> Vec<Value> {
    let copy = |number| {
        let mut row = calc(&[]);
        row["id"] = format!("calc-{number}").into();
        row
    };
    (0..count).map(copy).collect()
}

#[test]
fn a_run_that_is_killed_again_and_again_asks_the_model_nothing_twice() {
    let Some(()) = provisions::git() else { return };
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = asked.clone();
    let (url, _) = json_server(move |_, body| {
        counter.fetch_add(1, Ordering::Relaxed);
        match (body["messages"].as_array().unwrap().len(), body["seed"] == 0) {
            (2, true) => reply("", &[fix(), call("go_build", "{}")]),
            (2, false) => reply("", &[call("go_build", r#"{"packages": ["."]}"#)]),
            _ => reply("", &[call("submit", "{}")]),
        }
    });
    let folder = Folder::new();
    folder.write_rows("tasks.jsonl", &copies(4));
    let arguments = [
        "run",
        "tasks.jsonl",
        "--out=fixbay-out",
        "--model=m",
        "--base-url",
        &url,
        "--samples=2",
        "--seed=0",
        "--jobs=2",
    ];
    for requests in [3, 7, 11] {
        let mut run =
            folder.command(&arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the run gets further", || asked.load(Ordering::Relaxed) >= requests);
        run.kill().and_then(|()| run.wait()).unwrap();
    }
    assert_has(&folder.run(&arguments).succeeded(), "Attempts: 4 solved, 4 unsolved.");
    let results = folder.results();
    assert!(
        results.len() == 8
            && results
                .iter()
                .all(|it| it["reward"] == u8::from(it["sample"] == 0) && it["turns"] == 2),
        "{results:?}"
    );
    // Only a request that was under way at a kill is made again.
    let total = asked.load(Ordering::Relaxed);
    assert!((16..=22).contains(&total), "{total}");
    assert_has(&folder.run(&arguments).stderr, "8 episodes planned, 0 to play");
    assert_eq!(asked.load(Ordering::Relaxed), total);

    let graded = folder.run(&[
        "grade",
        "tasks.jsonl",
        "--predictions=fixbay-out/predictions.jsonl",
        "--out=again",
    ]);
    assert_has(&graded.succeeded(), "Attempts: 4 solved, 4 unsolved.");
}

#[test]
fn changed_settings_or_rows_are_refused_on_an_old_folder() {
    let folder = Folder::new();
    folder.write_rows("tasks.jsonl", &copies(2));
    let run =
        |options: &[&str]| folder.run(&[&["run", "tasks.jsonl", "--out=out"], options].concat());
    run(&["--agent=empty", "--task=calc-0"]).succeeded();
    run(&["--agent=gold"]).failed(
        2,
        "its run had --agent \"empty\", and this one has \"gold\"; choose another --out",
    );
    run(&["--agent=empty", "--max-calls=5"]).failed(2, "--max-calls 200");
    assert_has(
        &run(&["--agent=empty", "--samples=2", "--jobs=1"]).stderr,
        "4 episodes planned, 3 to play",
    );

    // A crash can cut a line inside a character.
    let results = fs::read(folder.path("out/results.jsonl")).unwrap();
    folder.write("out/results.jsonl", [&results[..], b"{\"reason\":\"\xc3"].concat());
    folder.write("tasks.jsonl", serde_json::to_string_pretty(&copies(2)).unwrap());
    run(&["--agent=empty"]).succeeded();
    folder.write("tasks.jsonl", copies(1)[0].to_string().replace("is wrong", "is off"));
    run(&["--agent=empty"]).failed(2, "another row for calc-0");

    folder.submit(&calc(&[]), &[], &[]);
    folder
        .run(&["run", "tasks.jsonl", "--agent=empty", "--out=fixbay-out"])
        .failed(2, "results that are not from a run");
    folder.run(&["run"]).failed(2, "choose an agent");
    folder.run(&["run", "--agent=gold", "--shard=4/3"]).failed(2, "I/N");
}

#[test]
fn shards_cover_each_task_once_and_report_joins_them() {
    let (folder, mut rows) = (Folder::new(), copies(9));
    for shard in ["1/3", "2/3", "3/3"] {
        // A task's shard does not depend on the order of the rows.
        rows.rotate_left(2);
        folder.write_rows("tasks.jsonl", &rows);
        folder.run(&["run", "tasks.jsonl", "--agent=empty", "--shard", shard]).succeeded();
        assert_eq!(
            folder.run(&["report"]).succeeded().contains("of the file's 9 tasks"),
            shard != "3/3"
        );
    }
    let report = folder.run(&["report", "--json"]).lines().remove(0);
    assert_eq!(report["runs"].as_array().unwrap().len(), 1);
    assert_eq!(
        (&report["runs"][0]["score"]["tasks"], &report["runs"][0]["score"]["attempts"]),
        (&json!(9), &json!({ "unsolved": 9 }))
    );
}

#[test]
fn tasks_are_filtered_by_level_and_status() {
    let ids = |options: &[&str]| {
        let listed = Folder::new().run(&[&["tasks", "--json"], options].concat()).lines();
        listed
            .iter()
            .map(|task| task["task"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(ids(&["--level=2", "--level=3"]), "ring_x2 slug_x3 stock_x2 tally_x3");
    assert_eq!(ids(&["--status=compile_error"]), "ports");
    Folder::new().run(&["tasks", "--level=9"]).failed(2, "no chosen task has that --level");
}

/// An agent in a few lines of Python. It finds its server in the ready config file.
const AGENT: &str = r#"
import json, os, subprocess, sys, time, urllib.request
url = json.load(open(os.environ["FIXBAY_MCP_CONFIG"]))["mcpServers"]["fixbay"]["url"]
assert url == os.environ["FIXBAY_MCP_URL"] and "Double is wrong" in sys.stdin.read()
def call(name, **arguments):
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
print("my key is", os.environ["SOME_API_KEY"], flush=True)
plan = open("plan").read().split()
if "fix" in plan: call("edit_file", path="calc.go", old_text="n + 2", new_text="n * 2")
if "look" in plan: call("show_task")
if "submit" in plan: call("submit")
if "linger" in plan: subprocess.run(["timeout", "200", "sleep", "100.625"])
if "overflow" in plan: sys.exit("Prompt is too long")
sys.exit("rate limit reached" if "crash" in plan else 0)
"#;

#[test]
fn an_agents_program_is_judged_only_on_what_it_did() {
    let Some(()) = provisions::program("python3", &["--version"]) else { return };
    let mut folder = Folder::new();
    folder.env.push(("SOME_API_KEY", "key-20d4a1b7".into()));
    folder.write("agent.py", AGENT);
    folder.write_rows("tasks.jsonl", &[calc(&[])]);
    let command = |out: &str| {
        folder.command(&[
            "run",
            "tasks.jsonl",
            "--agent-cmd=python3 agent.py",
            "--max-seconds=30",
            "--out",
            out,
        ])
    };
    let play = |plan: &str, out: &str| {
        folder.write("plan", plan);
        Done::of(&mut command(out));
        json_lines(&fs::read_to_string(folder.path(out).join("results.jsonl")).unwrap())
            .pop()
            .unwrap()
    };
    let result = play("fix submit crash", "submitted");
    assert_eq!(
        (&result["status"], &result["sealed"], &result["agent"]),
        (&json!("solved"), &json!(false), &json!("python3"))
    );
    let printed = fs::read_to_string(
        folder.path("submitted").join(result["episode"].as_str().unwrap()).join("agent.txt"),
    )
    .unwrap();
    assert_eq!(printed, "my key is $SOME_API_KEY\nrate limit reached\n");
    assert_eq!(play("fix", "stopped")["ended"], "stopped");
    assert_verdict(&play("", "silent"), "error", "made no call");
    assert_eq!(play("look overflow", "full")["ended"], "out_of_context");

    // Its next try starts afresh, and the first is kept.
    assert_verdict(&play("fix crash", "crashed"), "error", "rate limit reached");
    assert_verdict(&play("look", "crashed"), "unsolved", "changes no source");
    assert_eq!(fs::read_dir(folder.path("crashed/interrupted")).unwrap().count(), 1);
    assert_has(&folder.run(&["report", "crashed"]).succeeded(), "It took 1 fresh start");

    folder.write("plan", "look linger");
    let mut run = command("killed").stderr(Stdio::null()).spawn().unwrap();
    eventually("the agent's child starts", || processes_with("100.625") == 2);
    run.kill().and_then(|()| run.wait()).unwrap();
    eventually("the agent's child ends", || processes_with("100.625") == 0);
    folder.run(&["run", "tasks.jsonl", "--agent-cmd=no-such-agent"]).failed(2, "cannot be started");
}

#[test]
#[ignore = "slow"]
fn harbors_validator_accepts_every_kind_of_trajectory() {
    let Some(programs) = provisions::python_between(12, 13)
        .and_then(|python| provisions::environment_of(&python, &["harbor==0.26.0"]))
    else {
        return;
    };
    let (url, _) = json_server(|_, body| match body["messages"].as_array().unwrap().len() {
        2 => reply("Thinking.", &[]),
        4 => reply("", &[call("grep", "{")]),
        _ => reply("Now.", &[fix(), call("submit", "{}"), call("show_task", "{}")]),
    });
    let folder = Folder::new();
    folder.write_rows("tasks.jsonl", &[calc(&[])]);
    folder.run(&["run", "tasks.jsonl", "--model=m", "--price=1,1", "--base-url", &url]).succeeded();
    folder.run(&[
        "run",
        "tasks.jsonl",
        "--model=down",
        "--retries=0",
        "--base-url=http://127.0.0.1:1",
    ]);
    folder.run(&["run", "tasks.jsonl", "--agent=gold"]).succeeded();
    let files = walkdir::WalkDir::new(folder.path("fixbay-out"))
        .into_iter()
        .flatten()
        .filter(|it| it.file_name() == "trajectory.json");
    let mut lengths = BTreeSet::new();
    for file in files {
        let mut validator = Command::new(programs.join("python"));
        Done::of(
            validator
                .args(["-m", "harbor.utils.trajectory_validator"])
                .arg(file.path())
                .env("HARBOR_TELEMETRY", "0"),
        )
        .succeeded();
        let trajectory: Value = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
        assert_eq!(
            trajectory.to_string().contains("Solved. Score: 1."),
            trajectory["extra"]["reward"] == 1
        );
        lengths.insert(trajectory["steps"].as_array().unwrap().len());
    }
    assert_eq!(lengths, [1, 3, 6].into());
}

#[test]
#[ignore = "slow"]
fn the_ray_driver_gathers_every_result_after_a_worker_is_killed() {
    let Some((programs, ())) =
        provisions::environment(&["ray==2.61.0"]).zip(provisions::program("ip", &["-V"]))
    else {
        return;
    };
    let (folder, mut rows) = (Folder::new(), copies(2));
    let parent = folder.commit("repos/acme__calc", &[("go.mod", GO_MOD), ("calc.go", BUGGY)]);
    for digits in ["a1", "b2"] {
        rows.push(calc_at(&parent));
        rows.last_mut().unwrap()["sha"] = digits.repeat(20).into();
    }
    folder.write_rows("tasks.jsonl", &rows);
    let stalling = format!(
        "#!/bin/sh\nif [ $1 = run ] && mkdir ~/once 2> /dev/null; then echo $$ $PPID > ~/started; exec sleep 100; fi\nexec {BINARY} \"$@\"\n"
    );
    folder.write("home/bin/fixbay", stalling);
    fs::set_permissions(
        folder.path("home/bin/fixbay"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();

    let script = format!(
        "PATH=~/bin:$PATH '{}/python' '{PYTHON_TESTS}/ray_cluster.py' --cpus=1 out tasks.jsonl --agent gold --repos \"$PWD/repos\"",
        programs.display()
    );
    let printed = Done::of(folder.offline(&script).env("HOME", folder.path("home"))).succeeded();
    assert_has(&printed, "killed a worker");
    assert_has(&printed, "Solved: 4 of 4 (100.0%) tasks");
    // The two tasks of one repository were played together.
    assert_eq!(
        fs::read_dir(folder.path("out"))
            .unwrap()
            .flatten()
            .filter(|it| it.path().join("run.json").exists())
            .count(),
        3
    );
}
