//! Patches in git's format. This file writes a worktree's changes as one.

mod applying;
mod lenient;
mod sections;

use std::collections::BTreeSet;

use anyhow::Result;
use fixbay_sandboxes::{Kind, RepoPath, Worktree};
use git2::{DiffFormat, DiffOptions, ObjectType, Odb, Patch, Repository};

pub use self::applying::{apply, stack};
pub use self::lenient::{Applied, apply_prediction, patch_program};
pub use self::sections::touched_paths;

/// The changes, ready for `git apply` on the base commit.
pub fn render(tree: &Worktree) -> Result<Vec<u8>> {
    between(&tree.pristine(), tree)
}

/// The patch from one tree to another of the same base. It is always UTF-8, so that JSON can carry it.
pub fn between(old: &Worktree, new: &Worktree) -> Result<Vec<u8>> {
    let written = |as_binary| {
        let mut patch = Vec::new();
        for_each_line(old, new, as_binary, |origin, content| {
            patch.extend(matches!(origin, '+' | '-' | ' ').then_some(origin as u8));
            patch.extend(content);
        })
        .map(|()| patch)
    };
    written(false)
        .and_then(|text| if str::from_utf8(&text).is_ok() { Ok(text) } else { written(true) })
}

/// How many lines the changes add and remove.
pub fn changed_lines(tree: &Worktree) -> Result<usize> {
    let mut lines = 0;
    for_each_line(&tree.pristine(), tree, false, |origin, _| {
        lines += usize::from(matches!(origin, '+' | '-'))
    })?;
    Ok(lines)
}

/// The lines that the changes add to a text file, each with its number.
pub fn added_lines(tree: &Worktree, path: &RepoPath) -> Result<Vec<(usize, String)>> {
    let old = tree.base().get(path.as_str()).map_or(&[][..], |file| file.bytes);
    let new = tree.get(path).map_or(&[][..], |file| file.bytes);
    let mut added = Vec::new();
    let mut options = DiffOptions::new();
    Patch::from_buffers(old, None, new, None, Some(options.force_text(true)))?.print(
        &mut |_, _, line| {
            if let Some(number) = line.new_lineno().filter(|_| line.origin() == '+') {
                added.push((number as usize, String::from_utf8_lossy(line.content()).into()));
            }
            true
        },
    )?;
    Ok(added)
}

fn for_each_line(
    old: &Worktree,
    new: &Worktree,
    as_binary: bool,
    mut visit: impl FnMut(char, &[u8]),
) -> Result<()> {
    let objects = Odb::new()?;
    objects.add_new_mempack_backend(1)?;
    let repository = Repository::from_odb(objects)?;
    let paths: BTreeSet<_> = old.changes().keys().chain(new.changes().keys()).collect();
    // One flat tree, written directly: libgit2's builders refuse some names that an agent can use.
    let snapshot = |side: &Worktree| -> Result<git2::Tree> {
        let mut entries = Vec::new();
        for (path, file) in paths.iter().filter_map(|path| Some((path, side.get(path)?))) {
            let mode = match file.kind {
                Kind::Plain => "100644",
                Kind::Executable => "100755",
                Kind::Symlink => "120000",
                Kind::Submodule => continue,
            };
            entries.extend(format!("{mode} {path}\0").bytes());
            entries.extend(repository.blob(file.bytes)?.as_bytes());
        }
        Ok(repository.find_tree(repository.odb()?.write(ObjectType::Tree, &entries)?)?)
    };
    let (old, new) = (snapshot(old)?, snapshot(new)?);
    let diff = repository.diff_tree_to_tree(
        Some(&old),
        Some(&new),
        Some(DiffOptions::new().show_binary(true).force_binary(as_binary)),
    )?;
    Ok(diff.print(DiffFormat::Patch, |_, _, line| {
        visit(line.origin(), line.content());
        true
    })?)
}
