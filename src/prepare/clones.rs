//! Reading a local git repository, and fetching part of a remote one.

use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use fixbay_sandboxes::host;
use git2::Repository;

/// How git says that trying again is of no use.
const MISSING: [&str; 6] = [
    "not our ref",
    "unadvertised",
    "not found",
    "not appear to be",
    "could not read Username",
    "not allowed",
];

pub fn open(clone: &Path) -> Result<Repository, String> {
    // Only objects are read, so a clone may belong to another user; opening it as bare allows that.
    let opened = match clone.join(".git") {
        pointer if pointer.is_file() => Repository::open(clone),
        folder if folder.is_dir() => Repository::open_bare(folder),
        _ => Repository::open_bare(clone),
    };
    opened.map_err(|error| {
        format!("{} is not a git repository: {}", clone.display(), error.message())
    })
}

pub struct Wanted<'a> {
    /// A commit's whole id, or `HEAD`.
    pub name: &'a str,
    /// 1 for the commit alone.
    pub depth: usize,
}

/// Fetches into a bare repository, which is made if need be. The inner error is the user's to mend.
pub fn fetch(
    url: &str,
    Wanted { name, depth }: Wanted,
    folder: &Path,
) -> Result<Result<(), String>> {
    let git = |arguments: &[&str]| {
        let mut command = host::command("git");
        command.arg("--git-dir").arg(folder).args(arguments);
        // In the background, ssh could not ask for a passphrase.
        command.process_group(rustix::process::getpgrp().as_raw_pid());
        command.envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file"),
            ("LC_ALL", "C"),
        ]);
        command.output().context("cannot run git to fetch the base; install it, or pass --repos")
    };
    let format = if name.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
    let mut done = git(&["init", "--quiet", "--bare", "--template=", format])?;
    if done.status.success() {
        let depth = format!("--depth={depth}");
        done = git(&[
            "-c",
            "gc.auto=0",
            "-c",
            "maintenance.auto=false",
            "fetch",
            "--quiet",
            &depth,
            "--no-tags",
            "--",
            url,
            name,
        ])?;
    }
    let complaint = String::from_utf8_lossy(&done.stderr);
    let shown = if url.starts_with("http") { &crate::download::shown(url) } else { url };
    let message = format!("cannot fetch commit {name} from {shown}: {}", complaint.trim());
    match done.status.success() {
        true => Ok(Ok(())),
        false if MISSING.iter().any(|sign| complaint.contains(sign)) => Ok(Err(message)),
        false => bail!(message),
    }
}
