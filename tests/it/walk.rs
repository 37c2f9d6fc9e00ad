//! CodeWalk rows for tests, written as the files before and after each fix.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::Folder;
use crate::provisions;

pub type Files<'a> = &'a [(&'a str, &'a str)];

pub const BUGGY: &str = "def double(n):\n    return n + 2\n";
pub const FIXED: &str = "def double(n):\n    return n * 2\n";
pub const TEST: &str =
    "from calc import double\n\n\ndef test_double():\n    assert double(5) == 10\n";
pub const TARGET: &str = "tests/test_calc.py::test_double";

/// Each bug is the files that its commit wrote, and its targets.
pub fn row(base: Files, bugs: &[(Files, &[&str])]) -> Value {
    let mut current: BTreeMap<&str, &str> = base.iter().copied().collect();
    let files = json!(current);
    let bugs = bugs.iter().map(|(written, targets)| {
        let (mut gold, mut tests) = (String::new(), String::new());
        for (path, text) in *written {
            let (old, name) = (current.insert(path, text), Some(Path::new(path)));
            let mut patch = git2::Patch::from_buffers(
                old.unwrap_or_default().as_bytes(),
                name,
                text.as_bytes(),
                name,
                None,
            )
            .unwrap();
            let mut patch = String::from_utf8(patch.to_buf().unwrap().to_vec()).unwrap();
            if old.is_none() {
                patch = format!("--- /dev/null\n{}", &patch[patch.find("+++").unwrap()..]);
                patch = format!("diff --git a/{path} b/{path}\nnew file mode 100644\n{patch}");
            }
            *(if path.contains("test") { &mut tests } else { &mut gold }) += &patch;
        }
        json!({ "gold_patch": gold, "test_patch": tests, "FAIL_TO_PASS": targets })
    });
    json!({ "task_id": "calc_x1", "bugs": bugs.collect::<Vec<_>>(), "files": files })
}

/// A task whose `double` adds two. `more` adds to its base.
pub fn calc(more: Files) -> Value {
    row(
        &[&[("calc.py", BUGGY)], more].concat(),
        &[(&[("calc.py", FIXED), ("tests/test_calc.py", TEST)], &[TARGET])],
    )
}

/// The row as published: its base is a commit in `repository`, whose next commit has the fix.
pub fn committed(folder: &Folder, repository: &str, mut row: Value, later: Files) -> Value {
    let files = row.as_object_mut().unwrap().remove("files").unwrap();
    let files: Vec<_> = files
        .as_object()
        .unwrap()
        .iter()
        .map(|(path, text)| (path.as_str(), text.as_str().unwrap()))
        .collect();
    (row["repo"], row["base_commit"]) =
        (json!("acme/calc"), json!(folder.commit(repository, &files)));
    folder.commit(repository, later);
    row
}

/// A folder whose Python tasks run in the tests' own environment.
pub fn folder() -> Option<Folder> {
    let mut folder = Folder::new();
    folder.env.push(("FIXBAY_ENV", provisions::pytest()?));
    Some(folder)
}
