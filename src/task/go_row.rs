//! go-swe-bench's row format, and fixbay's three optional additions: `id`, `repo_url` and `files`.

use std::collections::{BTreeMap, BTreeSet};

use fixbay_sandboxes::RepoPath;
use serde::Deserialize;

use super::{BaseSource, Task};
use crate::BadInput;
use crate::grading::AnswerKey;
use crate::rows::Row;

#[derive(Deserialize)]
struct GoRow {
    repo: Option<String>,
    parent: Option<String>,
    repo_url: Option<String>,
    /// The whole base, for a task that needs no repository.
    files: Option<BTreeMap<RepoPath, String>>,
    subject: String,
    body: Option<String>,
    packages: BTreeSet<RepoPath>,
    src_files: Option<Vec<RepoPath>>,
    test_files: Option<Vec<RepoPath>>,
    /// Tables that went through Parquet give every row every path, most of them null.
    after: BTreeMap<RepoPath, Option<String>>,
    tests: BTreeMap<RepoPath, Option<String>>,
    parent_status: Option<String>,
    fail_to_pass: Option<Vec<String>>,
}

pub fn parse(row: Row, id: String) -> Result<Task, BadInput> {
    let fields: GoRow = row.parse()?;
    let base =
        BaseSource::of(row, fields.files, fields.repo, ("parent", fields.parent), fields.repo_url)?;
    let files =
        |field: &str, texts: BTreeMap<RepoPath, Option<String>>, listed: Option<Vec<RepoPath>>| {
            let texts: BTreeMap<_, _> =
                texts.into_iter().filter_map(|(path, text)| Some((path, text?))).collect();
            match listed.into_iter().flatten().find(|path| !texts.contains_key(path)) {
                Some(path) => Err(row.bad(format!("`{field}` has no text for {path}"))),
                None if texts.is_empty() || texts.contains_key("") => {
                    Err(row.bad(format!("`{field}` must map file paths to their text")))
                }
                None => Ok(texts),
            }
        };
    let gold = files("after", fields.after, fields.src_files)?;
    let tests = files("tests", fields.tests, fields.test_files)?;
    if fields.packages.is_empty() {
        return Err(row.bad("`packages` is empty"));
    }
    Ok(Task {
        id,
        origin: row.origin(),
        base,
        test_patches: Vec::new(),
        image: None,
        label: fields.parent_status.unwrap_or_default(),
        message: format!("{}\n\n{}", fields.subject.trim(), fields.body.unwrap_or_default().trim())
            .trim()
            .into(),
        subject: fields.subject,
        targets: Vec::new(),
        test_files: BTreeSet::new(),
        key: AnswerKey::go(fields.packages, gold, tests, fields.fail_to_pass.unwrap_or_default()),
        row: row.json.to_owned(),
    })
}
