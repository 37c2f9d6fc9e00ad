//! `mine` and `compose`, on repositories that the tests commit.

use serde_json::{Value, json};

use crate::harness::*;
use crate::provisions;

const FUNCTIONS: &str = "package calc

func Double(n int) int { return n + 2 }

// Nothing here changes.

func Half(n int) int { return n - 2 }

// Nor here.

func Square(n int) int { return n * 2 }
";

struct History {
    folder: Folder,
    source: String,
    tests: String,
}

impl History {
    fn new() -> Self {
        let history = Self {
            folder: Folder::new(),
            source: FUNCTIONS.into(),
            tests: test("", "TestNothing", ""),
        };
        history.folder.commit(
            "calc",
            &[("go.mod", GO_MOD), ("calc.go", &history.source), ("calc_test.go", &history.tests)],
        );
        history
    }

    /// Makes one change to the source, and adds a test that `holds`.
    fn commit(
        &mut self,
        message: &str,
        year: u32,
        (old, new): (&str, &str),
        (name, holds): (&str, &str),
    ) -> String {
        self.source = self.source.replacen(old, new, 1);
        self.tests += &format!(
            "\nfunc {name}(t *testing.T) {{\n\tif !({holds}) {{\n\t\tt.Fail()\n\t}}\n}}\n"
        );
        self.folder.write("calc/calc.go", &self.source);
        self.folder.write("calc/calc_test.go", &self.tests);
        self.folder.git("calc", &["add", "-A"]);
        self.folder
            .git("calc", &["commit", "-qm", message, &format!("--date={year}-06-01T12:00:00Z")]);
        self.folder.git("calc", &["rev-parse", "HEAD"])
    }
}

fn fields(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

#[test]
fn mining_keeps_the_fixes_that_hold_and_says_why_it_drops_the_rest() {
    let Some(()) = provisions::git() else { return };
    let mut history = History::new();
    history.commit(
        "Fix Double\n\nIt added.\nIt should multiply.",
        2020,
        ("n + 2", "n * 2 "),
        ("TestDouble", "Double(5) == 10"),
    );
    history.commit("Fix a comment", 2021, ("Nor here", "Nor there"), ("TestSame", "true"));
    let unannounced =
        history.commit("Halve properly", 2022, ("n - 2", "n / 2"), ("TestHalf", "Half(10) == 5"));
    history
        .folder
        .write("calc/cube.go", go_file("", "func Cube(n int) int { return n * Square(n) }"));
    history.commit(
        "fix: squares and cubes",
        2023,
        ("n * 2 }", "n * n }"),
        ("TestCube", "Cube(3) == 27"),
    );
    history.folder.write(
        "calc/coin.go",
        go_file("math/rand", "func coin() bool { return rand.Intn(2) == 0 }"),
    );
    history.commit("Fix luck", 2024, ("Nothing here", "Little here"), ("TestLuck", "coin()"));
    let folder = history.folder;

    let done = folder.run(&["mine", "calc", "--runs=25"]);
    for reason in [
        "2 passed over: no bug fix by its subject",
        "The base passes",
        "Fix luck\n        It is flaky",
        "Wrote 2 tasks; 2 dropped",
    ] {
        assert_has(&done.stderr, reason);
    }
    let rows = done.lines();
    assert_eq!(fields(&rows, "parent_status"), json!(["compile_error", "test_fail"]));
    assert_eq!(fields(&rows, "fail_to_pass"), json!([[], ["TestDouble"]]));
    assert_eq!(fields(&rows, "src_files"), json!([["calc.go", "cube.go"], ["calc.go"]]));
    assert_eq!(
        (&rows[1]["repo"], &rows[1]["body"]),
        (&json!("calc"), &json!("It added.\nIt should multiply."))
    );

    // A second time, nothing is run.
    let again = Done::of(folder.command(&["mine", "calc", "--runs=25"]).env("FIXBAY_LOG", "info"));
    assert!(
        again.stdout == done.stdout && !again.stderr.contains("running the tests"),
        "{}",
        again.stderr
    );
    assert_eq!(folder.run(&["mine", "calc", "--max=1"]).lines(), rows[..1]);
    assert_eq!(folder.run(&["mine", "calc", "--since=2020-06-01"]).lines(), rows[..1]);

    let url = format!("file://{}", folder.path("calc").display());
    let chosen = folder.run(&["mine", &url, "--commit", &unannounced[..9], "--runs=2"]).succeeded();
    assert_has(&chosen, r#""fail_to_pass":["TestHalf"]"#);
    let elsewhere = Folder::with_own_cache();
    elsewhere.write("mined.jsonl", done.stdout + &chosen);
    assert_has(
        &elsewhere.run(&["run", "mined.jsonl", "--agent=gold"]).succeeded(),
        "Solved: 3 of 3",
    );

    folder.run(&["mine", "calc", "--commit=nope"]).failed(2, "'nope' not found");
    folder.run(&["mine", "clac"]).failed(2, "no such folder");
}

#[test]
fn go_fixes_are_composed_at_the_earliest_base_and_graded_bug_by_bug() {
    let Some(()) = provisions::git() else { return };
    let mut history = History::new();
    history.commit("Fix Double", 2020, ("n + 2", "2 * n"), ("TestDouble", "Double(5) == 10"));
    // This moves the later patches' context, so they must be merged.
    history.commit("Say more", 2021, ("Nothing here", "Little here"), ("TestSame", "true"));
    history.commit("Fix Half", 2022, ("n - 2", "n / 2"), ("TestHalf", "Half(10) == 5"));
    history.commit("Fix Square", 2023, ("n * 2", "n * n"), ("TestSquare", "Square(3) == 9"));
    let folder = history.folder;
    folder.write("mined.jsonl", folder.run(&["mine", "calc", "--runs=2"]).succeeded());
    assert_eq!(folder.run(&["compose", "mined.jsonl", "--level=2", "--runs=2"]).lines().len(), 2);
    let done = folder.run(&["compose", "mined.jsonl", "--level=3", "--runs=2"]);
    assert_has(&done.stderr, "Too few later fixes share a file with it.");
    let [row] = &done.lines()[..] else { panic!("{}", done.stderr) };
    assert_eq!(
        row["all_FAIL_TO_PASS"],
        json!(["calc_test.go::TestDouble", "calc_test.go::TestHalf", "calc_test.go::TestSquare"])
    );

    let mut client = folder.serve(row, &[]);
    assert_has(&client.call("show_task", json!({})), "calc_test.go::TestHalf");
    assert_has(
        &client.call("edit_file", json!({ "path": "calc_test.go", "delete": true })),
        "cannot be changed",
    );
    client
        .call("edit_file", json!({ "path": "calc.go", "old_text": "n - 2", "new_text": "n >> 1" }));
    let tested = client.call("go_test_visible", json!({}));
    assert_has(&tested, "FAIL TestDouble (must pass)");
    assert_has(&tested, "1 of 3 were seen to");
    client.call("submit", json!({}));
    let result = &folder.results()[0];
    assert!(
        result["status"] == "unsolved" && result["bugs_fixed"] == 1 && result["bugs"] == 3,
        "{result}"
    );
    assert_has(&folder.run(&["run", "tasks.jsonl", "--agent=gold"]).succeeded(), "Solved: 1 of 1");

    let mut idle = row.clone();
    (idle["bugs"][1]["FAIL_TO_PASS"], idle["all_FAIL_TO_PASS"]) =
        (json!(["calc_test.go::TestNothing"]), Value::Null);
    assert_has(&folder.finding(&["prepare"], &idle).to_string(), "Gate G1 fails for bug 2");
}

#[test]
fn a_bug_is_counted_even_if_another_crashes_the_tests_before_it() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::new();
    let episode = folder.run(&["start", "--task", "slug"]).succeeded();
    let code = "func Cut(slug string, limit int) string { return string([]rune(slug)[:min(limit, len([]rune(slug)))]) }";
    folder
        .run(&[
            "call",
            episode.trim(),
            "apply_decl_edit",
            &json!({ "path": "slug.go", "code": code }).to_string(),
        ])
        .succeeded();
    folder.run(&["call", episode.trim(), "submit"]).succeeded();
    assert_eq!(folder.results()[0]["bugs_fixed"], 1);
}

#[test]
fn codewalks_bugs_are_composed_anew() {
    let Some(folder) = crate::walk::folder() else { return };
    let done = folder.run(&["compose", "--task=stock", "--level=2", "--runs=2"]);
    assert_eq!(fields(&done.lines(), "task_id"), json!(["stock_x2-1_x2"]), "{}", done.stderr);
    folder.write("composed.jsonl", done.stdout);
    assert_has(
        &folder.run(&["run", "composed.jsonl", "--agent=gold"]).succeeded(),
        "Solved: 1 of 1",
    );
}

#[test]
fn a_bug_that_came_in_after_the_base_is_not_composed() {
    let Some(()) = provisions::git() else { return };
    let mut history = History::new();
    history.commit(
        "Fix Double by Twice",
        2020,
        ("n + 2 }", "Twice(n) }\n\nfunc Twice(n int) int { return n + n }"),
        ("TestTwice", "Twice(5) == 10"),
    );
    history.commit("Spoil Square", 2021, ("n * 2", "n * 3"), ("TestSame", "true"));
    history.commit("Fix that", 2022, ("n * 3", "n * 2"), ("TestSquare", "Square(2) == 4"));
    let folder = history.folder;
    folder.write("mined.jsonl", folder.run(&["mine", "calc", "--runs=2"]).succeeded());
    let done = folder.run(&["compose", "mined.jsonl", "--level=2", "--runs=2"]);
    assert_has(&done.stderr, "is not needed at this base");
    assert_eq!(done.succeeded(), "");
}
