//! The other commands, at their usual size and at ten times that.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::client::Client;
use crate::generated;
use crate::subject::{BINARY, Subject, fresh, write};
use crate::timing::{heading, row, succeed, timed};

/// Milliseconds, and the most megabytes that any one of its processes held.
fn measure(command: &Command) -> [f64; 2] {
    let mut measured = Command::new("/usr/bin/time");
    measured
        .args(["-f", "\n%M"])
        .arg(command.get_program())
        .args(command.get_args())
        .current_dir(command.get_current_dir().unwrap());
    let mut printed = Vec::new();
    let time = timed(|| printed = succeed(&mut measured).stderr);
    [
        time,
        String::from_utf8_lossy(&printed).lines().last().unwrap().parse::<f64>().unwrap() / 1024.0,
    ]
}

fn fixbay(subject: &Subject, arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments).current_dir(&subject.folder);
    command
}

/// Commits something that makes the base new to the cache, and then the fix.
fn with_history(subject: Subject) -> Subject {
    let (clone, mut row) =
        (subject.repos.join(subject.row["repo"].as_str().unwrap()), subject.row.clone());
    let commit = |files: &[(String, String)]| {
        write(&clone, files);
        let script = "git add -A && git -c user.name=bench -c user.email=bench@example.com commit -qm Fix && git rev-parse HEAD";
        Value::from(
            String::from_utf8(
                succeed(Command::new("sh").args(["-c", script]).current_dir(&clone)).stdout,
            )
            .unwrap()
            .trim(),
        )
    };
    row["parent"] = commit(&[("new".into(), fresh().to_string())]);
    row["sha"] = commit(&[subject.files("after"), subject.files("tests")].concat());
    Subject::new(row, &subject.repos, &subject.folder)
}

fn at_scale(work: &Path, scale: usize) -> Vec<(&'static str, [f64; 2])> {
    let subject = with_history(generated::subject(work, 20, 2000 * scale - 200));
    let clone = subject.repos.join(subject.row["repo"].as_str().unwrap());
    let mut rows = vec![
        ("prepare, cold: 2,000 files", measure(&subject.fixbay("prepare"))),
        ("verify", measure(&subject.fixbay("verify"))),
        (
            "mine one prepared commit",
            measure(&fixbay(&subject, &["mine", clone.to_str().unwrap(), "--commit=HEAD"])),
        ),
    ];
    let launch = || {
        Client::connect(&mut subject.fixbay("serve")).call("read_file", json!({ "path": "go.mod" }))
    };
    rows.push((
        "launch to first read_file",
        [crate::timing::median((0..7).map(|_| timed(launch))), f64::NAN],
    ));

    let mut client = Client::connect(subject.fixbay("serve").args(["--out=long", "--max-calls=0"]));
    for number in 0..50 * scale {
        client.call("edit_file", json!({ "path": "notes", "new_text": number.to_string() }));
        client.call("read_file", json!({ "path": "p0/f0.go" }));
    }
    let episode = fs::read_dir(subject.folder.join("long/episodes"))
        .unwrap()
        .flatten()
        .last()
        .unwrap()
        .path();
    rows.push((
        "replay: 100 calls",
        measure(&fixbay(&subject, &["replay", episode.to_str().unwrap()])),
    ));

    let mut row = subject.row.clone();
    row["gold_patch"] = "+\tvalue := \"text\"\n".repeat(5500).into();
    let many = (0..250 * scale).map(|number| {
        row["sha"] = format!("{number:08}").repeat(5).into();
        format!("{row}\n")
    });
    fs::write(subject.folder.join("many.jsonl"), many.collect::<String>()).unwrap();
    rows.push((
        "one task out of 30 MB of rows",
        measure(&fixbay(&subject, &["tasks", "many.jsonl", "--task=@00000007"])),
    ));

    let empty = format!("{}\n", json!({ "instance_id": "book", "model_patch": "" }));
    fs::write(subject.folder.join("empty.jsonl"), empty.repeat(1000 * scale)).unwrap();
    rows.push((
        "grade: 1,000 empty patches",
        measure(&fixbay(&subject, &["grade", "--predictions=empty.jsonl", "--out=many"])),
    ));
    rows.push((
        "report on them, with the page",
        measure(&fixbay(&subject, &["report", "many", "--html=page.html"])),
    ));
    rows
}

pub fn report(work: &Path) {
    heading("Scale", &["", "ms", "MB", "ten times: ms", "MB"]);
    for ((name, usual), (_, large)) in at_scale(work, 1).into_iter().zip(at_scale(work, 10)) {
        row(name, &[usual, large].concat());
    }
}
