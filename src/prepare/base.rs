//! Exports a task's parent commit as a base: its files, and none of its history.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use fixbay_sandboxes::{Base, BaseWriter, File, FileRef, Kind, RepoPath, host};
use git2::{Commit, Repository};

use super::Prepared;
use crate::BadInput;
use crate::cache::{self, Entry, Shelf};
use crate::task::BaseSource;

const DATE_FILE: &str = "date";

pub fn key(prepared: &Prepared) -> String {
    cache::key(&prepared.task.base)
}

/// When the base was committed, in seconds since 1970; 0 if it never was.
pub fn date(prepared: &Prepared) -> Result<i64> {
    Ok(fs::read_to_string(open(prepared)?.0.path.join(DATE_FILE))
        .map_or(0, |date| date.parse().unwrap_or(0)))
}

pub fn check(prepared: &Prepared) -> Result<()> {
    if let BaseSource::Commit { repo, commit, .. } = &prepared.task.base
        && let Some(clone) = local_clone(prepared, repo)
        && prepared.cache.find(Shelf::Bases, &key(prepared))?.is_none()
    {
        find_commit(prepared, &open_clone(prepared, &clone)?, commit)?;
    }
    Ok(())
}

pub fn open(prepared: &Prepared) -> Result<(Entry, Arc<Base>)> {
    let entry = prepared.cache.entry(Shelf::Bases, &key(prepared), |folder| {
        let mut writer = BaseWriter::new(folder)?;
        match &prepared.task.base {
            BaseSource::Files(files) => {
                for (path, text) in files {
                    if let Some(file) =
                        path.parent().ancestors().find(|above| files.contains_key(above))
                    {
                        bail!(bad(
                            prepared,
                            format!("`files` has {file} as both a file and a folder")
                        ));
                    }
                    writer.add(path, File::plain(text).as_ref())?;
                }
            }
            BaseSource::Commit { repo, commit, url } => {
                let scratch = prepared.cache.scratch()?;
                let clone = match local_clone(prepared, repo) {
                    Some(clone) => clone,
                    None => fetch(prepared, repo, commit, url.as_deref(), scratch.path())
                        .map(|()| scratch.path().into())?,
                };
                prepared.step("exporting the base");
                let repository = open_clone(prepared, &clone)?;
                let commit = find_commit(prepared, &repository, commit)?;
                fs::write(folder.join(DATE_FILE), commit.time().seconds().to_string())?;
                export(&repository, &commit, &mut writer)
                    .with_context(|| format!("cannot export from {}", clone.display()))?;
            }
        }
        Ok(writer.finish()?)
    })?;
    let base = Arc::new(Base::open(&entry.path)?);
    Ok((entry, base))
}

fn bad(prepared: &Prepared, cause: String) -> BadInput {
    BadInput(format!("{}: {cause}", prepared.task.origin))
}

fn local_clone(prepared: &Prepared, repo: &str) -> Option<PathBuf> {
    Some(prepared.settings.repos.as_ref()?.join(repo)).filter(|clone| clone.exists())
}

fn open_clone(prepared: &Prepared, clone: &Path) -> Result<Repository, BadInput> {
    // Only objects are read, so a clone may belong to another user; opening it as bare allows that.
    let opened = match clone.join(".git") {
        pointer if pointer.is_file() => Repository::open(clone),
        folder if folder.is_dir() => Repository::open_bare(folder),
        _ => Repository::open_bare(clone),
    };
    opened.map_err(|error| {
        bad(prepared, format!("{} is not a git repository: {}", clone.display(), error.message()))
    })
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
    let git = |arguments: &[&str]| {
        let mut command = host::command("git");
        command.arg("--git-dir").arg(folder).args(arguments);
        command.envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file"),
            ("LC_ALL", "C"),
        ]);
        command.output().context("cannot run git to fetch the base; install it, or pass --repos")
    };
    let format = if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
    let mut done = git(&["init", "--quiet", "--bare", "--template=", format])?;
    if done.status.success() {
        done = git(&[
            "-c",
            "gc.auto=0",
            "-c",
            "maintenance.auto=false",
            "fetch",
            "--quiet",
            "--depth=1",
            "--no-tags",
            "--",
            &url,
            commit,
        ])?;
    }
    let complaint = String::from_utf8_lossy(&done.stderr);
    let message = format!("cannot fetch commit {commit} from {url}: {}", complaint.trim());
    let is_missing = [
        "not our ref",
        "unadvertised",
        "not found",
        "not appear to be",
        "could not read Username",
        "not allowed",
    ];
    match done.status.success() {
        true => Ok(()),
        false if is_missing.iter().any(|sign| complaint.contains(sign)) => {
            bail!(bad(prepared, message))
        }
        false => bail!(message),
    }
}

fn export(repository: &Repository, commit: &Commit, writer: &mut BaseWriter) -> Result<()> {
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
                Some(Ok(path)) => writer.add(&path, file)?,
                _ => writer.add_unlisted(&path, file)?,
            }
        }
    }
    Ok(())
}
