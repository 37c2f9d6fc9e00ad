//! The single fixes in a task file, as material for composing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::Language;
use serde_json::{Value, json};

use crate::prepare::Prepared;
use crate::task::codewalk_bugs;
use crate::{cache, grading, patch};

pub struct Fix {
    pub id: String,
    /// The fields of a row that starts from this fix's base.
    pub home: Value,
    pub targets: Vec<String>,
    /// The tests, then the gold.
    pub patches: [String; 2],
    /// The same on the fix's own base, for a Go row. They let it be merged onto another.
    pub trees: Option<[Worktree; 2]>,
    /// The code that the gold edits. A shared change log connects nothing.
    pub files: BTreeSet<RepoPath>,
    /// Its pull request's number, or its base's date.
    time: i64,
}

fn home_of(row: &Value, base: &Value) -> Value {
    let mut home =
        json!({ "source": row["source"], "repo": row["repo"], "image": null, "base_commit": base });
    for field in ["repo_url", "files"].into_iter().filter(|field| !row[field].is_null()) {
        home[field] = row[field].clone();
    }
    home
}

fn code_in(patch: &str) -> BTreeSet<RepoPath> {
    patch::touched_paths(patch).into_iter().filter(|path| Language::of(path).is_some()).collect()
}

fn of_go_row(prepared: &Prepared, row: &Value) -> Result<Fix> {
    let trees = [grading::with_hidden_tests(prepared)?, grading::fixed(prepared)?];
    let patches = [
        String::from_utf8(patch::render(&trees[0])?)?,
        String::from_utf8(patch::render(&trees[1])?)?,
    ];
    let mut home = home_of(row, &row["parent"]);
    (home["source"], home["repo"]) = (
        json!("go-swe-bench"),
        json!(prepared.task.repo().map(|repo| repo.replacen("__", "/", 1))),
    );
    Ok(Fix {
        id: prepared.task.id.clone(),
        home,
        targets: grading::go_target_ids(prepared)?,
        files: code_in(&patches[1]),
        patches,
        trees: Some(trees),
        time: prepared.base_time().unwrap_or(0),
    })
}

fn of_codewalk_row(prepared: &Prepared, row: &Value) -> Result<Vec<Fix>> {
    let bugs = codewalk_bugs(&prepared.task)?.into_iter().zip(1..).map(|(bug, number)| {
        let id = bug.instance_id.unwrap_or_else(|| format!("{}-{number}", prepared.task.id));
        let mut home = home_of(
            row,
            &bug.base_commit.filter(|_| number > 1).map_or(row["base_commit"].clone(), Value::from),
        );
        if home["base_commit"] == row["base_commit"] {
            home["image"] = row["image"].clone();
        }
        Fix {
            time: id.rsplit('-').next().and_then(|number| number.parse().ok()).unwrap_or(0),
            id,
            home,
            targets: bug.targets.0,
            files: code_in(&bug.gold_patch),
            patches: [bug.test_patch.unwrap_or_default(), bug.gold_patch],
            trees: None,
        }
    });
    Ok(bugs.collect())
}

/// Each repository's fixes, the earliest first and each once.
pub fn fixes_by_repository(tasks: &[Prepared]) -> Result<Vec<Vec<Fix>>> {
    let mut repositories: BTreeMap<_, Vec<Fix>> = BTreeMap::new();
    for prepared in tasks {
        let row: Value = serde_json::from_str(prepared.task.row.get())?;
        let fixes = if prepared.task.targets.is_empty() {
            vec![of_go_row(prepared, &row)?]
        } else {
            of_codewalk_row(prepared, &row)?
        };
        for fix in fixes {
            let place = (
                fix.home["repo"].to_string(),
                cache::key([&fix.home["source"], &fix.home["files"]]),
            );
            let known = repositories.entry(place).or_default();
            match known.iter_mut().find(|other| other.id == fix.id) {
                // Only a row that starts with a bug tells that bug's image.
                Some(other) if other.home["image"].is_null() => {
                    other.home["image"] = fix.home["image"].clone()
                }
                Some(_) => {}
                // Commits that were pushed together have one date, and `mine` lists the newest first.
                None if fix.trees.is_some() => known.insert(0, fix),
                None => known.push(fix),
            }
        }
    }
    repositories.values_mut().for_each(|fixes| fixes.sort_by_key(|fix| fix.time));
    Ok(repositories.into_values().collect())
}
