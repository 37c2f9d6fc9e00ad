//! Which commits could be tasks, by go-swe-bench's rules, and each as a row yet to be verified.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use anyhow::Result;
use fixbay_sandboxes::RepoPath;
use fixbay_tools::go::is_test;
use git2::{Commit, Delta, DiffFile, FileMode};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use regex::Regex;
use serde_json::{Value, json};

use super::Source;
use crate::BadInput;

const MAX_FILES: usize = 4;
/// Whole words anywhere in a subject.
const FIX_WORDS: &str = r"fix(es|ed)?|bug(fix)?|patch|resolv\w+|crash|panic|leak|races?|deadlock|regression|broken|incorrect|wrong|overflow|off.by.one|nil pointer|npe|segfault|hang";
/// How a subject starts that is about something else.
const OTHER_STARTS: &str = r"merge|revert|wip|bump|chore|ci\b|build\(deps\)|docs?\b|release|gofmt|format|lint|typo|update\s+(deps|dependencies|go\.mod|go\.sum|changelog|version|readme)|v?\d+\.\d+\.\d+";

fn announces_a_fix(subject: &str) -> bool {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [format!(r"(?i)\b({FIX_WORDS})\b"), format!(r"(?i)^\s*({OTHER_STARTS})")]
            .map(|it| Regex::new(&it).expect("the pattern is fixed"))
    });
    PATTERNS[0].is_match(subject) && !PATTERNS[1].is_match(subject)
}

/// The newest commits first.
#[derive(Default)]
pub struct Survey {
    pub rows: Vec<Value>,
    /// How many commits were no candidates, for each reason.
    pub passed_over: BTreeMap<&'static str, usize>,
}

impl Survey {
    /// `depth` counts first parents. `only_tip` takes that one commit, whatever the rules say of it.
    pub fn of(source: &Source, only_tip: bool, depth: usize, since: Option<Date>) -> Result<Self> {
        let tip = source.repository.revparse_single(&source.tip).and_then(|it| it.peel_to_commit());
        let tip = tip.map_err(|error| BadInput(format!("{}: {}", source.url, error.message())))?;
        let mut survey = Self::default();
        for commit in std::iter::successors(Some(tip), |it| it.parent(0).ok()).take(if only_tip {
            1
        } else {
            depth
        }) {
            let written = commit.author().when();
            let day = TimeZone::UTC
                .to_datetime(jiff::Timestamp::from_second(
                    written.seconds() + i64::from(written.offset_minutes()) * 60,
                )?)
                .date();
            let row = match () {
                () if only_tip => row(source, &commit, false)?,
                () if since.is_some_and(|since| day <= since) => Err("not newer than --since"),
                () if commit.parent_count() > 1 => Err("a merge"),
                () if !announces_a_fix(&text(commit.summary_bytes())) => {
                    Err("no bug fix by its subject")
                }
                () => row(source, &commit, true)?,
            };
            match row {
                Ok(row) => survey.rows.push(row),
                Err(reason) => *survey.passed_over.entry(reason).or_default() += 1,
            }
        }
        Ok(survey)
    }
}

fn text(bytes: Option<&[u8]>) -> String {
    String::from_utf8_lossy(bytes.unwrap_or_default()).trim().into()
}

fn row(
    source: &Source,
    commit: &Commit,
    by_the_rules: bool,
) -> Result<Result<Value, &'static str>> {
    let Ok(parent) = commit.parent(0) else { return Ok(Err("without a parent here")) };
    let diff =
        source.repository.diff_tree_to_tree(Some(&parent.tree()?), Some(&commit.tree()?), None)?;
    if by_the_rules && diff.deltas().len() > MAX_FILES {
        return Ok(Err("changes more than four files"));
    }
    let read = |file: DiffFile| -> Result<Option<String>> {
        let is_regular = matches!(
            file.mode(),
            FileMode::Blob | FileMode::BlobExecutable | FileMode::BlobGroupWritable
        );
        let blob = is_regular.then(|| source.repository.find_blob(file.id())).transpose()?;
        Ok(blob.and_then(|blob| String::from_utf8(blob.content().into()).ok()))
    };
    let [mut before, mut after, mut tests] = [(); 3].map(|()| BTreeMap::new());
    let mut packages = BTreeSet::new();
    for delta in diff.deltas() {
        if delta.status() == Delta::Deleted {
            return Ok(Err("deletes or renames a file"));
        }
        let path = delta.new_file().path().and_then(|path| RepoPath::new(path.to_str()?).ok());
        let Some((path, text)) = path.zip(read(delta.new_file())?) else {
            return Ok(Err("changes something that is not a text file"));
        };
        if by_the_rules && !path.name().ends_with(".go") {
            return Ok(Err("changes a file that is not Go"));
        } else if path.parts().any(|part| part == "testdata") {
            tests.insert(path, text);
        } else if is_test(&path) {
            packages.insert(path.parent().to_string());
            tests.insert(path, text);
        } else {
            before.extend(read(delta.old_file())?.map(|old| (path.clone(), old)));
            after.insert(path, text);
        }
    }
    if packages.is_empty() {
        return Ok(Err("comes with no test"));
    } else if after.is_empty() || by_the_rules && before.is_empty() {
        return Ok(Err("modifies no source file"));
    }
    Ok(Ok(json!({
        "repo": source.name,
        "sha": commit.id().to_string(),
        "parent": parent.id().to_string(),
        "subject": text(commit.summary_bytes()),
        "body": text(commit.body_bytes()),
        "packages": packages,
        "src_files": after.keys().collect::<Vec<_>>(),
        "test_files": tests.keys().collect::<Vec<_>>(),
        "parent_status": null,
        "fail_to_pass": [],
        "before": before,
        "after": after,
        "tests": tests,
        "repo_url": source.url,
    })))
}

#[cfg(test)]
mod tests {
    #[test]
    fn subjects_are_chosen_as_upstream_chooses_them() {
        let fixes = [
            "Fix it",
            "parser: off-by-one",
            "Resolves a nil pointer",
            "cache: data RACE",
            "docstring: fix",
        ];
        let others = [
            "fixing it",
            "stop leaks",
            "formatter: fix",
            " docs: fix",
            "v1.2.3 fix",
            "Update go.mod to fix",
            "prefix",
        ];
        assert_eq!(fixes.map(super::announces_a_fix), [true; 5]);
        assert_eq!(others.map(super::announces_a_fix), [false; 7]);
    }
}
