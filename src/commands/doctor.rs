//! `doctor`: tries what fixbay needs of this machine, and says how to get what is missing.

use std::sync::Arc;

use anyhow::{Context, Result};
use fixbay_sandboxes::{
    Base, BaseWriter, Cancel, Command, File, RepoPath, Sandbox, TREE, Worktree, host,
};
use fixbay_tools::reply::list;
use indicatif::HumanBytes;
use serde_json::json;

use crate::cache::Cache;
use crate::cli::Machine;
use crate::patch::patch_program;
use crate::prepare::{Interpreter, installed_go};
use crate::terminal::print;

/// The standard library and one large task, compiled.
const MIN_FREE_BYTES: u64 = 2 << 30;

pub fn run(mut options: Machine) -> Result<bool> {
    options.settings.resolve()?;
    let cache = options.settings.open_cache()?;
    let sandbox = options.settings.sandbox();
    let started = sandbox
        .probe(cache.root())
        .map(|()| format!("starts; task code runs as {}", sandbox.task_user()));
    let folders = if started.is_ok() { folders(&sandbox, &cache) } else { Ok("not tried".into()) };
    let go = installed_go().map(|go| format!("{} in {}", go.version, go.root.display()));
    let checks = [
        ("sandbox", started.map_err(anyhow::Error::from)),
        ("folders", folders),
        ("limits", Ok(sandbox.limits_in_force())),
        ("cache", space(&cache)),
        (
            "go",
            Ok(go.unwrap_or_else(|| {
                "none of 1.24 or later on PATH; a pinned release is downloaded when needed".into()
            })),
        ),
        ("python", Ok(pythons())),
        ("git", git()),
        ("patch", patch_program().map(String::from)),
    ];
    for (name, result) in &checks {
        let detail = result.as_ref().map_or_else(|error| format!("{error:#}"), String::clone);
        print(match options.json {
            true => json!({ "check": name, "ok": result.is_ok(), "detail": detail }).to_string(),
            false => format!(
                "{:5}{name:8}{}",
                if result.is_ok() { "ok" } else { "FAIL" },
                detail.replace('\n', "\n             ")
            ),
        })?;
    }
    Ok(checks.iter().all(|(_, result)| result.is_ok()))
}

/// Tries what kernels differ in, both where the tree is a copy and where it would be an overlay.
fn folders(sandbox: &Sandbox, cache: &Cache) -> Result<String> {
    let scratch = cache.scratch()?;
    let mut writer = BaseWriter::new(scratch.path())?;
    for path in ["folder/inner/file", "file"] {
        writer.add(&RepoPath::new(path)?, File::plain("").as_ref())?;
    }
    writer.finish()?;
    let tree = Worktree::new(Arc::new(Base::open(scratch.path())?));
    for copies_tree in [true, false] {
        let script = "rm -r folder && mkdir folder && rm file && mkdir file";
        let argv = ["/bin/sh", "-c", script].map(String::from).into();
        let mut command = Command { argv, folder: TREE.into(), copies_tree, ..Command::default() };
        tree.stage(&mut command, &[]);
        let done = sandbox.capture(&command, &Cancel::default())?;
        anyhow::ensure!(
            done.end.is_success(),
            "a command cannot replace them: {}",
            done.stderr.trim()
        );
    }
    Ok("a command can remove and replace them in its tree".into())
}

fn space(cache: &Cache) -> Result<String> {
    let disk = rustix::fs::statvfs(cache.root())?;
    let free = disk.f_bavail * disk.f_frsize;
    let found = format!("{} free at {}", HumanBytes(free), cache.root().display());
    anyhow::ensure!(
        free >= MIN_FREE_BYTES,
        "only {found}\nRun `fixbay gc --max-size SIZE`, or pass --cache with a larger disk."
    );
    Ok(found)
}

fn pythons() -> String {
    match list(Interpreter::installed().iter().map(|python| format!("3.{}", python.minor)), 20) {
        none if none.is_empty() => "none; only Python tasks without an image need it".into(),
        versions => format!("{versions}, for Python tasks without an image"),
    }
}

fn git() -> Result<String> {
    let done = host::command("git").arg("--version").output();
    let done = done.context("install git, which fetches repositories and applies patches")?;
    Ok(String::from_utf8_lossy(&done.stdout).trim().into())
}
