//! Exports a task's commit, with any test patches on top, as a base: its files, and none of its history.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use fixbay_sandboxes::{Base, BaseWriter, Changes, File, FileRef, Kind, RepoPath, Worktree};
use git2::{Commit, Repository};

use super::clones::{self, Wanted};
use super::{NotNow, Prepared};
use crate::cache::{self, Entry, Shelf};
use crate::settings::{EnvChoice, keep_secret};
use crate::task::BaseSource;
use crate::{BadInput, patch};

const DATE_FILE: &str = "date";

pub fn key(prepared: &Prepared) -> String {
    let task = &prepared.task;
    match task.image.as_ref().filter(|_| is_from_image(prepared)) {
        None if task.test_patches.is_empty() => cache::key(&task.base),
        image => cache::key((&task.base, &task.test_patches, image)),
    }
}

fn is_from_image(prepared: &Prepared) -> bool {
    prepared.env_choice() == EnvChoice::Image
}

/// When the base was committed, in seconds since 1970; 0 if it never was.
pub fn date(prepared: &Prepared) -> Result<i64> {
    Ok(fs::read_to_string(prepared.base.get(|| open(prepared))?.0.path.join(DATE_FILE))
        .map_or(0, |date| date.parse().unwrap_or(0)))
}

pub fn check(prepared: &Prepared) -> Result<()> {
    if let BaseSource::Commit { repo, commit, .. } = &prepared.task.base
        && !is_from_image(prepared)
        && let Some(clone) = local_clone(prepared, repo)
        && prepared.cache.find(Shelf::Bases, &key(prepared))?.is_none()
    {
        find_commit(prepared, &open_clone(prepared, &clone)?, commit)?;
    }
    Ok(())
}

pub fn open(prepared: &Prepared) -> Result<(Entry, Arc<Base>)> {
    let entry = prepared.cache.entry(Shelf::Bases, &key(prepared), |folder| {
        let (scratch, patches) = (prepared.cache.scratch()?, &prepared.task.test_patches);
        let repository = repository(prepared, scratch.path())?;
        let write = |folder: &Path, changes: &Changes| {
            write(prepared, repository.as_ref(), changes, folder)
        };
        if patches.is_empty() {
            return write(folder, &Changes::new());
        }
        let plain = prepared.cache.scratch()?;
        write(plain.path(), &Changes::new())?;
        let tree = Worktree::new(Arc::new(Base::open(plain.path())?));
        match patch::stack(tree, patches.iter().map(String::as_str), &prepared.cache)? {
            Ok(patched) => write(folder, patched.changes()),
            Err(cause) => bail!(NotNow(format!("the test patch of {cause}"))),
        }
    })?;
    let base = Arc::new(Base::open(&entry.path)?);
    Ok((entry, base))
}

/// The repository that has the base's commit, if the base is one. `scratch` is for fetching it.
fn repository(prepared: &Prepared, scratch: &Path) -> Result<Option<Repository>> {
    let BaseSource::Commit { repo, commit, url } = &prepared.task.base else { return Ok(None) };
    if is_from_image(prepared) {
        let found = Repository::open_bare(prepared.image()?.git_folder()).ok();
        let found = found.filter(|repository| repository.find_commit_by_prefix(commit).is_ok());
        return Ok(Some(found.ok_or_else(|| {
            NotNow(format!("the image's repository does not have commit {commit}"))
        })?));
    }
    let clone = match local_clone(prepared, repo) {
        Some(clone) => clone,
        None => fetch(prepared, repo, commit, url.as_deref(), scratch).map(|()| scratch.into())?,
    };
    Ok(Some(open_clone(prepared, &clone)?))
}

/// Fills an empty folder with the base, as `changes` leave it.
fn write(
    prepared: &Prepared,
    repository: Option<&Repository>,
    changes: &Changes,
    folder: &Path,
) -> Result<()> {
    let mut writer = BaseWriter::new(folder)?;
    if is_from_image(prepared) {
        writer.locate(&prepared.image()?.manifest.location)?;
    }
    match (&prepared.task.base, repository) {
        (BaseSource::Commit { commit, .. }, Some(repository)) => {
            prepared.step("exporting the base");
            let commit = find_commit(prepared, repository, commit)?;
            fs::write(folder.join(DATE_FILE), commit.time().seconds().to_string())?;
            export(repository, &commit, changes, &mut writer)
                .with_context(|| format!("cannot export from {}", repository.path().display()))?;
        }
        (BaseSource::Files(files), _) => {
            for (path, text) in files.iter().filter(|(path, _)| !changes.contains_key(*path)) {
                if let Some(file) =
                    path.parent().ancestors().find(|above| files.contains_key(above))
                {
                    bail!(bad(prepared, format!("`files` has {file} as both a file and a folder")));
                }
                writer.add(path, File::plain(text).as_ref())?;
            }
        }
        (BaseSource::Commit { .. }, None) => unreachable!("a commit comes with its repository"),
    }
    for (path, file) in changes.iter().filter_map(|(path, file)| Some((path, file.as_ref()?))) {
        writer.add(path, file.as_ref())?;
    }
    Ok(writer.finish()?)
}

fn bad(prepared: &Prepared, cause: String) -> BadInput {
    BadInput(format!("{}: {cause}", prepared.task.origin))
}

/// The clone in `--repos`, or the folder that the row itself names.
fn local_clone(prepared: &Prepared, repo: &str) -> Option<PathBuf> {
    let BaseSource::Commit { url, .. } = &prepared.task.base else { return None };
    let named = url.iter().map(PathBuf::from).filter(|path| path.is_absolute());
    prepared
        .settings
        .repos
        .iter()
        .map(|repos| repos.join(repo))
        .chain(named)
        .find(|clone| clone.exists())
}

fn open_clone(prepared: &Prepared, clone: &Path) -> Result<Repository> {
    keep_secret(clone)?;
    Ok(clones::open(clone).map_err(|cause| bad(prepared, cause))?)
}

fn find_commit<'r>(
    prepared: &Prepared,
    repository: &'r Repository,
    id: &str,
) -> Result<Commit<'r>, BadInput> {
    repository.find_commit_by_prefix(id).map_err(|_| {
        let clone = repository.path().display();
        bad(
            prepared,
            format!("commit {id} is not in {clone}; fetch it there, or leave out --repos"),
        )
    })
}

/// Fetches the one commit, without its ancestors, into an empty folder.
fn fetch(
    prepared: &Prepared,
    repo: &str,
    commit: &str,
    url: Option<&str>,
    folder: &Path,
) -> Result<()> {
    prepared.step("fetching the base");
    let url = url.map_or_else(
        || format!("https://github.com/{}.git", repo.replacen("__", "/", 1)),
        String::from,
    );
    let fetched = clones::fetch(&url, Wanted { name: commit, depth: 1 }, folder)?;
    Ok(fetched.map_err(|cause| bad(prepared, cause))?)
}

fn export(
    repository: &Repository,
    commit: &Commit,
    changed: &Changes,
    writer: &mut BaseWriter,
) -> Result<()> {
    let mut pending = vec![(PathBuf::new(), commit.tree()?)];
    while let Some((folder, tree)) = pending.pop() {
        for entry in &tree {
            let path = folder.join(OsStr::from_bytes(entry.name_bytes()));
            let kind = match entry.filemode() {
                0o040000 => {
                    pending.push((path, repository.find_tree(entry.id())?));
                    continue;
                }
                0o160000 => Kind::Submodule,
                0o120000 => Kind::Symlink,
                0o100755 => Kind::Executable,
                _ => Kind::Plain,
            };
            let blob =
                (kind != Kind::Submodule).then(|| repository.find_blob(entry.id())).transpose();
            let blob =
                blob.with_context(|| format!("{path:?} is missing; a partial clone will not do"))?;
            let file = FileRef { kind, bytes: blob.as_ref().map_or(&[], |blob| blob.content()) };
            match path.to_str().map(RepoPath::new) {
                Some(Ok(path)) if changed.contains_key(&path) => {}
                Some(Ok(path)) => writer.add(&path, file)?,
                _ => writer.add_unlisted(&path, file)?,
            }
        }
    }
    Ok(())
}
