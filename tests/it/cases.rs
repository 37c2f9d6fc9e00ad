//! The tools' replies, compared whole with the transcripts in `tests/cases`.
//!
//! A transcript has sections that start with `-- file PATH`, for the base, or `-- TOOL JSON`, for a
//! call. In a call's section, lines that start with `<NAME|` are the text of that argument and the
//! rest is the reply. `␍` stands for a carriage return. `BLESS=1` rewrites the replies.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Folder, calc};
use crate::walk;

fn check(name: &str) {
    let mut row = calc(&[]);
    row["files"].as_object_mut().unwrap().remove("calc.go");
    check_on(Folder::new(), row, name, &[]);
}

fn check_python(name: &str, options: &[&str]) {
    if let Some(folder) = walk::folder() {
        check_on(folder, walk::calc(&[]), name, options);
    }
}

fn check_on(folder: Folder, mut row: Value, name: &str, options: &[&str]) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/cases/{name}.txt"));
    let expected = fs::read_to_string(&path).unwrap();
    let mut sections = expected.strip_suffix('\n').unwrap().split("\n-- ");
    let mut actual = sections.next().unwrap().to_owned();
    let sections: Vec<_> =
        sections.map(|section| section.split_once('\n').unwrap_or((section, ""))).collect();
    for (file, text) in
        sections.iter().filter_map(|(head, text)| Some((head.strip_prefix("file ")?, text)))
    {
        row["files"][file] = json!(format!("{text}\n").replace('␍', "\r"));
    }

    let mut client = folder.serve(&row, &[&["--timeout", "60"], options].concat());
    for (head, body) in sections {
        actual += &format!("\n-- {head}");
        let (tool, arguments) = head.split_once(' ').unwrap_or((head, "{}"));
        if tool == "file" {
            actual += &format!("\n{body}");
            continue;
        }
        let mut arguments: Value = serde_json::from_str(arguments).unwrap();
        for line in body.lines().take_while(|line| line.starts_with('<')) {
            let (name, text) = line[1..].split_once('|').unwrap();
            arguments[name] = json!(
                arguments[name]
                    .as_str()
                    .map_or(text.into(), |earlier| format!("{earlier}\n{text}"))
            );
            actual += &format!("\n{line}");
        }
        actual += &format!("\n{}", client.call(tool, arguments));
    }
    actual += "\n";

    let log = fs::read_to_string(folder.episodes()[0].join("log.jsonl")).unwrap();
    assert!(
        crate::harness::json_lines(&log)
            .iter()
            .all(|call| call["is_error"] != true || call["changes"].is_null())
    );
    if std::env::var_os("BLESS").is_some() {
        fs::write(path, actual).unwrap();
    } else if actual != expected {
        let (line, (got, wanted)) = actual
            .lines()
            .zip(expected.lines())
            .enumerate()
            .find(|(_, (a, b))| a != b)
            .unwrap_or_default();
        panic!("{}:{}\n  wanted {wanted:?}\n     got {got:?}", path.display(), line + 1);
    }
}

#[test]
fn reading() {
    check("reading");
}

#[test]
fn declarations() {
    check("declarations");
}

#[test]
fn imports() {
    check("imports");
}

#[test]
fn text_edits() {
    check("text_edits");
}

#[test]
fn building_and_testing() {
    check("building_and_testing");
}

#[test]
fn python_declarations() {
    check_python("python_declarations", &[]);
}

#[test]
fn python_testing() {
    check_python("python_testing", &[]);
}

#[test]
fn bash() {
    for sandbox in crate::provisions::back_ends() {
        check_python("bash", &["--setting=bash", "--sandbox", sandbox]);
    }
}

#[test]
fn every_cut_says_how_to_go_on() {
    let functions: String = (0..3000)
        .map(|n| format!("// F{n} is one of many.\nfunc F{n}() int {{ return {n} }}\n\n"))
        .collect();
    let mut row = calc(&[
        ("many.go", &format!("package calc\n\n{functions}")),
        ("wide.txt", &format!("{}needle\n", "é".repeat(50_000))),
    ]);
    (0..900).for_each(|n| row["files"][format!("data/sample-number-{n}.txt")] = json!("return\n"));
    let folder = Folder::new();
    let mut client = folder.serve(&row, &[]);
    let calls = [
        (
            "read_file",
            json!({ "path": "many.go" }),
            "[cut; go on with start_line=121, or use outline or symbol]",
        ),
        (
            "read_file",
            json!({ "path": "many.go", "end_line": 9000 }),
            "[cut; go on with start_line=",
        ),
        (
            "read_file",
            json!({ "path": "many.go", "outline": true }),
            "[cut; go on with outline and start_line=",
        ),
        ("read_file", json!({ "path": "data" }), "[cut; go on with start_line="),
        (
            "read_file",
            json!({ "path": "data", "start_line": 900 }),
            "data/\nsample-number-99.txt 1K",
        ),
        ("read_file", json!({ "path": "wide.txt" }), "…[100006 bytes; grep shows any part]"),
        ("grep", json!({ "pattern": "needle" }), "éneedle"),
        ("grep", json!({ "pattern": "return", "context": 20 }), "more lines in many.go (2980)"),
        (
            "edit_file",
            json!({ "path": "many.go", "new_text": format!("package calc\n\n{}", functions.replace("many", "few")) }),
            "more lines cut; read_file shows the result]",
        ),
        ("show_task", json!({}), "more lines cut; read_file shows the files]"),
    ];
    for (tool, arguments, wanted) in calls {
        crate::harness::assert_has(&client.call(tool, arguments), wanted);
    }
}
