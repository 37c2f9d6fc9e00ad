//! go-swe-bench's row format, and fixbay's three optional additions: `id`, `repo_url` and `files`.

use std::collections::{BTreeMap, BTreeSet};

use fixbay_sandboxes::RepoPath;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{BaseSource, Task, statement};
use crate::BadInput;
use crate::grading::AnswerKey;
use crate::rows::Row;

/// The fields that name a row, which is all that is read of rows that were not chosen.
#[derive(Deserialize)]
struct Names {
    id: Option<String>,
    repo: Option<String>,
    sha: Option<String>,
    bugs: Option<IgnoredAny>,
    problem_statement: Option<IgnoredAny>,
}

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

pub fn id(row: Row) -> Result<String, BadInput> {
    match row.parse()? {
        Names { bugs: Some(_), .. } => {
            Err(row.bad("this is a CodeWalk row; only go-swe-bench rows can be run"))
        }
        Names { problem_statement: Some(_), .. } => {
            Err(row.bad("this is a SWE-bench row; only go-swe-bench rows can be run"))
        }
        Names { repo: Some(repo), sha: Some(sha), .. } => {
            Ok(format!("{repo}@{}", &commit_id(row, "sha", Some(sha))?[..8]))
        }
        Names { id: Some(id), .. } if !id.is_empty() => Ok(id),
        _ => Err(row.bad("not a go-swe-bench row: it lacks `repo` or `sha`")),
    }
}

fn commit_id(row: Row, field: &str, value: Option<String>) -> Result<String, BadInput> {
    let is_full = |id: &String| {
        matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    value
        .filter(is_full)
        .map(|id| id.to_lowercase())
        .ok_or_else(|| row.bad(format!("`{field}` must be a full commit id")))
}

pub fn parse(row: Row) -> Result<Task, BadInput> {
    let fields: GoRow = row.parse()?;
    let base = match (fields.files, fields.repo) {
        (Some(files), _) => BaseSource::Files(files),
        (None, Some(repo))
            if RepoPath::new(&repo).is_ok_and(|path| path.name() == repo && !path.is_root()) =>
        {
            BaseSource::Commit {
                repo,
                commit: commit_id(row, "parent", fields.parent)?,
                url: fields.repo_url,
            }
        }
        (None, _) => return Err(row.bad("`repo` must be one folder name, such as owner__name")),
    };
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
        id: id(row)?,
        origin: row.origin(),
        base,
        statement: statement::for_commit(&fields.subject, &fields.body.unwrap_or_default()),
        subject: fields.subject,
        parent_status: fields.parent_status.unwrap_or_default(),
        key: AnswerKey::new(fields.packages, gold, tests, fields.fail_to_pass.unwrap_or_default()),
        row: row.json.to_owned(),
    })
}
