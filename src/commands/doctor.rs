//! `doctor`: tries what fixbay needs of this machine, and says how to get what is missing.

use anyhow::{Context, Result};
use fixbay_sandboxes::host;
use fixbay_tools::reply::list;
use indicatif::HumanBytes;
use serde_json::json;

use crate::cache::Cache;
use crate::cli::Machine;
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
    let go = installed_go().map(|go| format!("{} in {}", go.version, go.root.display()));
    let checks = [
        ("sandbox", started.map_err(anyhow::Error::from)),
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
