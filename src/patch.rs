//! Patches in git's format: writing a worktree's changes as one, and applying one to a worktree.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use fixbay_sandboxes::{BaseWriter, File, Kind, MAX_FILE_BYTES, RepoPath, Worktree, host};
use git2::{DiffFormat, DiffOptions, ObjectType, Odb, Repository};

use crate::cache::Cache;

const MAX_PATCH_BYTES: usize = 64 << 20;
/// A small binary patch can unpack to any size.
const MAX_GIT_MEMORY_BYTES: u64 = 512 << 20;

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

/// Applies one patch for each bug in turn, or says which does not apply, as `bug N does not…`.
pub fn stack<'a>(
    mut tree: Worktree,
    patches: impl Iterator<Item = &'a str>,
    cache: &Cache,
) -> Result<Result<Worktree, String>> {
    for (number, patch) in (1..).zip(patches) {
        match apply(&tree, patch, cache.scratch()?.path())? {
            Ok(patched) => tree = patched,
            Err(cause) => return Ok(Err(format!("bug {number} does not apply: {cause}"))),
        }
    }
    Ok(Ok(tree))
}

/// `base` with the patch applied by git itself, or why it cannot be. `folder` must be empty.
pub fn apply(base: &Worktree, patch: &str, folder: &Path) -> Result<Result<Worktree, String>> {
    let mut tree = base.clone();
    if patch.trim().is_empty() {
        return Ok(Ok(tree));
    } else if patch.len() > MAX_PATCH_BYTES {
        return Ok(Err(format!("it is larger than the limit of {} MB", MAX_PATCH_BYTES >> 20)));
    }
    // git never ends a header line with CRLF, so there the whole patch was saved that way.
    let header =
        patch.split('\n').find(|line| line.starts_with("--- ") || line.starts_with("diff --git "));
    let patch = if header.is_some_and(|line| line.ends_with('\r')) {
        &patch.replace("\r\n", "\n")
    } else {
        patch
    };
    // Without --binary, git names a binary file and gives none of its bytes. That is usually a build's
    // leftover, and must not cost the rest of the patch.
    let parts = patch.split("\ndiff --git ").enumerate().filter(|(_, part)| {
        !part.lines().any(|line| line.starts_with("Binary files ") && line.ends_with(" differ"))
    });
    let patch: String = parts
        .map(|(index, part)| format!("{}{part}", if index > 0 { "\ndiff --git " } else { "" }))
        .collect();
    fs::write(
        folder.join("patch"),
        format!("{patch}{}", if patch.ends_with('\n') { "" } else { "\n" }),
    )?;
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
        if let Some(Err(error)) =
            file.as_ref().map(|file| tree.check_write(&path, file.bytes.len()))
        {
            return Ok(Err(error.to_string()));
        }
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
    .args(["apply", "--whitespace=nowarn"])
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
