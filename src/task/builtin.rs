//! The tasks under `examples/tasks`, embedded in the binary and turned into ordinary rows.
//!
//! Each folder has `task.json`, the repository in `base/`, and in `fix/` the files that the fix
//! and its tests changed.

use include_dir::{Dir, File, include_dir};
use serde_json::{Map, Value, json};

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
    let texts = |part: &str| {
        let root = folder.path().join(part);
        let texts = files(folder).into_iter().filter_map(|file| {
            Some((
                file.path().strip_prefix(&root).ok()?.to_str()?.to_owned(),
                Value::from(file.contents_utf8()?),
            ))
        });
        texts.collect::<Map<_, _>>()
    };
    let (tests, after): (Map<_, _>, Map<_, _>) =
        texts("fix").into_iter().partition(|(path, _)| path.ends_with("_test.go"));
    row["id"] = folder.path().to_string_lossy().into();
    row["files"] = texts("base").into();
    row["after"] = after.into();
    row["tests"] = tests.into();
    row
}

fn files<'a>(folder: &'a Dir) -> Vec<&'a File<'a>> {
    folder.files().chain(folder.dirs().flat_map(files)).collect()
}
