//! `kill -9` at random moments, and `gc`. `KILLS=N` sets how many; CI makes 30.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

use crate::client::{Client, text};
use crate::harness::*;

/// A third of the kills, each at a random part of the way through its step.
fn moments(seed: u8) -> Vec<f64> {
    let kills: usize = std::env::var("KILLS").map_or(30, |kills| kills.parse().unwrap());
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    (0..kills.div_ceil(3)).map(|_| random.random_range(0.0..1.0)).collect()
}

fn kill_after(client: &Client, delay: Duration) -> std::thread::JoinHandle<()> {
    let server = rustix::process::Pid::from_child(&client.server);
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        rustix::process::kill_process(server, rustix::process::Signal::KILL).unwrap();
    })
}

fn entries(folder: &Folder, shelf: &str) -> usize {
    fs::read_dir(folder.cache.join("v1").join(shelf)).map_or(0, Iterator::count)
}

#[test]
#[ignore = "slow"]
fn a_killed_prepare_leaves_nothing_half_made_in_use() {
    let folder = Folder::with_own_cache();
    let prepare = ["prepare", "--task", "invoice", "--json"];
    let started = Instant::now();
    let unbroken = folder.run(&prepare).succeeded();
    let whole = started.elapsed();
    for moment in moments(1) {
        for shelf in ["bases", "environments", "expectations"] {
            fixbay_sandboxes::host::remove_tree(&folder.cache.join("v1").join(shelf)).unwrap();
        }
        let mut child = folder.command(&prepare).stdout(Stdio::null()).spawn().unwrap();
        std::thread::sleep(whole.mul_f64(moment));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(folder.run(&prepare).succeeded(), unbroken);
        assert_has(
            &folder.run(&["run", "--task", "invoice", "--agent", "gold"]).succeeded(),
            "1 solved",
        );
    }
    assert!(entries(&folder, "scratch") > 0);
    folder.run(&["gc"]).succeeded();
    assert_eq!([entries(&folder, "scratch"), entries(&folder, "environments")], [0, 1]);
}

#[test]
fn every_acknowledged_edit_survives_a_kill() {
    let folder = Folder::new();
    // Large, so that a kill can land inside a write.
    let content = |number: usize| format!("{number}\n{}", format!("{number:7}\n").repeat(20_000));
    for moment in moments(2) {
        let mut client = folder.serve(&calc(&[("count.txt", &content(0))]), &["--max-calls", "0"]);
        client.call("read_file", json!({ "path": "." }));
        let killer = kill_after(&client, Duration::from_millis(400).mul_f64(moment));
        let edit = |number: &usize| {
            let id = client.begin("tools/call", json!({ "name": "edit_file", "arguments": { "path": "count.txt", "new_text": content(*number) } }));
            client.wait(id).is_some()
        };
        let acknowledged = (1..).take_while(edit).count();
        killer.join().unwrap();

        let episode = folder.episodes().remove(0);
        let found = folder
            .run(&[
                "call",
                episode.to_str().unwrap(),
                "grep",
                r#"{"pattern": "^\\d+$", "path": "count.txt"}"#,
            ])
            .succeeded();
        assert!(
            [acknowledged, acknowledged + 1]
                .iter()
                .any(|it| found == format!("count.txt\n1: {it}\n")),
            "{acknowledged}: {found}"
        );
        fs::remove_dir_all(episode).unwrap();
    }
}

#[test]
fn a_killed_submit_gives_one_right_verdict() {
    let folder = Folder::new();
    folder.submit(&calc(&[]), &[], &[]);
    let started = Instant::now();
    folder.submit(&calc(&[]), &[("calc.go", FIXED)], &[]);
    let whole = started.elapsed();
    for moment in moments(3) {
        fs::remove_dir_all(folder.path("fixbay-out")).unwrap();
        let mut client = folder.serve(&calc(&[]), &[]);
        client.call("edit_file", json!({ "path": "calc.go", "new_text": FIXED }));
        let killer = kill_after(&client, whole.mul_f64(moment * 1.2));
        let id = client.begin("tools/call", json!({ "name": "submit" }));
        if let Some(reply) = client.wait(id) {
            assert_has(&text(&reply), "Solved");
            assert_eq!(folder.results().len(), 1);
        }
        killer.join().unwrap();
        assert_has(
            &folder.run(&["call", folder.episodes()[0].to_str().unwrap(), "submit"]).succeeded(),
            "Solved",
        );
        assert_eq!(folder.results().iter().map(|it| &it["status"]).collect::<Vec<_>>(), ["solved"]);
    }
}

#[test]
fn lines_that_a_crash_tore_are_mended() {
    let folder = Folder::new();
    folder.submit(&calc(&[]), &[("calc.go", FIXED)], &[]);
    let (episode, listed) = (folder.episodes().remove(0), folder.results());
    for file in [episode.join("log.jsonl"), folder.path("fixbay-out/results.jsonl")] {
        let file = fs::File::options().write(true).open(file).unwrap();
        file.set_len(file.metadata().unwrap().len() - 20).unwrap();
    }
    assert_has(&folder.run(&["call", episode.to_str().unwrap(), "submit"]).succeeded(), "Solved");
    assert_eq!(folder.results(), listed);
    assert_eq!(json_lines(&fs::read_to_string(episode.join("log.jsonl")).unwrap()).len(), 3);
}

#[test]
fn gc_holds_the_cache_under_a_size_and_spares_what_is_in_use() {
    let folder = Folder::with_own_cache();
    folder.run(&["prepare", "--task", "book"]).succeeded();
    folder.finding(&["prepare"], &calc(&[]));
    let mut client = folder.serve(&calc(&[]), &[]);
    client.call("apply_decl_edit", json!({ "path": "calc.go", "code": FIXED }));
    assert_has(&folder.run(&["gc", "--max-size", "0"]).succeeded(), "which is in use");
    assert_eq!([entries(&folder, "bases"), entries(&folder, "environments")], [1, 1]);
    assert_eq!(client.call("go_build", json!({})), "Build ok: .");
    drop(client);

    let collected = folder.run(&["gc", "--max-size", "1M", "--json"]).lines().remove(0);
    assert!(
        collected["kept_bytes"].as_u64().unwrap() <= 1 << 20
            && entries(&folder, "environments") == 0,
        "{collected}"
    );
    seed_cache(&folder.cache);
    assert_has(
        &folder.run(&["call", folder.episodes()[0].to_str().unwrap(), "submit"]).succeeded(),
        "Solved",
    );
}
