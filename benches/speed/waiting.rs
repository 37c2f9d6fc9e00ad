//! All that an agent waits over edit, build, test, edit, build, test and submit.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::client::Client;
use crate::subject::{BINARY, Subject, marked, write};
use crate::timing::{heading, median, row, succeed, timed, totals};

const THINKING: Duration = Duration::from_secs(2);
const CROWD: usize = 8;

type Files = [(String, String)];

/// Both edits are the real fix, in a form that no cache has seen.
fn served(subject: &Subject, fixed: &Files, thinking: Duration, options: &[&str]) -> f64 {
    let mut client = Client::connect(subject.fixbay("serve").args(options));
    let checks = if subject.is_go() {
        ["go_build", "go_test_visible"]
    } else {
        ["py_build", "py_test_visible"]
    };
    let mut call = |tool: &str, arguments: Value, pause| {
        std::thread::sleep(pause);
        let mut reply = String::new();
        let time = timed(|| reply = client.call(tool, arguments));
        assert!(
            !reply.starts_with("refused") && (tool != "submit" || reply.starts_with("Solved")),
            "{}: {reply}",
            subject.name
        );
        time
    };
    let mut waited = 0.0;
    for _ in 0..2 {
        for (place, (path, text)) in marked(fixed).into_iter().enumerate() {
            waited += call(
                "edit_file",
                json!({ "path": path, "new_text": text }),
                if place == 0 { thinking } else { Duration::ZERO },
            );
        }
        waited += checks.map(|tool| call(tool, json!({}), thinking)).iter().sum::<f64>();
    }
    waited + call("submit", json!({}), thinking)
}

/// It builds only the changed packages, where `go_build` also builds their importers and tests.
fn plain_go(subject: &Subject) -> Option<f64> {
    let (tree, fixed) = (subject.worktree(), subject.files("after"));
    let folders: BTreeSet<_> = fixed
        .iter()
        .map(|(path, _)| format!("./{}", Path::new(path).parent().unwrap().display()))
        .collect();
    let changed = Vec::from_iter(folders);
    let run = |arguments: &[&str], packages: &[String]| {
        subject.go(&tree, arguments, packages).output().unwrap().status.success()
    };
    // Its cache is warm at this very path.
    run(&["test", "-run=^$"], &[changed.clone(), subject.packages()].concat());
    let mut waited = 0.0;
    for _ in 0..2 {
        waited += timed(|| {
            (
                write(&tree, &marked(&fixed)),
                run(&["build", "-o", "/dev/null"], &changed),
                run(&["test", "-count=1"], &changed),
            )
        });
    }
    let mut passed = false;
    waited += timed(|| {
        (
            write(&tree, &subject.files("tests")),
            passed = run(&["test", "-count=1"], &subject.packages()),
        )
    });
    passed.then_some(waited)
}

/// Returns the time, and the files that the gold changes.
fn plain_python(subject: &Subject) -> Option<(f64, Vec<(String, String)>)> {
    let tree = subject.worktree();
    let git = |arguments: &[&str]| {
        String::from_utf8(succeed(Command::new("git").args(arguments).current_dir(&tree)).stdout)
            .unwrap()
    };
    for field in ["test_patch", "gold_patch"] {
        git(&["add", "-A"]);
        for bug in subject.row["bugs"].as_array().unwrap() {
            fs::write(subject.folder.join("patch"), bug[field].as_str().unwrap()).unwrap();
            git(&["apply", "../patch"]);
        }
    }
    let changed = git(&["ls-files", "--modified", "--others"]);
    let fixed: Vec<_> = changed
        .lines()
        .map(|path| (path.to_owned(), fs::read_to_string(tree.join(path)).unwrap()))
        .collect();
    let python = |module: &str, arguments: Vec<&str>| {
        let mut command = Command::new(subject.python.as_ref().unwrap());
        command
            .args(["-m", module])
            .args(arguments)
            .current_dir(&tree)
            .env("PYTHONPATH", tree.join("src"))
            .env_remove("PYTHONDONTWRITEBYTECODE");
        command.output().unwrap().status.success()
    };
    let test = || {
        python(
            "pytest",
            subject.row["all_FAIL_TO_PASS"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(Value::as_str)
                .collect(),
        )
    };
    let compile =
        || python("py_compile", changed.lines().filter(|path| path.ends_with(".py")).collect());
    test().then_some(())?;
    let waited: f64 =
        (0..2).map(|_| timed(|| (write(&tree, &marked(&fixed)), compile(), test()))).sum();
    Some((waited + timed(test), fixed))
}

/// A replay works nothing ahead, so it is the plain path. Returns how it compares with the log.
fn replayed(subject: &Subject) -> String {
    let episodes = fs::read_dir(subject.folder.join("waited/episodes")).unwrap().flatten();
    let done = succeed(Command::new(BINARY).arg("replay").arg(episodes.last().unwrap().path()));
    let printed = String::from_utf8_lossy(&done.stdout);
    assert!(printed.contains("The verdict is solved; the original's is solved."), "{printed}");
    if printed.contains("; 0 differed") {
        String::new()
    } else {
        format!("{}:\n{printed}", subject.name)
    }
}

pub fn report(subjects: &[Subject]) {
    heading(
        "An agent's wait, with 2 s between calls",
        &["task", "fixbay, ms", "plain commands, ms", "ratio"],
    );
    let mut differences = String::new();
    for (language, is_go) in [("Go", true), ("Python", false)] {
        let mut all = Vec::new();
        for subject in subjects.iter().filter(|subject| subject.is_go() == is_go) {
            let plain = if is_go {
                plain_go(subject).map(|time| (time, subject.files("after")))
            } else {
                plain_python(subject)
            };
            let Some((plain, fixed)) = plain else {
                eprintln!("{} does not pass without fixbay", subject.name);
                continue;
            };
            let own = served(subject, &fixed, THINKING, &["--out=waited"]);
            row(
                &format!(
                    "{}{}",
                    subject.name,
                    if subject.is_held_out { " (held out)" } else { "" }
                ),
                &[own, plain, plain / own],
            );
            all.push((subject.is_held_out, own, plain));
            differences += &replayed(subject);
        }
        totals(language, &all);
    }
    println!(
        "\nReplies that differ on the plain path: {}",
        if differences.is_empty() { "none." } else { &differences }
    );
}

/// Work ahead must cost nothing when the cores are all wanted.
pub fn report_saturated(subject: &Subject) {
    assert!(subject.prepare());
    heading(
        &format!("{CROWD} agents at once, with 0.2 s between calls"),
        &["", "working ahead, ms", "with --no-ahead, ms", "ratio"],
    );
    let crowd = |options: &[&str]| {
        let play = || served(subject, &subject.files("after"), THINKING / 10, options);
        timed(|| std::thread::scope(|scope| (0..CROWD).for_each(|_| drop(scope.spawn(play)))))
    };
    let (ahead, plain): (Vec<_>, Vec<_>) =
        (0..3).map(|_| (crowd(&[]), crowd(&["--no-ahead"]))).unzip();
    let [ahead, plain] = [ahead, plain].map(median);
    row("until all are done", &[ahead, plain, plain / ahead]);
}
