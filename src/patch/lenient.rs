//! Applying a prediction, which may have been made anywhere and in any way.
//!
//! It applies if SWE-bench's harness would apply it, or would once the files that are not graded
//! are left out.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use fixbay_sandboxes::{
    Cancel, Command, Excerpt, Kind, MAX_FILE_BYTES, PathError, Placement, RepoPath, Sandbox,
    Worktree,
};

use super::applying::{MAX_PATCH_BYTES, apply, with_plain_line_ends};
use super::sections::{self, Section};
use crate::cache::Cache;

const PATCH_FILE: &str = "/var/tmp/patch";

pub struct Applied {
    pub tree: Worktree,
    /// The files whose parts of the patch were left out.
    pub passed_over: Vec<String>,
}

/// GNU patch, where a sandbox has it.
pub fn patch_program() -> Result<&'static str> {
    let found = ["/usr/bin/patch", "/bin/patch"].into_iter().find(|it| Path::new(it).exists());
    found.context("install GNU patch, which applies the predictions that git refuses")
}

/// The inner error says why the patch does not apply. `gradable_paths` is called only if git refuses it.
pub fn apply_prediction<F: Fn(&RepoPath) -> bool>(
    base: &Worktree,
    patch: &str,
    gradable_paths: impl FnOnce() -> Result<F>,
    sandbox: &Sandbox,
    cache: &Cache,
) -> Result<Result<Applied, String>> {
    if let Ok(tree) = apply(base, patch, cache)? {
        return Ok(Ok(Applied { tree, passed_over: Vec::new() }));
    }
    let is_gradable = gradable_paths()?;
    let patch = with_plain_line_ends(patch);
    let (kept, others): (Vec<_>, Vec<_>) =
        sections::split(&patch).into_iter().partition(|section| matters(section, &is_gradable));
    let passed_over = Vec::from_iter(others.iter().filter_map(Section::name));
    if !passed_over.is_empty() && kept.iter().all(|section| section.name().is_none()) {
        return Ok(Ok(Applied { tree: base.clone(), passed_over }));
    }
    let rest: String = kept.iter().map(|section| section.text).collect();
    let complaint = match apply(base, &rest, cache)? {
        Ok(tree) => return Ok(Ok(Applied { tree, passed_over })),
        Err(complaint) => complaint,
    };
    let has_a_hunk = rest.contains("@@ -") || rest.contains("***************");
    if !has_a_hunk || rest.len() > MAX_PATCH_BYTES {
        return Ok(Err(complaint));
    }
    let tree = apply_with_fuzz(base, &rest, sandbox)?;
    Ok(tree.map(|tree| Applied { tree, passed_over }).ok_or(complaint))
}

fn matters(section: &Section, is_gradable: &dyn Fn(&RepoPath) -> bool) -> bool {
    if section.lacks_content || section.makes_a_link || section.written_bytes() > MAX_FILE_BYTES {
        return false;
    }
    // A path that leads outside the repository is kept, so that the patch is refused for it.
    let counts = |path| match path {
        Ok(path) => is_gradable(&path),
        Err(error) => matches!(error, PathError::Outside(_)),
    };
    section.name().is_none() || section.paths().any(counts)
}

/// `patch` can be made to run other programs, so unlike git it is kept in a sandbox.
fn apply_with_fuzz(base: &Worktree, patch: &str, sandbox: &Sandbox) -> Result<Option<Worktree>> {
    let options =
        ["--batch", "--fuzz=5", "--strip=1", "--no-backup-if-mismatch", "--input", PATCH_FILE];
    let mut command = Command {
        argv: [patch_program()?].into_iter().chain(options).map(String::from).collect(),
        folder: base.base().location().into(),
        placements: vec![Placement::plain(
            PATCH_FILE,
            format!("{}\n", patch.strip_suffix('\n').unwrap_or(patch)),
        )],
        harvest: true,
        ..Command::default()
    };
    base.stage(&mut command, &[]);
    let mut said = Excerpt::new(2000);
    let finished = sandbox.run(&command, &Cancel::default(), &mut |_, bytes| said.push(bytes))?;
    ensure!(!finished.end.is_kill(), "patch {}: {said}", finished.end.describe(&command.limits));
    if !finished.end.is_success() || !finished.harvest.is_whole {
        return Ok(None);
    }
    let mut tree = base.pristine();
    let root = format!("{}/", command.tree);
    for Placement { path, file } in finished.harvest.placements {
        let Some(Ok(path)) = path.strip_prefix(&root).map(RepoPath::new) else { continue };
        match file {
            None => tree.remove_all(path),
            Some(file) if file.kind == Kind::Submodule => {}
            Some(file) => tree.set(path, Some(file)),
        }
    }
    Ok(Some(tree))
}
