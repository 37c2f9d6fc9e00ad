//! The tasks under `examples/tasks`, embedded in the binary and turned into ordinary rows.
//!
//! Each folder has `task.json` and the repository in `base/`. A Go task has in `fix/` the files that
//! the fix and its tests changed, and a task in CodeWalk's style has them for each bug in `fix1/` and so on.

use std::collections::BTreeMap;
use std::path::Path;

use include_dir::{Dir, File, include_dir};
use serde_json::{Value, json};

use crate::rows::RowFile;

static TASKS: Dir = include_dir!("$CARGO_MANIFEST_DIR/examples/tasks");

pub fn file() -> RowFile {
    RowFile::new(
        "built-in tasks",
        TASKS.dirs().map(|folder| format!("{}\n", row(folder))).collect(),
    )
}

fn row(folder: &Dir) -> Value {
    let described = folder
        .get_file(folder.path().join("task.json"))
        .and_then(|file| serde_json::from_slice(file.contents()).ok());
    let mut row = described.unwrap_or(json!({}));
    let texts = |part: &str| -> BTreeMap<&str, &str> {
        let root = folder.path().join(part);
        let texts = files(folder).into_iter().filter_map(|file| {
            Some((file.path().strip_prefix(&root).ok()?.to_str()?, file.contents_utf8()?))
        });
        texts.collect()
    };
    let mut current = texts("base");
    row["files"] = json!(current);
    let Some(bugs) = row.get_mut("bugs").and_then(Value::as_array_mut) else {
        let (tests, after): (BTreeMap<_, _>, BTreeMap<_, _>) =
            texts("fix").into_iter().partition(|(path, _)| path.ends_with("_test.go"));
        (row["id"], row["after"], row["tests"]) =
            (json!(folder.path()), json!(after), json!(tests));
        return row;
    };
    for (index, bug) in bugs.iter_mut().enumerate() {
        let (mut gold, mut tests) = (String::new(), String::new());
        for (path, text) in texts(&format!("fix{}", index + 1)) {
            let patch = if path.starts_with("tests/") || path.ends_with("_test.go") {
                &mut tests
            } else {
                &mut gold
            };
            *patch += &difference(path, current.insert(path, text).unwrap_or_default(), text)
                .unwrap_or_default();
        }
        (bug["gold_patch"], bug["test_patch"]) = (gold.into(), tests.into());
    }
    row["task_id"] = json!(folder.path());
    row
}

fn difference(path: &str, old: &str, new: &str) -> Result<String, git2::Error> {
    let path = Some(Path::new(path));
    let patch =
        git2::Patch::from_buffers(old.as_bytes(), path, new.as_bytes(), path, None)?.to_buf()?;
    Ok(String::from_utf8_lossy(&patch).into())
}

fn files<'a>(folder: &'a Dir) -> Vec<&'a File<'a>> {
    folder.files().chain(folder.dirs().flat_map(files)).collect()
}
