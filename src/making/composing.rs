//! Finding later fixes that can be live together with one fix, at its base.

use std::collections::BTreeSet;

use anyhow::Result;
use fixbay_sandboxes::{Cancel, Worktree};
use fixbay_tools::Language;
use git2::{FileFavor, MergeFileInput, MergeFileOptions};
use serde_json::{Value, json};

use super::Made;
use super::fixes::Fix;
use crate::grading::{self, Status};
use crate::patch;
use crate::prepare::Prepared;
use crate::settings::Settings;

/// For each first fix: how many groups may go through the gates, and how many patches be tried.
const MAX_GATED: usize = 4;
const MAX_STACKED: usize = 500;

/// Fixes on one base, each with its patches as they apply there.
#[derive(Clone)]
struct Group<'a> {
    members: Vec<(&'a Fix, [String; 2])>,
    /// With all the tests, and with all the gold.
    trees: [Worktree; 2],
}

pub struct Search<'a> {
    pub level: usize,
    pub runs: usize,
    pub settings: &'a Settings,
    /// Gets each task that is about to be worked on.
    pub watch: &'a dyn Fn(&Prepared),
}

#[derive(Default)]
struct Tried {
    stacked: usize,
    /// Why each group that went through the gates was dropped.
    gated: Vec<String>,
    has_conflict: bool,
}

/// Those of `fixes` that shared files lead to from the first.
fn connected<'a>(fixes: &[&'a Fix]) -> Vec<&'a Fix> {
    let mut files: BTreeSet<_> = fixes[0].files.iter().collect();
    loop {
        let reached: Vec<&Fix> = fixes
            .iter()
            .copied()
            .filter(|fix| fix.files.iter().any(|file| files.contains(file)))
            .collect();
        let known = files.len();
        files.extend(reached.iter().flat_map(|fix| &fix.files));
        if files.len() == known {
            return reached;
        }
    }
}

impl Search<'_> {
    /// A task of `fixes[0]` and the nearest later ones that pass the gates with it.
    pub fn task_from(&self, fixes: &[Fix]) -> Result<Made> {
        let near = connected(&fixes.iter().collect::<Vec<_>>());
        if near.len() < self.level {
            return Ok(Err("Too few later fixes share a file with it.".into()));
        }
        let bare = super::prepared(&row(&[(near[0], Default::default())]), self.settings)?;
        (self.watch)(&bare);
        let (empty, mut tried) =
            (Group { members: Vec::new(), trees: [bare.tree()?, bare.tree()?] }, Tried::default());
        let found = match empty.with(near[0], &bare)? {
            Some(first) => self.extend(&first, &near[1..], &bare, &mut tried)?,
            None => return Ok(Err("Its patches do not apply at its own base.".into())),
        };
        Ok(found.ok_or_else(|| match tried.gated.into_iter().next() {
            Some(reason) => reason,
            None if tried.has_conflict => {
                "The later fixes' patches do not apply at its base.".into()
            }
            None => "No group of that size is connected.".into(),
        }))
    }

    fn extend<'a>(
        &self,
        group: &Group<'a>,
        later: &[&'a Fix],
        bare: &Prepared,
        tried: &mut Tried,
    ) -> Result<Option<Value>> {
        let fixes: Vec<_> = group.members.iter().map(|(fix, _)| *fix).collect();
        if fixes.len() == self.level {
            return if connected(&fixes).len() == self.level {
                self.gate(group, tried)
            } else {
                Ok(None)
            };
        }
        for (place, fix) in later.iter().enumerate() {
            if tried.gated.len() == MAX_GATED || tried.stacked == MAX_STACKED {
                break;
            }
            tried.stacked += 1;
            let Some(larger) = group.with(fix, bare)? else {
                tried.has_conflict = true;
                continue;
            };
            if let Some(row) = self.extend(&larger, &later[place + 1..], bare, tried)? {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    fn gate(&self, group: &Group, tried: &mut Tried) -> Result<Option<Value>> {
        let row = row(&group.members);
        let prepared = super::prepared(&row, self.settings)?;
        (self.watch)(&prepared);
        let reason = match super::verified(&prepared, self.runs)? {
            Ok(_) if let Some(fix) = needless(group, &prepared)? => {
                format!("The fix {} is not needed at this base.", fix.id)
            }
            Ok(_) => return Ok(Some(row)),
            Err(reason) => reason,
        };
        let others: Vec<_> = group.members[1..].iter().map(|(fix, _)| fix.id.as_str()).collect();
        tried.gated.push(format!("With {}: {reason}", others.join(" and ")));
        Ok(None)
    }
}

/// A Go fix without which the others solve the task. G1 cannot tell, if its tests share a function
/// with another's, or a package that does not build.
fn needless<'a>(group: &Group<'a>, prepared: &Prepared) -> Result<Option<&'a Fix>> {
    for (fix, _) in group.members.iter().filter(|_| prepared.task.language() == Language::Go) {
        let others = group
            .members
            .iter()
            .filter(|(other, _)| other.id != fix.id)
            .map(|(_, [_, gold])| gold.as_str());
        if let Ok(tree) = patch::stack(prepared.tree()?, others, &prepared.cache)?
            && grading::try_grade(prepared, &tree, None, &Cancel::default())?.status
                == Status::Solved
        {
            return Ok(Some(fix));
        }
    }
    Ok(None)
}

impl<'a> Group<'a> {
    /// `None` if the fix does not fit.
    fn with(&self, fix: &'a Fix, bare: &Prepared) -> Result<Option<Self>> {
        let (mut larger, mut patches) = (self.clone(), fix.patches.clone());
        for (side, tree) in larger.trees.iter_mut().enumerate() {
            *tree = match (patch::apply(tree, &patches[side], &bare.cache)?, &fix.trees) {
                (Ok(patched), _) => patched,
                (Err(_), Some(own)) if let Some(merged) = merged(tree, &own[side], side == 0)? => {
                    patches[side] = String::from_utf8(patch::between(tree, &merged)?)?;
                    merged
                }
                (Err(_), _) => return Ok(None),
            };
        }
        larger.members.push((fix, patches));
        Ok(Some(larger))
    }
}

/// `tree` with the changes that `own` makes to another base. Tests that were added at one place
/// are both kept; the gates show whether that was right.
fn merged(tree: &Worktree, own: &Worktree, are_tests: bool) -> Result<Option<Worktree>> {
    let mut result = tree.clone();
    for (path, file) in own.changes() {
        let texts = [
            own.base().get(path.as_str()),
            tree.get(path),
            file.as_ref().map(|file| file.as_ref()),
        ];
        let [ancestor, ours, theirs] = texts.map(|file| {
            let mut input = MergeFileInput::new();
            input.content(file.map_or(&[], |file| file.bytes));
            input
        });
        let mut options = MergeFileOptions::new();
        options.favor(if are_tests { FileFavor::Union } else { FileFavor::Normal });
        let merge = git2::merge_file(&ancestor, &ours, &theirs, Some(&mut options))?;
        if !merge.is_automergeable() || result.check_write(path, merge.content().len()).is_err() {
            return Ok(None);
        }
        result.set(path.clone(), Some(tree.rewritten(path, merge.content())));
    }
    Ok(Some(result))
}

/// In CodeWalk's format.
fn row(members: &[(&Fix, [String; 2])]) -> Value {
    let (first, level) = (members[0].0, members.len());
    let mut row = json!({ "task_id": format!("{}_x{level}", first.id), "level": level });
    first
        .home
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(field, value)| row[field] = value.clone());
    let bugs = members.iter().map(|(fix, [tests, gold])| {
        json!({ "instance_id": fix.id, "base_commit": fix.home["base_commit"], "gold_patch": gold, "test_patch": tests, "FAIL_TO_PASS": fix.targets })
    });
    row["num_bugs"] = level.into();
    row["bugs"] = bugs.collect();
    row["all_FAIL_TO_PASS"] = members.iter().flat_map(|(fix, _)| fix.targets.clone()).collect();
    row["construction"] =
        "Fixes connected by shared files, stacked at the earliest one's base.".into();
    row
}
