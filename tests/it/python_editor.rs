//! Properties of the Python declaration editor, over Python's own standard library.

use std::fs;
use std::process::Command;

use fixbay_tools::python::{Item, Kind, Outline, edit};

use crate::harness::{Done, Folder};
use crate::provisions;

/// Each file's path and source: every eighth, unless `FULL` is set.
fn standard_library() -> Option<Vec<(String, String)>> {
    let mut python = Command::new(provisions::pytest()?);
    let folder =
        Done::of(python.args(["-c", "import os; print(os.path.dirname(os.__file__))"])).succeeded();
    let walk = walkdir::WalkDir::new(folder.trim()).sort_by_file_name().into_iter();
    let paths = walk
        .filter_entry(|it| {
            !["site-packages", "test", "tests"].contains(&&*it.file_name().to_string_lossy())
        })
        .flatten();
    let paths =
        paths.map(|entry| entry.path().display().to_string()).filter(|path| path.ends_with(".py"));
    let paths = paths.step_by(if std::env::var_os("FULL").is_some() { 1 } else { 8 });
    Some(
        paths
            .filter_map(|path| fs::read_to_string(&path).ok().map(|source| (path, source)))
            .collect(),
    )
}

/// A declaration as an agent would send it: under its classes' names, as the file has it.
fn as_sent(outline: &Outline, item: &Item) -> String {
    let line_start = |at: usize| outline.source[..at].rfind('\n').map_or(0, |end| end + 1);
    let around = outline
        .declarations()
        .into_iter()
        .filter(|(_, it)| it.start < item.start && item.code_end <= it.code_end);
    let headers: String = around
        .map(|(_, class)| {
            format!(
                "{}class {}:\n",
                &outline.source[line_start(class.start)..class.start],
                class.names[0]
            )
        })
        .collect();
    headers + &outline.source[line_start(item.comment)..item.end]
}

fn sample<'a>(outline: &'a Outline) -> impl Iterator<Item = (String, &'a Item)> {
    let declarations = outline.declarations();
    let step = if std::env::var_os("FULL").is_some() { 1 } else { declarations.len() / 12 + 1 };
    declarations.into_iter().step_by(step)
}

#[test]
fn writing_a_declaration_back_changes_no_byte() {
    let Some(files) = standard_library() else { return };
    let (mut accepted, mut refused) = (0, Vec::new());
    for (path, source) in &files {
        let outline = Outline::of(source);
        for (prefix, item) in sample(&outline) {
            match edit(Some(source), &as_sent(&outline, item), &[]) {
                Ok(edited) => assert!(edited.text == *source, "{path}: {prefix}{}", item.names[0]),
                Err(error) => refused.push(format!("{path}: {prefix}{}: {error}", item.names[0])),
            }
            accepted += 1;
        }
    }
    println!("{accepted} declarations in {} files; {} refused", files.len(), refused.len());
    assert!(accepted > 500 && refused.len() * 100 < accepted, "{refused:#?}");
}

/// Python's own parser says whether each edited file means what it should. Docstrings move with
/// their code, so their white space is not compared.
const COMPARE: &str = r#"
import ast, json, sys

def tree(source):
    module = ast.parse(source)
    for node in ast.walk(module):
        if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
            node.value.value = " ".join(node.value.value.split())
    return module

def members(scope):
    return sorted(ast.dump(node) if not isinstance(node, ast.ClassDef) else str(members(node))
                  for node in scope.body if not isinstance(node, ast.Pass))

for name, original, edited in json.load(open(sys.argv[1])):
    if members(tree(original)) != members(tree(edited)):
        print(name)
"#;

#[test]
fn a_function_that_is_deleted_and_sent_in_another_style_means_the_same() {
    let Some(files) = standard_library() else { return };
    let mut cases = Vec::new();
    for (path, source) in &files {
        let outline = Outline::of(source);
        let is_plain = |(prefix, item): &(String, &Item)| {
            let depth =
                source[..item.start].len() - source[..item.start].trim_end_matches(' ').len();
            item.kind == Kind::Function
                && depth == 4 * prefix.matches('.').count()
                && outline.find(&format!("{prefix}{}", item.names[0])).len() == 1
        };
        for (prefix, item) in sample(&outline).filter(is_plain).take(3) {
            let name = format!("{prefix}{}", item.names[0]);
            let without = edit(Some(source), "", std::slice::from_ref(&name)).unwrap().text;
            // A trip through a file with tabs changes every line of code, and no string.
            let mut classes = prefix.split_terminator('.').enumerate().map(|(depth, class)| {
                format!("{}class {class}:\n{}\tplace = 1\n", "\t".repeat(depth), "\t".repeat(depth))
            });
            let tabbed = format!("if place:\n\tpass\n{}", classes.by_ref().collect::<String>());
            let tabbed = edit(Some(&tabbed), &as_sent(&outline, item), &[]).unwrap().text;
            let tabbed = Outline::of(&tabbed);
            let restored =
                edit(Some(&without), &as_sent(&tabbed, tabbed.find(&name)[0].1), &[]).unwrap().text;
            cases.push((format!("{path}: {name}"), source, restored));
        }
    }
    let folder = Folder::new();
    folder.write("cases.json", serde_json::to_vec(&cases).unwrap());
    let mut python = Command::new(provisions::pytest().unwrap());
    assert_eq!(
        Done::of(python.args(["-c", COMPARE]).arg(folder.path("cases.json"))).succeeded(),
        ""
    );
    assert!(cases.len() > 100, "{}", cases.len());
}

#[test]
fn endless_nesting_is_survived() {
    for code in [
        "(".repeat(500_000),
        format!("x = 1{}", "+1".repeat(900_000)),
        format!("x = {}1", "-".repeat(900_000)),
        "if x:\n ".repeat(100_000),
    ] {
        assert!(Outline::of(&code).statements.len() <= 100_000);
        assert_eq!(edit(Some("x = 0\n"), &code, &[]).is_ok(), code.starts_with('x'));
    }
}
