//! `report`: its figures, and its page in a real browser.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;
use crate::models::{call, fix, reply};
use crate::provisions;
use crate::runs::copies;

const HOSTILE: &str = "</script><img src=x onerror=\"document.title='owned'\"><b>\u{1b}[31m<!--";

/// Two runs over three tasks. `weak` solves one of each task's two samples, and `strong` both.
fn two_runs(folder: &Folder) {
    let mut rows = copies(3);
    (rows[0]["id"], rows[0]["parent_status"], rows[1]["parent_status"]) =
        (json!(HOSTILE), json!("compile_error"), json!("test_fail"));
    folder.write_rows("tasks.jsonl", &rows);
    let (url, _) = json_server(|_, body| {
        let wrong = call(
            "edit_file",
            json!({ "path": "other.go", "new_text": format!("package calc\n// {HOSTILE}\n") }),
        );
        reply(
            HOSTILE,
            &[
                if body["model"] == "weak" && body["seed"] == 0 { wrong } else { fix() },
                call("submit", "{}"),
            ],
        )
    });
    for model in ["weak", "strong"] {
        folder
            .run(&[
                "run",
                "tasks.jsonl",
                "--model",
                model,
                "--out",
                model,
                "--base-url",
                &url,
                "--samples=2",
                "--seed=0",
                "--price=1,1",
            ])
            .succeeded();
    }
}

#[test]
fn two_runs_are_scored_compared_and_shown_as_text_only() {
    let folder = Folder::new();
    two_runs(&folder);
    let report =
        folder.run(&["report", "weak", "strong", "--json", "--html=page.html"]).lines().remove(0);
    let (weak, comparison) = (&report["runs"][0], &report["comparisons"][0]);
    assert_eq!(
        [
            &weak["pass_at"]["1"]["value"],
            &weak["pass_at"]["2"]["value"],
            &weak["right_file"]["value"]
        ],
        [0.5, 1.0, 0.5]
    );
    assert_eq!(weak["failures"], json!([["edited the wrong files", 3]]));
    assert_eq!(weak["splits"][0]["by"], "status at the base");
    assert!(
        weak["spent"]
            .as_array()
            .unwrap()
            .contains(&json!({ "what": "tokens in", "total": 6000.0, "median": 1000.0 }))
    );
    assert_eq!(
        (&comparison["difference"]["value"], comparison["flipped"].as_array().unwrap().len()),
        (&json!(0.5), 3)
    );
    let text = folder.run(&["report", "weak", "strong"]).succeeded();
    ["pass@2", "== strong against weak", "Better on 3 tasks"]
        .iter()
        .for_each(|part| assert_has(&text, part));
    folder.run(&["report", "absent"]).failed(2, "absent: No such file");
    folder.run(&["report", "weak/episodes"]).failed(2, "no results in it");

    let Some((programs, ())) = provisions::environment(&["playwright==1.66.1"])
        .zip(provisions::program("chromium", &["--version"]))
    else {
        return;
    };
    let script =
        format!("'{}/python' '{PYTHON_TESTS}/browse.py' page.html onerror", programs.display());
    let mut found: Value =
        serde_json::from_str(&Done::of(&mut folder.offline(&script)).succeeded()).unwrap();
    let episode = found["episode"].take();
    [HOSTILE, "Created other.go", "+package calc", "Tests fail: TestDouble"]
        .iter()
        .for_each(|part| assert_has(episode.as_str().unwrap(), part));
    assert!(found["bars"].take().as_u64() > Some(8));
    let wanted = json!({
        "headlines": ["50.0%", "100.0%", "+50.0"], "bars": null, "rows": 12, "filtered": 4, "episode": null, "foreign": 0,
        "title": "fixbay report", "errors": [], "requests": 1,
    });
    assert_eq!(found, wanted);
}

#[test]
fn a_fix_is_dated_against_the_models_cutoff() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::new();
    folder.write_rows(
        "tasks.jsonl",
        &[calc_at(&folder.commit("repos/acme__calc", &[("go.mod", GO_MOD), ("calc.go", BUGGY)]))],
    );
    for (cutoff, wanted) in [("2001-01-01", "after the cutoff"), ("2999-01", "before the cutoff")] {
        folder
            .run(&[
                "run",
                "tasks.jsonl",
                "--repos=repos",
                "--agent=empty",
                "--model-cutoff",
                cutoff,
                "--out",
                cutoff,
            ])
            .succeeded();
        assert_has(&folder.run(&["report", cutoff]).succeeded(), wanted);
    }
    // A copy that was cut short in its last line, as a kill leaves it, is read up to there.
    Done::of(
        Command::new("sh")
            .args(["-c", "printf '{\"format\":1,\"ta' >> 2999-01/results.jsonl"])
            .current_dir(folder.path("")),
    )
    .succeeded();
    assert_has(&folder.run(&["report", "2999-01"]).succeeded(), "Attempts: 1 unsolved.");
    folder.write("2999-01/results.jsonl", "{\"format\": 2}\n");
    folder.run(&["report", "2999-01"]).failed(2, "needs a later fixbay");
}
