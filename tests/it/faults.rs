//! Whatever the machine does to fixbay, a right fix scores 1: at once, or on the next try.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use fixbay_sandboxes::host;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use serde_json::{Value, json};

use crate::client::{Client, memory_kb, text};
use crate::harness::*;
use crate::http_client::{Served, TOKEN};
use crate::walk;

fn fix() -> Value {
    json!({ "path": "calc.go", "new_text": FIXED })
}

/// All processes below one that the test started.
fn descendants(process: u32) -> Vec<u32> {
    let mut found = Vec::new();
    for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
        let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        for child in children.split_whitespace().flat_map(str::parse) {
            found.push(child);
            found.extend(descendants(child));
        }
    }
    found
}

fn signal_all(processes: &[u32], signal: Signal) {
    for process in processes {
        let _ = kill_process(Pid::from_raw(*process as i32).unwrap(), signal);
    }
}

/// Waits until a process below the server has `word` in its command line, and returns those that do.
fn running(client: &Client, word: &str) -> Vec<u32> {
    let find = || {
        let line = |process: &u32| fs::read(format!("/proc/{process}/cmdline")).unwrap_or_default();
        let all = descendants(client.server.id()).into_iter();
        Vec::from_iter(all.filter(|it| String::from_utf8_lossy(&line(it)).contains(word)))
    };
    eventually(word, || !find().is_empty());
    find()
}

/// Submits a right fix whose test takes a while, and returns the request's id.
fn submit_slowly(folder: &Folder, options: &[&str]) -> (Client, u64) {
    folder.finding(&[&["prepare"], options].concat(), &calc(&[]));
    let mut client = folder.serve(&calc(&[]), &[&["--no-ahead"], options].concat());
    let slow = "func Double(n int) int {\nfor range 10 { time.Sleep(100 * time.Millisecond) }\nreturn n * 2\n}";
    client.call("edit_file", json!({ "path": "calc.go", "new_text": go_file("time", slow) }));
    let id = client.begin("tools/call", json!({ "name": "submit" }));
    (client, id)
}

#[test]
fn a_suspension_is_charged_to_neither_the_tests_nor_the_episode() {
    let folder = Folder::new();
    let (mut client, id) = submit_slowly(&folder, &["--timeout=8"]);
    let mut thinking = folder.serve(&calc(&[]), &["--max-seconds=8"]);
    thinking.call("read_file", json!({ "path": "calc.go" }));
    running(&client, "-test.v");
    let mut job = descendants(client.server.id());
    job.extend([client.server.id(), thinking.server.id()]);
    signal_all(&job, Signal::STOP);
    thread::sleep(Duration::from_secs(9));
    signal_all(&job, Signal::CONT);
    assert_has(&thinking.call("edit_file", fix()), "Edited");
    assert_has(&text(&client.wait(id).unwrap()), "Solved");
}

#[test]
fn a_test_or_a_compiler_that_is_killed_from_outside_is_run_again() {
    for victim in ["-test.v", "go\0test\0-c"] {
        let folder = Folder::new();
        let (mut client, id) = submit_slowly(&folder, &[]);
        signal_all(&running(&client, victim), Signal::KILL);
        assert_has(&text(&client.wait(id).unwrap()), "Solved");
    }
}

#[test]
fn what_could_not_be_judged_is_graded_by_the_next_submit() {
    let folder = Folder::new();
    folder.finding(&["prepare"], &calc(&[]));
    let mut client = folder.serve(&calc(&[]), &["--no-ahead"]);
    client.call("edit_file", fix());
    client.call("go_build", json!({}));
    let server = Pid::from_raw(client.server.id() as i32);
    let open = fs::read_dir(format!("/proc/{}/fd", client.server.id())).unwrap().count() as u64;
    let usual = rustix::process::getrlimit(Resource::Nofile);
    // Enough to store an outcome, and too few for a sandbox.
    prlimit(server, Resource::Nofile, Rlimit { current: Some(open + 5), ..usual }).unwrap();
    assert_has(&client.call("submit", json!({})), "server failed");
    prlimit(server, Resource::Nofile, usual).unwrap();
    assert_has(&client.call("submit", json!({})), "Solved");
    let results = folder.results();
    assert_eq!(
        json!([results.len(), results[0]["status"], results[0]["calls"]]),
        json!([1, "solved", 3])
    );
}

fn remove_from(cache: &Path, shelf: &str, file: &str) {
    for entry in fs::read_dir(cache.join("v1").join(shelf)).unwrap().flatten() {
        fs::remove_file(entry.path().join(file)).unwrap();
    }
}

#[test]
fn a_damaged_cache_is_made_anew() {
    let folder = Folder::with_own_cache();
    let damages: [fn(&Path); 4] = [
        |cache| remove_from(cache, "bases", "tree/go.mod"),
        |cache| remove_from(cache, "bases", "pack"),
        |cache| remove_from(cache, "environments", "manifest.json"),
        |cache| {
            host::remove_tree(cache).unwrap();
            seed_cache(cache);
        },
    ];
    for (number, damage) in damages.into_iter().enumerate() {
        // One server has the task open when it happens, and the other comes later.
        let mut before = folder.serve(&calc(&[]), &["--no-ahead"]);
        before.call("edit_file", fix());
        folder.finding(&["prepare"], &calc(&[]));
        before.call("go_build", json!({}));
        damage(&folder.cache);
        assert_has(&before.call("submit", json!({})), "Solved");
        folder.finding(&["prepare"], &calc(&[]));
        damage(&folder.cache);
        let result = folder.submit(&calc(&[]), &[("calc.go", FIXED)], &[]);
        assert_eq!(result["status"], "solved", "damage {number}: {result}");
    }
}

#[test]
fn damage_during_an_episode_is_not_the_agents() {
    let folder = Folder::with_own_cache();
    folder.finding(&["prepare"], &calc(&[]));
    let mut client = folder.serve(&calc(&[]), &["--no-ahead"]);
    client.call("go_build", json!({}));
    host::remove_tree(&folder.cache.join("v1/bases")).unwrap();
    assert_has(&client.call("go_build", json!({ "packages": ["."] })), "Build ok");

    let episode = folder.run(&["start", "tasks.jsonl", "--setting=bash"]).succeeded();
    let bash = |command: &str| {
        folder.run(&["call", episode.trim(), "bash", &json!({ "command": command }).to_string()])
    };
    bash("ls").succeeded();
    remove_from(&folder.cache, "bases", "tree/calc.go");
    bash("sed -i 's/n + 2/n * 2/' calc.go").succeeded();
    for _ in 0..2 {
        folder.run(&["call", episode.trim(), "submit"]);
        assert_verdict(&folder.results().pop().unwrap(), "error", "were damaged");
    }
}

#[test]
fn an_old_test_that_is_killed_while_learning_still_counts() {
    let Some(folder) = walk::folder() else { return };
    let test = format!(
        "import subprocess\n{}\n\ndef test_old():\n    subprocess.run(['sleep', '0.77'])\n    assert double(2) == 4\n",
        walk::TEST
    );
    // A test of its own, so that no earlier run has learnt this task.
    let test = format!("# {:?}\n{test}", folder.path(""));
    let written = [("calc.py", walk::FIXED), ("tests/test_calc.py", &test)];
    let row = walk::row(&[("calc.py", walk::BUGGY)], &[(&written, &[walk::TARGET])]);
    let mut client = folder.serve(&row, &["--no-ahead"]);
    client.call(
        "edit_file",
        json!({ "path": "calc.py", "new_text": "def double(n):\n    return 10\n" }),
    );
    let id = client.begin("tools/call", json!({ "name": "submit" }));
    running(&client, "sleep\x000.77");
    signal_all(&running(&client, "order.json"), Signal::KILL);
    assert_has(&text(&client.wait(id).unwrap()), "Not solved");
}

#[test]
fn a_closed_pipe_does_not_stop_the_work() {
    let folder = Folder::new();
    let mut grade = folder.command(&["grade", "--predictions=p.jsonl", "--jobs=1"]);
    folder.write_rows("p.jsonl", &vec![json!({ "task_id": "book", "patch": "" }); 5]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    grade.env("FIXBAY_LOG", "debug").stderr(writer.try_clone().unwrap());
    assert!(grade.stdout(writer.try_clone().unwrap()).status().unwrap().success());
    assert_eq!(folder.results().len(), 5);

    let episode = folder.run(&["start"]).succeeded();
    let mut refused = folder.command(&["call", episode.trim(), "grep"]);
    assert_eq!(refused.stdout(writer).stderr(Stdio::null()).status().unwrap().code(), Some(1));
}

fn serve(folder: &Folder, options: &[&str]) -> Served {
    folder.write_rows("tasks.jsonl", &[calc(&[])]);
    Served::start(folder.command(&["serve", "tasks.jsonl", "--http=0"]).args(options))
}

#[test]
fn a_second_server_leaves_the_first_ones_episodes_alone() {
    let folder = Folder::new();
    let first = serve(&folder, &["--idle-timeout=0"]);
    let (episode, url) = first.episode("calc");
    first.call(&url, "read_file", json!({ "path": "go.mod" }));
    let second = serve(&folder, &["--idle-timeout=1"]);
    assert_eq!(second.control("GET", &episode, Value::Null)["calls"], 1);
    thread::sleep(Duration::from_secs(3));
    assert_has(&first.call(&url, "edit_file", fix()), "Edited");
    assert_eq!(second.control("GET", &episode, Value::Null)["calls"], 2);
    assert_has(&first.call(&url, "submit", json!({})), "Solved");
}

#[test]
fn a_status_request_does_not_load_the_log_or_invent_one() {
    let folder = Folder::new();
    let first = serve(&folder, &["--setting=bash"]);
    let (episode, url) = first.episode("calc");
    for _ in 0..2 {
        first.call(
            &url,
            "bash",
            json!({ "command": "yes $RANDOM | head -c 30000000 > /tmp/large" }),
        );
    }
    drop(first);
    let second = serve(&folder, &["--setting=bash"]);
    let before = memory_kb(&second.process, "VmHWM");
    assert_eq!(second.control("GET", &episode, Value::Null)["calls"], 2);
    assert!(memory_kb(&second.process, "VmHWM") < before + 15_000);

    fs::rename(folder.path("fixbay-out"), folder.path("elsewhere")).unwrap();
    let (status, body) =
        second.send("GET", &episode, &[("Authorization", &format!("Bearer {TOKEN}"))], "");
    assert_eq!(status, 500);
    assert_has(&body, "was moved or removed");
}

#[test]
fn a_submission_through_bash_that_outlasts_the_call_says_so() {
    let folder = Folder::new();
    folder.finding(&["prepare"], &calc(&[]));
    let mut client = folder.serve(&calc(&[]), &["--setting=bash", "--call-timeout=5"]);
    let slow =
        go_file("time", "func Double(n int) int { time.Sleep(6 * time.Second); return n * 2 }");
    let write = json!({ "command": format!("cat > calc.go << 'END'\n{slow}END") });
    while client.call("bash", write.clone()) != "exit code 0" {}
    let submit = json!({ "command": "echo COMPLETE_TASK_AND_SUBMIT" });
    assert_has(&client.call("bash", submit.clone()), "Grading is still going on");
    let replies = std::iter::repeat_with(|| client.call("bash", submit.clone()));
    let last = replies.take(30).find(|reply| !reply.contains("still going on"));
    assert_eq!(last.unwrap(), "Solved. Score: 1. The episode is over.");
}
