//! `serve --http`: its guards, its episodes' lives, and the examples that use it.

use std::io::{Read, Write};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::*;
use crate::http_client::{Served, TOKEN};
use crate::provisions;

fn serve(folder: &Folder, options: &[&str]) -> Served {
    folder.write_rows("tasks.jsonl", &[calc(&[])]);
    Served::start(folder.command(&["serve", "tasks.jsonl"]).args(options))
}

fn fix() -> Value {
    json!({ "path": "calc.go", "new_text": FIXED })
}

fn sleeping_test(seconds: &str) -> Value {
    json!({ "path": "mine_test.go", "new_text": test("os/exec", "TestMine", &format!("exec.Command(\"sleep\", \"{seconds}\").Run()")) })
}

#[test]
fn each_secret_opens_only_its_own_door() {
    let folder = Folder::new();
    let server = serve(&folder, &["--http=0", "--allow-host=trainer.test"]);
    assert!(server.url.starts_with("http://127.0.0.1:"));
    let ((path, url), (other_path, other_url)) = (server.episode("calc"), server.episode("calc"));
    let secret = url.rsplit('/').nth(1).unwrap();
    for (method, route) in [
        ("POST", "/episodes"),
        ("GET", &path),
        ("POST", &format!("{path}/submit")),
        ("DELETE", &path),
    ] {
        for token in ["", "Bearer wrong", &format!("Bearer {secret}")] {
            assert_eq!(
                server.send(method, route, &[("Authorization", token)], "{}").0,
                401,
                "{method} {route}"
            );
        }
    }
    let status = |url: &str, headers: &[(&str, &str)]| {
        server.try_call(url, headers, "show_task", json!({})).0
    };
    assert_eq!(status(&format!("{other_path}/{secret}/mcp"), &[]), 404);
    assert_eq!(status(&format!("{path}/{TOKEN}/mcp"), &[]), 404);
    assert_eq!(status(&format!("/episodes/..%2F..%2Fx/{secret}/mcp"), &[]), 404);
    assert_eq!(status(&url, &[("Origin", "http://evil.test")]), 403);
    assert_eq!(status(&url, &[("Origin", "http://127.0.0.1:1")]), 403);
    assert_eq!(status(&url, &[("Host", "evil.test"), ("Origin", "http://evil.test")]), 403);
    assert_eq!(
        status(&url, &[("Host", "trainer.test:80"), ("Origin", "http://trainer.test:80")]),
        200
    );

    let start = |body: &str| {
        server.send("POST", "/episodes", &[("Authorization", &format!("Bearer {TOKEN}"))], body)
    };
    assert_has(&start(r#"{"task": "clac"}"#).1, "no task has `clac`");
    assert_eq!([start("calc").0, start(&" ".repeat(70_000)).0], [400, 413]);

    server.call(&url, "edit_file", fix());
    assert_has(&server.call(&other_url, "show_task", json!({})), "No changes yet");
    let stored = walkdir::WalkDir::new(folder.path("fixbay-out"))
        .into_iter()
        .flatten()
        .flat_map(|it| std::fs::read_to_string(it.path()));
    assert!(stored.into_iter().all(|text| !text.contains(secret) && !text.contains(TOKEN)));
}

#[test]
fn an_episode_outlasts_a_kill_and_is_graded_or_discarded_on_request() {
    let folder = Folder::new();
    let server = serve(&folder, &["--http=0"]);
    let [(path, url), (by_agent, agents_url), (unwanted, unwanted_url)] =
        [(); 3].map(|()| server.episode("calc"));
    server.call(&url, "edit_file", fix());
    let address = server.url.replace("http://", "--http=");
    drop(server);

    let server = serve(&folder, &[&address]);
    assert_has(&server.call(&url, "read_file", json!({ "path": "calc.go" })), "n * 2");
    let state = server.control("GET", &path, json!({}));
    assert_eq!(
        (&state["state"], &state["calls"], &state["result"]),
        (&json!("open"), &json!(2), &Value::Null)
    );
    for _ in 0..2 {
        assert_eq!(
            server.control("POST", &format!("{path}/submit"), json!({}))["result"]["reward"],
            1
        );
    }
    assert_has(&server.call(&url, "edit_file", fix()), "refused: Solved");
    assert_has(&server.call(&agents_url, "submit", json!({})), "Not solved");
    assert_eq!(server.control("GET", &by_agent, json!({}))["result"]["status"], "unsolved");

    server.control("DELETE", &unwanted, json!({}));
    assert_eq!(server.try_call(&unwanted_url, &[], "show_task", json!({})).0, 404);
    assert_eq!((folder.episodes().len(), folder.results().len()), (2, 2));
}

#[test]
fn a_body_that_comes_late_does_not_cost_the_connection() {
    let folder = Folder::new();
    let server = serve(&folder, &["--http=0"]);
    let (path, _) = server.episode("calc");
    let mut stream =
        std::net::TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    let head = format!("HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n");
    write!(stream, "POST {path}/submit {head}Content-Length: 2\r\n\r\n").unwrap();
    std::thread::sleep(std::time::Duration::from_millis(300));
    stream.write_all(format!("{{}}GET {path} {head}Connection: close\r\n\r\n").as_bytes()).unwrap();
    let mut answers = String::new();
    stream.read_to_string(&mut answers).unwrap();
    assert_eq!(answers.matches("200 OK").count(), 2, "{answers}");
}

#[test]
fn an_idle_episode_expires_and_a_busy_one_does_not() {
    let folder = Folder::new();
    let server = serve(&folder, &["--http=0", "--idle-timeout=3"]);
    let [(path, idle), (_, busy), (untouched, _)] = [(); 3].map(|()| server.episode("calc"));
    server.call(&idle, "edit_file", fix());
    server.call(&busy, "edit_file", sleeping_test("6"));
    assert_eq!(server.call(&busy, "go_test_visible", json!({})), "ok .: 1 passed");
    assert_has(&server.call(&busy, "show_task", json!({})), "Created mine_test.go");
    eventually("the idle episodes are graded", || folder.results().len() >= 2);
    let result = |path| server.control("GET", path, json!({}))["result"].take();
    assert_eq!((&result(&path)["ended"], &result(&path)["reward"]), (&json!("expired"), &json!(1)));
    assert_verdict(&result(&untouched), "error", "No agent made a call");
}

#[test]
fn a_shutdown_finishes_the_call_under_way() {
    let folder = Folder::new();
    let mut server = serve(&folder, &["--http=0"]);
    let (_, url) = server.episode("calc");
    server.call(&url, "edit_file", sleeping_test("2.125"));
    std::thread::scope(|scope| {
        let reply = scope.spawn(|| server.call(&url, "go_test_visible", json!({})));
        eventually("the test starts", || processes_with("2.125") == 1);
        kill_process(Pid::from_child(&server.process), Signal::TERM).unwrap();
        assert_eq!(reply.join().unwrap(), "ok .: 1 passed");
    });
    assert!(server.process.wait().unwrap().success());
    assert!(folder.results().is_empty());
}

#[test]
fn time_in_the_line_for_a_core_is_not_charged() {
    let folder = Folder::new();
    folder.write_rows("tasks.jsonl", &[calc(&[])]);
    let mut one_core = rustix::thread::CpuSet::new();
    one_core.set(rustix::thread::sched_getcpu());
    rustix::thread::sched_setaffinity(None, &one_core).unwrap();
    let server = serve(&folder, &["--http=0", "--setting=bash", "--max-seconds=6"]);
    let episodes = [(); 5].map(|()| server.episode("calc"));
    let started = std::time::Instant::now();
    std::thread::scope(|scope| {
        for (_, url) in &episodes {
            let server = &server;
            scope.spawn(move || {
                assert_eq!(server.call(url, "bash", json!({ "command": "sleep 2" })), "exit code 0")
            });
        }
    });
    assert!(started.elapsed().as_secs() >= 10, "the calls did not wait for each other");
    let used = |(path, _): &(String, String)| {
        server.control("POST", &format!("{path}/submit"), json!({}))["result"]["seconds"]
            .as_f64()
            .unwrap()
    };
    // The last to be served has waited eight seconds, and has been idle the least since.
    assert!(episodes.iter().map(used).fold(f64::MAX, f64::min) < 5.0);
}

#[test]
#[ignore = "slow"]
fn the_rollout_loop_and_the_inspect_task_get_their_rewards() {
    let Some(programs) = provisions::environment(&[crate::mcp::PYTHON_SDK, "inspect-ai==0.3.299"])
    else {
        return;
    };
    let folder = Folder::new();
    let server = Served::start(&mut folder.command(&["serve", "--http=0"]));
    let python = |script: &str, arguments: &[&str]| {
        let mut python = Command::new(programs.join("python"));
        python.args(["-B", script, &server.url]).args(arguments).current_dir(folder.path(""));
        Done::of(python.env("FIXBAY_TOKEN", TOKEN).env("HOME", folder.path(""))).succeeded()
    };
    assert_eq!(
        python(&format!("{PYTHON_TESTS}/../../examples/rollout.py"), &["book", "3"]),
        "[1, 1, 1]\n"
    );
    assert_eq!(
        python(&format!("{PYTHON_TESTS}/inspect_eval.py"), &[]),
        "{'book': 1, 'ports': 0}\n"
    );
}
