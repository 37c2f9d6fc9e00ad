//! go-swe-bench's registered protocols, with scripted models and with rows in its saved formats.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::harness::*;
use crate::models::{reply, scripted};
use crate::provisions;

fn block(code: &str) -> String {
    format!("```go\n// file: calc.go\n{code}\n```")
}

fn double(body: &str) -> String {
    block(&format!("func Double(n int) int {{ return {body} }}"))
}

fn written(body: &str) -> String {
    format!("```go\nfunc TestOld(t *testing.T) {{\n{body}\n}}\n```")
}

/// Its old test holds for `n + 2` and `n * 2` alike, and has a fixture.
fn task() -> Value {
    let old = test("", "TestOld", "if Double(two) != 4 { t.Fatal(\"two doubled\") }")
        + "\nconst two = 2\n";
    calc(&[("old_test.go", &old)])
}

type Requests = Arc<Mutex<Vec<Value>>>;

/// Returns the run's last result, and the requests that its model got.
fn play(folder: &Folder, out: &str, answers: &[&str], options: &[&str]) -> (Value, Requests) {
    let (url, requests) = scripted(answers.iter().map(|answer| reply(answer, &[])).collect());
    let done = folder.run(
        &[
            &["run", "tasks.jsonl", "--json", "--model", out, "--out", out, "--base-url", &url],
            options,
        ]
        .concat(),
    );
    (json_lines(&done.succeeded()).remove(0), requests)
}

fn prompt(requests: &Requests, number: usize) -> String {
    requests.lock().unwrap()[number]["messages"][1]["content"].as_str().unwrap().into()
}

fn folder_with(row: Value) -> Folder {
    let folder = Folder::new();
    folder.write_rows("tasks.jsonl", &[row]);
    folder
}

#[test]
fn file_level_reads_answers_as_fixbay_does_or_as_upstream_did() {
    let mut row = calc(&[("more/more.go", "package more\n")]);
    row["after"]["more/more.go"] = json!("package more\n\n// Nothing that matters.\n");
    let folder = folder_with(row);
    let more = "// file: more.go\n```go\npackage more\n```\n";
    let answers = [
        (format!("{more}{}", block(FIXED)), [1, 1, 1, 1]),
        (format!("{more}{}", block(&format!("```go\n{FIXED}"))), [1, 0, 1, 1]),
        (block(FIXED) + "\n```go\npackage main\n\nfunc main() {}\n```", [1, 0, 0, 1]),
        (
            format!("{more}{}", block(&format!("package calc\n\n/*\n```\n*/\n{}", &FIXED[13..]))),
            [1, 0, 0, 0],
        ),
        (block(BUGGY), [0, 0, 0, 0]),
    ];
    folder.write_rows(
        "saved.jsonl",
        &answers
            .clone()
            .map(|(output, _)| json!({ "id": "calc", "output": output, "verdict": true })),
    );
    for (place, extractor) in
        ["tolerant", "registered", "strict", "lenient"].into_iter().enumerate()
    {
        let lines = folder
            .run(&[
                "grade",
                "tasks.jsonl",
                "--predictions=saved.jsonl",
                "--json",
                "--jobs=1",
                "--extractor",
                extractor,
            ])
            .lines();
        let wanted = answers.clone().map(|(_, rewards)| rewards[place]);
        assert_eq!(
            json!(lines[..5].iter().map(|it| &it["reward"]).collect::<Vec<_>>()),
            json!(wanted),
            "{extractor}"
        );
        assert_eq!(
            lines.iter().filter(|it| it["disagreement"]["here"] == "fail").count(),
            wanted.iter().filter(|it| **it == 0).count()
        );
    }

    let (result, requests) = play(&folder, "model", &[&answers[1].0], &["--setting=file-level"]);
    assert!(
        result["reward"] == 1 && result["turns"] == 1 && result["setting"] == "file-level",
        "{result}"
    );
    let request = requests.lock().unwrap()[0].clone();
    assert_eq!(
        json!([request["temperature"], request["seed"], request["max_tokens"], request["tools"]]),
        json!([0.0, 0, 6000, null])
    );
    assert!(
        prompt(&requests, 0).contains("return n + 2")
            && !request.to_string().contains("TestDouble")
    );
    assert_eq!(
        play(
            &folder,
            "other",
            &[&answers[1].0],
            &["--setting=file-level", "--extractor=registered"]
        )
        .0["reward"],
        0
    );
}

#[test]
fn the_loop_repairs_on_visible_complaints_and_never_stops_for_the_hidden_verdict() {
    let folder = folder_with(task());
    let answers = [double("twice(n)"), double("10"), double("n * 3"), double("n * 2")];
    let (result, requests) = play(
        &folder,
        "long",
        &answers.each_ref().map(String::as_str),
        &["--setting=decl-loop", "--rounds=4"],
    );
    // The second answer passes the hidden test, and breaks an old one.
    assert_eq!(
        (&result["ladder"], &result["turns"]),
        (&json!([false, false, false, true, true]), &json!(4))
    );
    assert_has(&prompt(&requests, 1), "undefined: twice");
    assert_has(&prompt(&requests, 2), "two doubled");
    assert!(
        prompt(&requests, 2).contains("return 10")
            && !requests.lock().unwrap().iter().any(|it| it.to_string().contains("TestDouble"))
    );
    assert_has(
        &folder.run(&["report", "long"]).succeeded(),
        "Solved after each round: 0, 0, 0, 1, 1.",
    );
    let episode = folder.path("long").join(result["episode"].as_str().unwrap());
    assert_has(
        &folder.run(&["replay", episode.to_str().unwrap()]).succeeded(),
        "0 differed from the log.\nThe verdict is solved",
    );

    let explained = format!(
        "{}\nIt was:\n```go\n{}```\n{}",
        double("n * 2"),
        &BUGGY[14..],
        written("Double(1)")
    );
    assert_eq!(
        play(&folder, "explained", &[&explained], &["--setting=decl-loop", "--rounds=0"]).0["reward"],
        1
    );

    // A right fix with a stray block is sent back all the same, and can be spoilt.
    let stray = format!("{}\n```go\n// file: other.go\nvar A int\n```", double("n * 2"));
    let (result, requests) =
        play(&folder, "spoilt", &[&stray, &double("n * n")], &["--setting=decl-loop"]);
    assert_has(&prompt(&requests, 1), "other.go was ignored");
    assert_eq!((&result["ladder"], &result["reward"]), (&json!([true, false, false]), &json!(0)));
}

#[test]
fn an_interrupted_loop_asks_for_no_answer_twice() {
    let folder = folder_with(task());
    let (url, _) = scripted(vec![reply(&block("return n * 2"), &[]), (503, Vec::new())]);
    let command = [
        "run",
        "tasks.jsonl",
        "--model=m",
        "--out=m",
        "--setting=decl-loop",
        "--retries=0",
        "--base-url",
        &url,
    ];
    folder.run(&command).failed(1, "503");
    let (result, requests) = play(&folder, "m", &[&double("n * 2")], &["--setting=decl-loop"]);
    assert_has(&prompt(&requests, 0), "statements, not whole declarations");
    assert_eq!(
        (&result["ladder"], requests.lock().unwrap().len()),
        (&json!([false, true, true]), 1)
    );
}

#[test]
fn written_tests_are_classed_and_the_kept_ones_steer_the_loop_and_the_router() {
    let Some(()) = provisions::git() else { return };
    let folder = folder_with(task());
    let useful = written(
        "unused := strings.ToLower(\"A\")\nif Double(two+1) != 6 { t.Fatal(\"three doubled\") }",
    ) + "\n```go\nvar shorter int\n```";
    let cases = [
        (useful.as_str(), "useful"),
        (&written("t.Fatal()"), "false_alarm"),
        (
            &written("if Double(2) != 4 { t.Fatal() }")
                .replace("func Test", "const two = 7\nfunc Test"),
            "toothless",
        ),
        (&written("Triple(1)"), "not_compiling"),
        (&written("t.Skip()"), "absent"),
        ("I would rather not.", "absent"),
    ];
    for (number, (answer, class)) in cases.into_iter().enumerate() {
        let (result, requests) =
            play(&folder, &format!("writer{number}"), &[answer], &["--setting=self-test"]);
        assert_eq!(
            (&result["test"], &result["reward"]),
            (&json!(class), &json!(u8::from(number == 0))),
            "{result}"
        );
        assert!(
            !prompt(&requests, 0).contains("n * 2") && !prompt(&requests, 0).contains("TestOld")
        );
    }
    let options = ["--setting=self-test", "--neighbour", "--form-retry", "--compile-retry"];
    let (result, requests) =
        play(&folder, "gate", &["No.", &written("Triple(1)"), &useful], &options);
    assert!(result["test"] == "useful" && prompt(&requests, 0).contains("two doubled"), "{result}");
    assert_has(&prompt(&requests, 1), "had no test");
    assert_has(&prompt(&requests, 2), "undefined: Triple");
    assert_has(&folder.run(&["report", "gate"]).succeeded(), "Tests: 1 useful; 1 kept.");

    let answers = [double("n * n"), double("n * 2")];
    let answers = answers.each_ref().map(String::as_str);
    assert_eq!(
        play(&folder, "alone", &answers, &["--setting=decl-loop"]).0["ladder"],
        json!([false, false, false])
    );
    let (result, requests) =
        play(&folder, "gated", &answers, &["--setting=decl-loop", "--gate=gate"]);
    assert_eq!(result["ladder"], json!([false, true, true]));
    assert_has(&prompt(&requests, 1), "three doubled");

    let route = |preferred: &str, alternate: &str, gate: &str| {
        folder.run(&[
            "route",
            "tasks.jsonl",
            "--preferred",
            preferred,
            "--alternate",
            alternate,
            "--gate",
            gate,
        ])
    };
    assert_eq!(
        route("alone", "gated", "gate").succeeded(),
        "solved   good switch    calc\nOf 1 tasks: preferred 0, alternate 1, routed 1, oracle 1.\n"
    );
    assert_has(&route("gated", "alone", "gate").succeeded(), "solved   kept");
    assert_has(&route("alone", "gated", "writer1").succeeded(), "routed 0, oracle 1");
    route("alone", "gated", "alone").failed(2, "must hold one run in the self-test setting");
}

#[test]
fn the_gold_gives_each_protocols_ceiling() {
    let folder = Folder::new();
    let tasks = ["--task=book", "--task=invoice", "--task=ports", "--agent=gold"];
    let ceilings = [
        ("file-level", "Solved: 3 of 3"),
        ("decl-loop", "Solved after each round: 3, 3, 3."),
        ("self-test", "Tests: 2 useful, 1 not compiling; 2 kept."),
    ];
    for (setting, ceiling) in ceilings {
        assert_has(
            &folder.run(&[&["run", "--setting", setting], &tasks[..]].concat()).succeeded(),
            ceiling,
        );
    }
    folder
        .run(&["run", "--agent=gold", "--setting=file-level"])
        .failed(2, "is for go-swe-bench's rows");
    folder
        .run(&["run", "--agent=gold", "--rounds=1"])
        .failed(2, "--rounds needs --setting decl-loop");
    folder.run(&["start", "--setting=decl-loop"]).failed(2, "has no tools");
}

#[test]
fn saved_loop_and_self_test_rows_are_regraded() {
    let folder = folder_with(task());
    let rounds =
        json!([{ "round": 0, "output": "None." }, { "round": 1, "output": double("n * 2") }]);
    let useful = test("", "TestIt", "if Double(3) != 6 { t.Fail() }");
    let rows = [
        json!({ "id": "calc", "ladder": [false, true, true], "rounds": rounds, "final_files": null }),
        json!({ "id": "calc", "ladder": [false, true, true], "rounds": rounds, "final_files": { "calc.go": FIXED.replace('*', "-") } }),
        json!({ "id": "calc", "output": "A discarded retry.", "test": useful, "kept": true, "verdict": "USEFUL" }),
        json!({ "id": "calc", "output": "None.", "test": null, "kept": false, "verdict": "no-test" }),
        json!({ "id": "calc", "output": "ERR TimeoutError", "verdict": false }),
    ];
    folder.write_rows("saved.jsonl", &rows);
    let done = folder.run(&["grade", "tasks.jsonl", "--predictions=saved.jsonl"]);
    let differences: Vec<_> = done
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("Differs from the file: calc is stored as "))
        .collect();
    assert_eq!(
        differences,
        ["`fail, pass, pass`, and is `fail, pass, fail` here.", "`fail`, and is `error` here."]
    );
    done.failed(1, "Tests: 1 useful, 1 absent; 1 kept.");
}
