//! Applying a patch exactly, with git itself.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use fixbay_sandboxes::{BaseWriter, File, Kind, MAX_FILE_BYTES, RepoPath, Worktree, host};

use super::sections;
use crate::cache::Cache;

/// Enough for the largest that an episode can make, in git's binary form.
pub const MAX_PATCH_BYTES: usize = 256 << 20;
/// A small binary patch can unpack to any size.
const MAX_GIT_MEMORY_BYTES: u64 = 1 << 30;

/// Applies one patch for each bug in turn, or says which does not apply, as `bug N does not…`.
pub fn stack<'a>(
    mut tree: Worktree,
    patches: impl Iterator<Item = &'a str>,
    cache: &Cache,
) -> Result<Result<Worktree, String>> {
    for (number, patch) in (1..).zip(patches) {
        match apply(&tree, patch, cache)? {
            Ok(patched) => tree = patched,
            Err(cause) => return Ok(Err(format!("bug {number} does not apply: {cause}"))),
        }
    }
    Ok(Ok(tree))
}

/// git never ends a header line with CRLF, so there the whole patch was saved that way.
pub fn with_plain_line_ends(patch: &str) -> Cow<'_, str> {
    let is_header = |line: &&str| line.starts_with("--- ") || line.starts_with("diff --git ");
    match patch.split('\n').find(is_header) {
        Some(header) if header.ends_with('\r') => patch.replace("\r\n", "\n").into(),
        _ => patch.into(),
    }
}

/// `base` with the patch applied, or why it cannot be.
pub fn apply(base: &Worktree, patch: &str, cache: &Cache) -> Result<Result<Worktree, String>> {
    if patch.len() > MAX_PATCH_BYTES {
        return Ok(Err(format!("it is larger than the limit of {} MB", MAX_PATCH_BYTES >> 20)));
    }
    let plain = with_plain_line_ends(patch);
    match apply_as_it_is(base, &plain, cache)? {
        // The files may have had those line ends already.
        Err(complaint) if plain != patch => {
            Ok(apply_as_it_is(base, patch, cache)?.or(Err(complaint)))
        }
        applied => Ok(applied),
    }
}

fn apply_as_it_is(base: &Worktree, patch: &str, cache: &Cache) -> Result<Result<Worktree, String>> {
    let mut tree = base.clone();
    // A binary file without its content is usually a build's leftover, and must not cost the rest.
    let sections = sections::split(patch).into_iter().filter(|section| !section.lacks_content);
    let mut patch: String = sections.map(|section| section.text).collect();
    if patch.trim().is_empty() {
        return Ok(Ok(tree));
    } else if !patch.ends_with('\n') {
        patch.push('\n');
    }
    let scratch = cache.scratch()?;
    let folder = scratch.path();
    fs::write(folder.join("patch"), patch)?;
    let mut writer = BaseWriter::new(folder)?;

    // Only the files that the patch names are laid out. Read in reverse, it names their old paths.
    let mut paths = BTreeSet::new();
    for direction in ["--no-reverse", "--reverse"] {
        let listing = match git_apply(folder, &["--numstat", "-z", direction])? {
            Ok(listing) => listing,
            Err(complaint) => return Ok(Err(complaint)),
        };
        for name in listing
            .split(|byte| *byte == 0)
            .filter_map(|line| line.splitn(3, |byte| *byte == b'\t').nth(2))
        {
            match str::from_utf8(name).map(RepoPath::new) {
                Ok(Ok(path)) => paths.insert(path),
                Ok(Err(error)) => return Ok(Err(error.to_string())),
                Err(_) => return Ok(Err(format!("{:?} is not UTF-8", OsStr::from_bytes(name)))),
            };
        }
    }
    paths.retain(|path| base.get(path).is_none_or(|file| file.kind != Kind::Submodule));
    paths
        .iter()
        .filter_map(|path| Some((path, base.get(path)?)))
        .try_for_each(|(path, file)| writer.add(path, file))?;
    writer.finish()?;
    if let Err(complaint) = git_apply(folder, &[])? {
        return Ok(Err(complaint));
    }

    let results = paths
        .into_iter()
        .map(|path| Ok((read(&folder.join("tree"), &path)?, path)))
        .collect::<Result<Vec<_>>>()?;
    let (deleted, written): (Vec<_>, Vec<_>) =
        results.into_iter().partition(|(file, _)| file.is_none());
    for (file, path) in deleted.into_iter().chain(written) {
        tree.set(path, file);
    }
    Ok(Ok(tree))
}

/// git's output, or its complaint about the patch.
fn git_apply(folder: &Path, options: &[&str]) -> Result<Result<Vec<u8>, String>> {
    let done = (host::bounded_command("git", MAX_GIT_MEMORY_BYTES, MAX_FILE_BYTES as u64)
        .current_dir(folder.join("tree"))
        .env_clear())
    .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
    .env("GIT_CONFIG_NOSYSTEM", "1")
    .env("GIT_CEILING_DIRECTORIES", folder)
    // An agent may use names that only Windows would take for git's own folder.
    .args(["-c", "core.protectNTFS=false", "apply", "--whitespace=nowarn"])
    .args(options)
    .arg("../patch")
    .output()
    .context("cannot run git, which applies patches; install it")?;
    let complaint = String::from_utf8_lossy(&done.stderr);
    if done.status.signal() == Some(rustix::process::Signal::XFSZ.as_raw()) {
        return Ok(Err(format!("a changed file may have {} MB", MAX_FILE_BYTES >> 20)));
    }
    // A patch can put any words in the complaint, so those alone do not show a full disk.
    if done.status.code().is_none()
        || complaint.lines().any(|line| line.ends_with(": No space left on device"))
            && host::is_nearly_full(folder)
    {
        bail!("git apply failed: {} {complaint}", done.status);
    }
    Ok(if done.status.success() {
        Ok(done.stdout)
    } else {
        Err(complaint.lines().next().unwrap_or_default().trim_start_matches("error: ").into())
    })
}

/// The file that git left at `path`. No link is followed, in its folders or at its end.
fn read(root: &Path, path: &RepoPath) -> Result<Option<File>> {
    let found = |path: &RepoPath| fs::symlink_metadata(root.join(path.as_str())).ok();
    let is_reachable =
        path.parent().ancestors().all(|folder| found(&folder).is_some_and(|it| it.is_dir()));
    let Some(metadata) = found(path).filter(|it| is_reachable && !it.is_dir()) else {
        return Ok(None);
    };
    let location = root.join(path.as_str());
    let (kind, bytes) = match metadata.permissions().mode() & 0o100 {
        _ if metadata.is_symlink() => {
            (Kind::Symlink, fs::read_link(location)?.as_os_str().as_bytes().to_vec())
        }
        0 => (Kind::Plain, fs::read(location)?),
        _ => (Kind::Executable, fs::read(location)?),
    };
    Ok(Some(File { kind, bytes: bytes.into() }))
}
