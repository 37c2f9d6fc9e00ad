//! CodeWalk's row format, and fixbay's two optional additions: `repo_url` and `files`.

use std::collections::{BTreeMap, BTreeSet};

use fixbay_sandboxes::RepoPath;
use fixbay_sandboxes::python::file_of;
use fixbay_tools::go::{self, is_test};
use fixbay_tools::reply::{count, shorten};
use serde::Deserialize;

use super::{BaseSource, Task};
use crate::grading::{AnswerKey, Bug};
use crate::rows::Row;
use crate::{BadInput, patch};

const MAX_BUGS: usize = 100;
const MAX_TARGETS: usize = 100_000;

#[derive(Deserialize)]
struct CodeWalkRow {
    repo: Option<String>,
    repo_url: Option<String>,
    base_commit: Option<String>,
    files: Option<BTreeMap<RepoPath, String>>,
    image: Option<String>,
    bugs: Listed<RowBug>,
    #[serde(rename = "all_FAIL_TO_PASS")]
    all_targets: Option<Listed<String>>,
}

#[derive(Deserialize)]
pub struct RowBug {
    pub instance_id: Option<String>,
    pub base_commit: Option<String>,
    pub gold_patch: String,
    pub test_patch: Option<String>,
    #[serde(rename = "FAIL_TO_PASS")]
    pub targets: Listed<String>,
}

/// An array, or one written as JSON inside a string, as SWE-bench's tables have them.
pub struct Listed<T>(pub Vec<T>);

impl<'de, T: serde::de::DeserializeOwned> Deserialize<'de> for Listed<T> {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let items = match serde_json::Value::deserialize(from)? {
            serde_json::Value::String(text) => serde_json::from_str(&text),
            value => serde_json::from_value(value),
        };
        items.map(Self).map_err(serde::de::Error::custom)
    }
}

pub fn parse(row: Row, id: String) -> Result<Task, BadInput> {
    let fields: CodeWalkRow = row.parse()?;
    let repo = fields.repo.map(|repo| repo.replacen('/', "__", 1));
    let base = BaseSource::of(
        row,
        fields.files,
        repo,
        ("base_commit", fields.base_commit),
        fields.repo_url,
    )?;
    let Listed(bugs) = fields.bugs;
    if !(1..=MAX_BUGS).contains(&bugs.len()) {
        return Err(row.bad(format!("`bugs` must list 1 to {MAX_BUGS} bugs")));
    } else if let Some(index) = bugs.iter().position(|bug| bug.targets.0.is_empty()) {
        return Err(row.bad(format!("bug {} has an empty `FAIL_TO_PASS`", index + 1)));
    }
    let image = fields.image.filter(|image| !image.is_empty());
    if let Some(Err(error)) = image.as_ref().map(|image| image.parse::<oci_client::Reference>()) {
        return Err(row.bad(format!("`image`: {error}")));
    }

    let of_bugs: Vec<String> = bugs.iter().flat_map(|bug| bug.targets.0.clone()).collect();
    let listed = fields.all_targets.map_or(of_bugs.clone(), |Listed(all)| all);
    if BTreeSet::from_iter(&listed) != BTreeSet::from_iter(&of_bugs) {
        return Err(row.bad("`all_FAIL_TO_PASS` differs from the bugs' own `FAIL_TO_PASS`"));
    } else if listed.len() > MAX_TARGETS {
        return Err(row.bad(format!("a task may have {MAX_TARGETS} targets")));
    }
    let mut seen = BTreeSet::new();
    let targets: Vec<String> = listed.iter().filter(|id| seen.insert(*id)).cloned().collect();
    let mut test_files = BTreeSet::new();
    for target in &targets {
        let file = RepoPath::new(file_of(target))
            .ok()
            .filter(|it| !it.is_root() && it.as_str() == file_of(target));
        test_files.insert(
            file.ok_or_else(|| row.bad(format!("{:?} is not a pytest id", shorten(target, 200))))?,
        );
    }
    let is_go = test_files.iter().any(is_test);
    if let Some(other) = targets.iter().find(|id| is_go && go::target(id).is_none()) {
        return Err(row.bad(format!(
            "{:?} is not a Go test's id, such as parser/lex_test.go::TestLex",
            shorten(other, 200)
        )));
    }
    let test_patches: Vec<String> = bugs.iter().filter_map(|bug| bug.test_patch.clone()).collect();
    test_files.extend(test_patches.iter().flat_map(|patch| patch::touched_paths(patch)));

    let bugs: Vec<_> = bugs
        .into_iter()
        .map(|bug| Bug { gold_patch: bug.gold_patch, targets: bug.targets.0 })
        .collect();
    Ok(Task {
        id,
        origin: row.origin(),
        base,
        test_patches,
        image: image.filter(|_| !is_go),
        label: format!("level {}", bugs.len()),
        subject: count(targets.len(), "failing test"),
        message: String::new(),
        targets,
        test_files,
        key: if is_go { AnswerKey::go_bugs(bugs) } else { AnswerKey::python(bugs, listed.len()) },
        row: row.json.to_owned(),
    })
}

/// The bugs as the task's row has them.
pub fn codewalk_bugs(task: &Task) -> serde_json::Result<Vec<RowBug>> {
    Ok(serde_json::from_str::<CodeWalkRow>(task.row.get())?.bugs.0)
}
