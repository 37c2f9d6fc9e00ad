//! `grade --predictions`, and the patches that fixbay writes.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::harness::*;
use crate::provisions;

const PATCH: &str = "--- a/calc.go\n+++ b/calc.go\n@@ -7,3 +7,3 @@\n package calc\n \n-func Double(n int) int { return n + 2 }\n+func Double(n int) int { return n * 2 }\n";

#[test]
fn each_prediction_gets_its_own_verdict_and_a_missing_one_counts_as_unsolved() {
    let Some(()) = provisions::git().and(provisions::patch()) else { return };
    let folder = Folder::new();
    let named = |id: &str| {
        let mut row = calc(&[]);
        row["id"] = id.into();
        row
    };
    let mut broken = named("broken");
    broken["after"]["calc.go"] = "package calc\n".into();
    folder.write_rows("tasks.jsonl", &[named("calc"), named("forgotten"), broken]);
    let escape = "--- /dev/null\n+++ b/../outside.go\n@@ -0,0 +1 @@\n+x\n";
    let leftover = "diff --git a/app b/app\nnew file mode 100755\nindex 0000000..1234567\nBinary files /dev/null and b/app differ\n";
    let cases = [
        (
            json!({ "instance_id": "calc", "model_patch": PATCH, "model_name_or_path": "m" }),
            "solved",
            "",
        ),
        (json!({ "task_id": "calc", "patch": PATCH.trim_end() }), "solved", ""),
        (json!({ "task_id": "calc", "patch": PATCH.replace('\n', "\r\n") }), "solved", ""),
        (
            json!({ "task_id": "calc", "patch": PATCH.replace("n * 2", "n * 3") }),
            "unsolved",
            "Tests fail: TestDouble",
        ),
        (json!({ "instance_id": "calc", "model_patch": null }), "unsolved", "changes no source"),
        (
            json!({ "task_id": "calc", "patch": PATCH.replace("n + 2", "n + 9") }),
            "unsolved",
            "does not apply",
        ),
        (
            json!({ "task_id": "calc", "patch": "I could not fix it." }),
            "unsolved",
            "does not apply",
        ),
        (json!({ "task_id": "calc", "patch": escape }), "unsolved", "leads outside"),
        (
            json!({ "task_id": "calc", "patch": format!("{leftover}diff --git a/calc.go b/calc.go\n{PATCH}{leftover}") }),
            "solved",
            "",
        ),
        (
            json!({ "task_id": "calc", "patch": escape.replace("..", &["d"; 60].join("/")) }),
            "unsolved",
            "changes no source",
        ),
    ];
    let mut rows: Vec<_> = cases.iter().map(|case| case.0.clone()).collect();
    rows.push(json!({ "task_id": "broken", "patch": "junk" }));
    folder.write_rows("predictions.jsonl", &rows);

    let done = folder.run(&["grade", "tasks.jsonl", "--predictions", "predictions.jsonl"]);
    done.failed(1, "Solved: 0.4 of 3 (13.3%) tasks; 0.4 of 2 (20.0%) valid tasks.\nAttempts: 4 solved, 6 unsolved, 1 invalid_task.\nTasks with no result, counted as unsolved: 1.");
    let results = folder.results();
    for (sample, (_, status, reason)) in cases.iter().enumerate() {
        assert_verdict(
            results.iter().find(|it| it["task"] == "calc" && it["sample"] == sample).unwrap(),
            status,
            reason,
        );
    }
}

#[test]
fn a_report_gives_each_graded_file_the_score_that_grade_gave() {
    let Some(()) = provisions::git() else { return };
    let (folder, mut other) = (Folder::new(), calc(&[]));
    other["id"] = "other".into();
    folder.write_rows("tasks.jsonl", &[calc(&[]), other]);
    folder.run(&["run", "tasks.jsonl", "--agent=empty", "--out=fixbay-out"]).succeeded();
    for patch in [PATCH, "", PATCH] {
        folder.write_rows("p.jsonl", &[json!({ "task_id": "calc", "patch": patch })]);
        folder.run(&["grade", "tasks.jsonl", "--predictions=p.jsonl"]).succeeded();
    }
    let report: serde_json::Value =
        serde_json::from_str(&folder.run(&["report", "--json"]).succeeded()).unwrap();
    let scores = report["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| json!([run["name"], run["score"]["tasks"], run["score"]["attempts"]]));
    assert_eq!(
        scores.collect::<Vec<_>>(),
        [
            json!(["empty", 2, { "unsolved": 2 }]),
            json!(["predictions from p.jsonl in fixbay-out #1", 2, { "solved": 1 }]),
            json!(["predictions from p.jsonl in fixbay-out #2", 2, { "unsolved": 1 }]),
        ]
    );
}

#[test]
fn predictions_are_read_in_each_shape_and_refused_before_any_is_graded() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::new();
    folder.write_rows("tasks.jsonl", &[calc(&[])]);
    let grade = |text: String| {
        folder.write("p.json", text);
        folder.run(&["grade", "tasks.jsonl", "--predictions", "p.json"])
    };
    let good = json!({ "instance_id": "calc", "model_patch": PATCH });
    grade(format!("{good}\n{}", json!({ "task_id": "calk", "patch": "" })))
        .failed(2, "p.json: line 2: no task has the id `calk`; did you mean `calc`?");
    grade(format!("{good}\n{}", json!({ "id": "calc", "answer": "" })))
        .failed(2, "p.json: line 2: a prediction needs `model_patch` or `patch`");
    grade(json!({ "patch": "" }).to_string()).failed(2, "needs `instance_id` or `task_id`");
    grade("{}".into()).failed(2, "a prediction needs");
    grade(String::new()).failed(2, "there are no predictions");
    assert!(folder.results().is_empty());
    assert_has(
        &grade(good.to_string().replace("n * 2 }", "n * 2 } // \\udcff")).succeeded(),
        "Solved: 1 of 1",
    );
    for shape in [json!([good]), json!({ "calc": { "model_patch": PATCH } })] {
        assert_has(&grade(format!("\u{feff}{shape:#}")).succeeded(), "Solved: 1 of 1");
    }
}

#[test]
fn a_patch_goes_in_and_comes_out_byte_for_byte() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::new();
    let files = [
        ("go.mod", GO_MOD),
        ("calc.go", BUGGY),
        ("crlf.txt", "a\r\nb\r\n"),
        ("old name.txt", "one\ntwo\nthree\n"),
        ("gone.txt", "x"),
        ("run.sh", ""),
        ("swap", "file"),
    ];
    let parent = folder.commit("repos/acme__calc", &files);
    folder.git("", &["clone", "-q", "repos/acme__calc", "work"]);
    fs::rename(folder.path("work/old name.txt"), folder.path("work/né\"w.txt")).unwrap();
    ["work/gone.txt", "work/swap"]
        .iter()
        .for_each(|path| fs::remove_file(folder.path(path)).unwrap());
    fs::set_permissions(folder.path("work/run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("/etc/passwd", folder.path("work/link")).unwrap();
    folder.write("work/data.bin", [0, 159, 146, 150]);
    folder.commit(
        "work",
        &[
            ("calc.go", FIXED),
            ("crlf.txt", "a\r\nc\r\nno end"),
            ("swap/inside.txt", ""),
            ("empty", ""),
        ],
    );
    let wanted = folder.git("work", &["rev-parse", "HEAD^{tree}"]);

    folder.write_rows("tasks.jsonl", &[calc_at(&parent)]);
    let patch = folder.git("work", &["diff", "--binary", "-M", "HEAD~", "HEAD"]);
    folder.write_rows("p.jsonl", &[json!({ "task_id": "acme__calc@f1f1f1f1", "patch": patch })]);
    assert_has(
        &folder
            .run(&["grade", "tasks.jsonl", "--repos", "repos", "--predictions", "p.jsonl"])
            .succeeded(),
        "Solved: 1 of 1",
    );
    folder.git("work", &["checkout", "-q", &parent]);
    folder.git(
        "work",
        &[
            "apply",
            "--index",
            &format!("../fixbay-out/{}", folder.results()[0]["patch"].as_str().unwrap()),
        ],
    );
    assert_eq!(folder.git("work", &["write-tree"]), wanted);
}

#[test]
fn a_small_patch_that_unpacks_to_a_huge_file_loses_only_that_file() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::new();
    folder.commit("work", &[("go.mod", GO_MOD)]);
    fs::File::create(folder.path("work/zeros")).unwrap().set_len(40 << 20).unwrap();
    folder.commit("work", &[]);
    folder.write_rows("tasks.jsonl", &[calc(&[])]);
    let patch = folder.git("work", &["diff", "--binary", "HEAD~", "HEAD"]) + "\n\n" + PATCH;
    folder.write_rows("p.jsonl", &[json!({ "task_id": "calc", "patch": patch })]);
    folder.run(&["grade", "tasks.jsonl", "--predictions", "p.jsonl"]).succeeded();
    let result = &folder.results()[0];
    assert_eq!([&result["status"], &result["dropped"]], [&json!("solved"), &json!(["zeros"])]);
}

#[test]
fn an_episodes_patch_to_a_latin_1_file_survives_json() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::new();
    let mut client = folder.serve(&calc(&[]), &["--setting=bash"]);
    let command = r"sed -i 's/n + 2/n * 2/' calc.go; printf 'caf\351\n' > notes.txt";
    client.call("bash", json!({ "command": command }));
    client.call("submit", json!({}));
    let patch = fs::read_to_string(folder.episodes()[0].join("patch.diff")).unwrap();
    folder.write("patch", patch);
    folder.commit("work", &[("calc.go", BUGGY)]);
    folder.git("work", &["apply", "../patch"]);
    assert_eq!(fs::read(folder.path("work/notes.txt")).unwrap(), b"caf\xe9\n");
    assert_eq!(fs::read_to_string(folder.path("work/calc.go")).unwrap(), FIXED);
}
