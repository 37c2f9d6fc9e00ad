//! Folders that earlier versions wrote. Every later one must open them whole, so they never change.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::harness::*;
use crate::models::{call, reply, scripted};

fn copy_of(fixture: &str) -> Folder {
    let folder = Folder::new();
    let source = format!("{}/tests/formats/{fixture}/.", env!("CARGO_MANIFEST_DIR"));
    Done::of(Command::new("cp").args(["-r", &source]).arg(folder.path(""))).succeeded();
    folder
}

fn episodes(folder: &Folder, out: &str) -> Vec<PathBuf> {
    let listed = fs::read_dir(folder.path(out).join("episodes")).unwrap();
    let mut episodes: Vec<_> = listed.map(|it| it.unwrap().path()).collect();
    episodes.sort();
    episodes
}

#[test]
fn results_in_format_1_are_reported_and_their_episodes_replay() {
    let folder = copy_of("1");
    let report = folder.run(&["report", "run", "graded", "--json", "--html=page.html"]).lines();
    let [run, graded] = [0, 1].map(|place| &report[0]["runs"][place]);
    assert_eq!([&run["pass_at"]["1"]["value"], &graded["pass_at"]["1"]["value"]], [0.5, 1.0]);
    assert_has(&run["spent"].to_string(), r#""what":"tokens in","total":6000.0"#);

    for (episode, status) in episodes(&folder, "run").iter().zip(["solved", "unsolved"]) {
        let shown = folder.run(&["show", episode.to_str().unwrap()]).succeeded();
        ["It should multiply.", "[2] apply_decl_edit", &format!("Verdict: {status}")]
            .iter()
            .for_each(|part| assert_has(&shown, part));
        let replayed =
            folder.run(&["replay", episode.to_str().unwrap(), "--out=again"]).succeeded();
        assert_has(&replayed, &format!("The verdict is {status}; the original's is {status}."));
        let [old, new] = [episode, &PathBuf::from(replayed.lines().last().unwrap())]
            .map(|it| fs::read(folder.path("").join(it).join("patch.diff")).unwrap());
        assert_eq!(old, new);
    }
}

#[test]
fn a_run_in_format_1_resumes() {
    let folder = copy_of("1");
    let (url, requests) = scripted(vec![reply("", &[call("submit", "{}")])]);
    let options = ["--out=run", "--model=scripted", "--seed=0", "--samples=3", "--base-url", &url];
    folder.run(&[&["run", "tasks.jsonl"], &options[..]].concat()).succeeded();
    let results = json_lines(&fs::read_to_string(folder.path("run/results.jsonl")).unwrap());
    assert_eq!(results.iter().map(|it| &it["reward"]).collect::<Vec<_>>(), [1, 0, 0]);
    assert_eq!(requests.lock().unwrap().len(), 1);
}

#[test]
fn an_open_episode_in_format_1_goes_on_with_all_its_files() {
    let folder = copy_of("1");
    let episode = episodes(&folder, "open").remove(0);
    // An episode goes on in the cache that it was started with.
    let described = fs::read_to_string(episode.join("episode.json")).unwrap();
    let here = described.replace("/var/cache/fixbay", folder.cache.to_str().unwrap());
    fs::write(episode.join("episode.json"), here).unwrap();
    let call = |tool, arguments: &str| {
        folder.run(&["call", episode.to_str().unwrap(), tool, arguments]).succeeded()
    };
    let look = "cat /tmp/note; od -An -tx1 data.bin; readlink link; ./run.sh; ls gone.txt";
    let seen = call("bash", &json!({ "command": look }).to_string());
    assert_has(&seen, "kept\n ff 00\ncalc.go\nran\n");
    assert_has(&seen, "No such file");
    assert_has(&call("submit", "{}"), "Solved");
}
