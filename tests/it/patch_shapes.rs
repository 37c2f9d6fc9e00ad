//! Predictions as other tools write them, and the way back from an episode's own patch.

use std::fs;

use serde_json::{Value, json};

use crate::environments::bash;
use crate::harness::*;
use crate::{provisions, walk};

const SOURCE: &str =
    "import math\n\n\ndef double(n):\n    # twice\n    return n + 2\n\n\nLIMIT = 1\n";
const HEADER: &str = "--- a/calc.py\n+++ b/calc.py\n";
const CHANGE: &str = "-    return n + 2\n+    return n * 2\n";
const OLD_TEST: &str = "def test_old():\n    pass\n";

fn row() -> Value {
    let tests = format!("{}\n\n{OLD_TEST}", walk::TEST);
    let written = [("calc.py", &*SOURCE.replace("n + 2", "n * 2")), ("tests/test_calc.py", &tests)];
    walk::row(
        &[("calc.py", SOURCE), ("tests/test_calc.py", OLD_TEST)],
        &[(&written, &[walk::TARGET])],
    )
}

/// The results, in the order of the patches.
fn grade(folder: &Folder, row: &Value, patches: &[String]) -> Vec<Value> {
    folder.write_rows("tasks.jsonl", std::slice::from_ref(row));
    let id = row.get("task_id").unwrap_or(&row["id"]);
    let rows = patches.iter().map(|patch| json!({ "task_id": id, "patch": patch }));
    folder.write_rows("p.jsonl", &Vec::from_iter(rows));
    let mut results =
        folder.run(&["grade", "tasks.jsonl", "--predictions=p.jsonl", "--json"]).lines();
    results.pop();
    results.sort_by_key(|result| result["sample"].as_u64());
    assert_eq!(results.len(), patches.len());
    results
}

fn new_file(path: &str) -> String {
    format!(
        "diff --git a/{path} b/{path}\nnew file mode 100644\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+X = 1\n"
    )
}

#[test]
fn a_patch_applies_if_git_or_patch_takes_what_is_graded_of_it() {
    let Some(folder) = walk::folder().filter(|_| provisions::patch().is_some()) else { return };
    let fix = format!("{HEADER}@@ -5,3 +5,3 @@\n     # twice\n{CHANGE} \n");
    let heap =
        |folder: &str| String::from_iter((0..1100).map(|n| new_file(&format!("{folder}/m{n}.py"))));
    let uses_new =
        fix.replace("n * 2", "n * 2 * __import__('zlast.one').one.X") + &new_file("zlast/one.py");
    let at_the_base = "--- a/tests/test_calc.py\n+++ b/tests/test_calc.py\n@@ -1,2 +1,2 @@\n-def test_gone():\n+def test_mine():\n     pass\n";
    let right = [
        fix.replace("# twice", "# another comment"),
        fix.replace("-5,3 +5,3", "-1,4 +1,4"),
        format!("{HEADER}@@ -6 +6 @@\n{CHANGE}"),
        "*** a/calc.py\n--- b/calc.py\n***************\n*** 6 ****\n!     return n + 2\n--- 6 ----\n!     return n * 2\n".into(),
        format!("Binary files a/calc.pyc and b/calc.pyc differ\ndiff -ru a/calc.py b/calc.py\n{fix}"),
        format!("{fix}{at_the_base}"),
        format!("{}{fix}", new_file("tests/test_calc.py")),
        format!("{}{fix}", new_file(".git/hooks/x")),
        heap("venv/lib/site-packages") + &fix,
        heap("build/lib") + &uses_new,
    ];
    let results = grade(&folder, &row(), &right);
    for (result, patch) in results.iter().zip(&right) {
        assert_eq!(
            result["status"],
            "solved",
            "{}\n{}",
            result["reason"],
            &patch[..patch.len().min(400)]
        );
    }
    assert_eq!(results[5]["dropped"], json!(["tests/test_calc.py"]));
    assert_eq!(results[8]["dropped"].as_array().unwrap().len(), 1100);

    let wrong = [fix.replace("n + 2", "n + 3"), at_the_base.into()];
    let failures =
        Vec::from_iter(grade(&folder, &row(), &wrong).iter().map(|it| it["failure"].clone()));
    assert_eq!(failures, ["does_not_apply", "no_change"]);
}

#[test]
fn neither_line_ends_nor_a_stale_part_sink_a_go_patch() {
    let Some(()) = provisions::patch() else { return };
    let folder = Folder::new();
    let old = BUGGY.lines().find(|line| line.contains("n + 2")).unwrap();
    let change = format!("-{old}\n+{}\n", old.replace("n + 2", "n * 2"));
    let fix = format!("--- a/calc.go\n+++ b/calc.go\n@@ -3 +3 @@\n{change}");
    let stale = "--- a/coverage.out\n+++ b/coverage.out\n@@ -1 +1 @@\n-a\n+b\n";
    assert_eq!(grade(&folder, &calc(&[]), &[fix.clone() + stale])[0]["status"], "solved");

    let with_returns = calc(&[("calc.go", &BUGGY.replace('\n', "\r\n"))]);
    assert_eq!(grade(&folder, &with_returns, &[fix.replace('\n', "\r\n")])[0]["status"], "solved");
}

#[test]
fn a_new_module_that_its_package_finds_by_itself_is_graded_whatever_its_name() {
    let Some(folder) = walk::folder() else { return };
    let finds = "import importlib, pkgutil\n\nfor found in pkgutil.iter_modules(__path__):\n    double = importlib.import_module('calc.' + found.name).double\n";
    let written = [("calc/b.py", walk::FIXED), ("tests/test_calc.py", walk::TEST)];
    let base = [("calc/__init__.py", finds), ("calc/a.py", walk::BUGGY)];
    let row = walk::row(&base, &[(&written, &[walk::TARGET])]);
    let result = folder.submit(&row, &[("calc/identity_test.py", walk::FIXED)], &[]);
    assert_eq!([&result["status"], &result["dropped"]], [&json!("solved"), &json!([])]);
}

#[test]
fn a_test_file_whose_name_git_quotes_is_the_tasks() {
    let Some(folder) = walk::folder() else { return };
    let test = walk::TEST.replace("10", "int(open('pkg/é.txt').read())");
    let written = [("calc.py", walk::FIXED), ("tests/test_calc.py", &*test)];
    let mut row = walk::row(
        &[("calc.py", walk::BUGGY), ("pkg/__init__.py", "")],
        &[(&written, &[walk::TARGET])],
    );
    let name = r#""b/pkg/\303\251.txt""#;
    let data = format!(
        "diff --git {} {name}\nnew file mode 100644\n--- /dev/null\n+++ {name}\n@@ -0,0 +1 @@\n+10\n",
        name.replace("b/", "a/")
    );
    row["bugs"][0]["test_patch"] =
        format!("{}{data}", row["bugs"][0]["test_patch"].as_str().unwrap()).into();
    let result = folder.submit(&row, &[("pkg/é.txt", "7\n")], &[]);
    assert_eq!([&result["reward"], &result["dropped"]], [&json!(0), &json!(["pkg/é.txt"])]);
}

#[test]
fn an_episodes_patch_regrades_to_its_verdict() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::new();
    let row =
        calc(&[("crlf.txt", "a\r\nb\r\n"), ("empty", ""), ("swap", "x"), ("dir/inside", "y")]);
    let mess = r#"mkdir 'git~1' 'a b' && echo x > 'git~1/x' && : > 'a b/c d ' && echo y > 'é "q" \'
        printf -- '-- a/x\n++ b/x\nBinary files a and b differ\ndiff --git a b\n' > looks.diff
        printf 'a\r\nc\rno end' > crlf.txt && rm -r empty swap dir && mkdir swap && echo z > swap/in
        ln -s calc.go dir && ln -s x .gitmodules && echo '* text eol=crlf' > .gitattributes && chmod +x go.mod"#;
    for more in ["", "printf 'caf\\351\\n' > latin.txt"] {
        let mut client = folder.serve(&row, &["--setting=bash"]);
        assert_eq!(
            bash(&mut client, &format!("sed -i 's/n + 2/n * 2/' calc.go\n{mess}\n{more}")),
            "exit code 0"
        );
        client.call("submit", json!({}));
        let own = folder.results().pop().unwrap();
        let patch =
            fs::read_to_string(folder.path("fixbay-out").join(own["patch"].as_str().unwrap()))
                .unwrap();
        let again = grade(&folder, &row, &[patch]).remove(0);
        assert_eq!([&again["status"], &again["dropped"]], [&json!("solved"), &own["dropped"]]);
    }
}

#[test]
fn edits_keep_what_replies_do_not_show() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::new();
    let before: [(&str, &[u8]); 5] = [
        ("marked.cfg", b"\xef\xbb\xbfa\r\nb\r\n"),
        ("mixed.cfg", b"a\r\nb\nc\r\nb\r\n"),
        ("latin.txt", b"caf\xe9\nb\n"),
        ("wide.txt", b"\xff\xfeb\0"),
        ("old.py", b"#!/bin/python\n# coding: latin-1\nb = 1\n"),
    ];
    before
        .iter()
        .for_each(|(path, bytes)| folder.write(&format!("repos/acme__calc/{path}"), bytes));
    let parent = folder.commit("repos/acme__calc", &[("go.mod", GO_MOD), ("calc.go", BUGGY)]);
    let mut client = folder.serve(&calc_at(&parent), &["--repos=repos"]);
    let mut edit = |path: &str, old: Option<&str>, new: &str| {
        client.call("edit_file", json!({ "path": path, "old_text": old, "new_text": new }))
    };
    edit("marked.cfg", None, "a\nx\n");
    edit("mixed.cfg", None, "b\nnew\nc\nb\n");
    assert_has(
        &edit("latin.txt", Some("b"), "é"),
        "refused: latin.txt is not in UTF-8, and writing `é`",
    );
    assert_has(&edit("latin.txt", None, "caf\u{fffd}\n"), "would mix two encodings");
    assert_has(&edit("wide.txt", Some("b"), "c"), "refused: wide.txt is in UTF-16");
    assert_has(&edit("old.py", Some("b = 1"), "b = 'é'"), "declares the encoding latin-1");
    edit("latin.txt", Some("b"), "x");
    client.call("submit", json!({}));
    folder.git(
        "repos/acme__calc",
        &["apply", folder.episodes()[0].join("patch.diff").to_str().unwrap()],
    );
    let after: [&[u8]; 5] = [
        b"\xef\xbb\xbfa\r\nx\r\n",
        b"b\nnew\r\nc\r\nb\r\n",
        b"caf\xe9\nx\n",
        before[3].1,
        before[4].1,
    ];
    for ((path, _), wanted) in before.iter().zip(after) {
        assert_eq!(
            fs::read(folder.path(&format!("repos/acme__calc/{path}"))).unwrap(),
            wanted,
            "{path}"
        );
    }
}
