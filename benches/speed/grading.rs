//! Grading patches that no cache has seen, beside upstream's way: one at a time, each in a new worktree.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::subject::{BINARY, Subject, marked, write};
use crate::timing::{children_time, heading, row, succeed, timed};

/// For each task, half of them right.
const PATCHES: usize = 4;

/// Returns upstream's time, the patch as a prediction, and whether it passed.
fn upstream(subject: &Subject, is_right: bool) -> (f64, Value, bool) {
    let files = marked(&subject.files(if is_right { "after" } else { "before" }));
    let (tree, mut git) = subject.add_worktree();
    let mut time = timed(|| (succeed(&mut git), write(&tree, &files)));
    let patch = succeed(
        Command::new("sh").args(["-c", "git add -A && git diff --cached"]).current_dir(&tree),
    )
    .stdout;
    let (mut passed, mut test) =
        (false, subject.go(&tree, &["test", "-count=1", "-timeout=180s"], &subject.packages()));
    time += timed(|| {
        write(&tree, &subject.files("tests"));
        passed = test.output().unwrap().status.success();
        fs::remove_dir_all(&tree).unwrap();
    });
    let id = format!(
        "{}@{}",
        subject.row["repo"].as_str().unwrap(),
        &subject.row["sha"].as_str().unwrap()[..8]
    );
    (time, json!({ "instance_id": id, "model_patch": String::from_utf8(patch).unwrap() }), passed)
}

pub fn report(subjects: &[&Subject]) {
    heading(
        &format!("Grading {PATCHES} patches a task, half of them right"),
        &[
            "tasks",
            "fixbay grade, ms",
            "upstream's way, ms",
            "ratio",
            "processor time, ms",
            "upstream's",
        ],
    );
    for (name, held_out) in [("tuned on", false), ("held out", true)] {
        // The first run puts the dependencies in Go's cache.
        let part: Vec<_> = subjects
            .iter()
            .filter(|subject| subject.is_held_out == held_out && upstream(subject, true).2)
            .collect();
        let Some(first) = part.first() else { continue };
        let at_start = children_time();
        let graded: Vec<_> = part
            .iter()
            .flat_map(|subject| (0..PATCHES).map(|number| upstream(subject, number % 2 == 0)))
            .collect();
        fs::write(
            first.folder.join("all.jsonl"),
            part.iter().map(|it| format!("{}\n", it.row)).collect::<String>(),
        )
        .unwrap();
        fs::write(
            first.folder.join("patches.jsonl"),
            graded.iter().map(|it| format!("{}\n", it.1)).collect::<String>(),
        )
        .unwrap();
        let (mut grade, mut printed) = (Command::new(BINARY), Vec::new());
        grade
            .args(["grade", "all.jsonl", "--predictions=patches.jsonl", "--out=graded"])
            .current_dir(&first.folder);
        let midway = children_time();
        let own = timed(|| printed = grade.output().unwrap().stdout);
        let solved = String::from_utf8(printed)
            .unwrap()
            .lines()
            .filter(|line| line.starts_with("solved"))
            .count();
        let (plain, passed) =
            (graded.iter().map(|it| it.0).sum::<f64>(), graded.iter().filter(|it| it.2).count());
        row(
            &format!("{} {name}: {solved} solved here, {passed} there", part.len()),
            &[own, plain, plain / own, children_time() - midway, midway - at_start],
        );
    }
}
