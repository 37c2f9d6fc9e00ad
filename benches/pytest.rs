//! Times `py_test_visible` through MCP beside a bare `python -m pytest` on the same tests.
//!
//! `cargo bench --bench pytest -- TASKS CLONES PYTHON` takes each CodeWalk task of a file, with the
//! gold applied. Both sides use PYTHON, which must have what the tasks need, and warm bytecode.

#[allow(dead_code)]
#[path = "../tests/it/client.rs"]
mod client;

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

use crate::client::Client;

const BINARY: &str = env!("CARGO_BIN_EXE_fixbay");
const REPEATS: usize = 15;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let [tasks, clones, python] = &arguments[..] else {
        return println!("To time Python tasks: cargo bench --bench pytest -- TASKS CLONES PYTHON");
    };
    println!("Medians, in milliseconds.\n");
    println!(
        "| Task | python -m pytest | py_test_visible | Added | submit |\n|---|---:|---:|---:|---:|"
    );
    for line in fs::read_to_string(tasks).unwrap().lines() {
        let row: Value = serde_json::from_str(line).unwrap();
        let (id, work) = (
            row["task_id"].as_str().unwrap(),
            tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        );
        let fixbay = |name: &str| {
            let mut command = Command::new(BINARY);
            command
                .args([name, tasks, "--task", id, "--repos", clones, "--env", python])
                .stderr(Stdio::null());
            command
        };
        if !fixbay("prepare").output().unwrap().status.success() {
            eprintln!("{id} is not valid with this Python");
            continue;
        }
        let tree = work.path().join("tree");
        let mut client = Client::connect(fixbay("serve").arg("--out").arg(work.path()));
        for path in check_out(&row, Path::new(clones), &tree).lines() {
            client.call(
                "edit_file",
                json!({ "path": path, "new_text": fs::read_to_string(tree.join(path)).unwrap() }),
            );
        }
        let targets = row["all_FAIL_TO_PASS"].as_array().unwrap().iter().flat_map(Value::as_str);
        let mut bare = Command::new(python);
        bare.env_remove("PYTHONDONTWRITEBYTECODE");
        bare.args(["-m", "pytest"])
            .args(targets)
            .current_dir(&tree)
            .env("PYTHONPATH", tree.join("src"));

        // In turns, so that a change in the machine's speed affects both.
        let (mut plain, mut served): (Vec<_>, Vec<_>) = (0..=REPEATS)
            .map(|_| {
                let plain = timed(|| assert!(bare.output().unwrap().status.success(), "{id}"));
                (
                    plain,
                    timed(|| {
                        assert!(
                            !client.call("py_test_visible", json!({})).contains("\n--- FAILED"),
                            "{id}"
                        )
                    }),
                )
            })
            .skip(1)
            .unzip();
        let submit =
            timed(|| assert!(client.call("submit", json!({})).starts_with("Solved"), "{id}"));
        let [plain, served] =
            [&mut plain, &mut served].map(|times| *times.select_nth_unstable(REPEATS / 2).1);
        println!("| {id} | {plain} | {served} | {} | {submit} |", served - plain);
    }
}

fn timed(action: impl FnOnce()) -> i64 {
    let started = Instant::now();
    action();
    started.elapsed().as_millis() as i64
}

/// Writes the task's tree with all its patches, and returns the files that the gold changed.
fn check_out(row: &Value, clones: &Path, tree: &Path) -> String {
    fs::create_dir(tree).unwrap();
    for field in ["test_patch", "gold_patch"] {
        for (number, bug) in row["bugs"].as_array().unwrap().iter().enumerate() {
            fs::write(
                tree.with_file_name(format!("{field}{number}")),
                bug[field].as_str().unwrap(),
            )
            .unwrap();
        }
    }
    let script = r#"git -C "$0" archive "$1" | tar x && git init -q &&
        for patch in ../test_patch*; do git apply "$patch"; done && git add -A &&
        for patch in ../gold_patch*; do git apply "$patch"; done && git ls-files --modified --others"#;
    let clone =
        clones.canonicalize().unwrap().join(row["repo"].as_str().unwrap().replace('/', "__"));
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script])
        .arg(clone)
        .arg(row["base_commit"].as_str().unwrap())
        .current_dir(tree);
    String::from_utf8(shell.output().unwrap().stdout).unwrap()
}
