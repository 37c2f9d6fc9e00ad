//! What some tests need besides Rust and Go. What can be installed under `target` is. For the
//! rest a test says that it was skipped and why, except in CI, where it fails.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::harness::Done;

/// Passes on what was found, and otherwise announces the skip.
pub fn needs<T>(what: &str, found: Option<T>) -> Option<T> {
    if found.is_none() {
        assert!(std::env::var_os("CI").is_none(), "CI needs {what}");
        let thread = std::thread::current();
        // Written past the test runner's capture, so that it is seen.
        let notice = format!("SKIPPED {}: it needs {what}\n", thread.name().unwrap_or_default());
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    found
}

fn works(program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> bool {
    Command::new(program).args(arguments).output().is_ok_and(|done| done.status.success())
}

pub fn program(name: &str, arguments: &[&str]) -> Option<()> {
    needs(name, works(name, arguments).then_some(()))
}

pub fn git() -> Option<()> {
    program("git", &["--version"])
}

pub fn patch() -> Option<()> {
    program("patch", &["--version"])
}

/// The `bin` folder of a virtual environment with these packages. It is kept between runs.
pub fn environment_of(python: &Path, packages: &[&str]) -> Option<PathBuf> {
    static INSTALLING: Mutex<()> = Mutex::new(());
    needs("python3 with venv", works(python, &["-c", "import ensurepip, venv"]).then_some(()))?;
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"))
        .join(packages.join("+").replace(['=', '.', '*'], ""));
    let _turn = INSTALLING.lock().unwrap_or_else(PoisonError::into_inner);
    if !folder.join("ready").exists() {
        Done::of(Command::new(python).args(["-m", "venv", "--clear"]).arg(&folder)).succeeded();
        Done::of(
            Command::new(folder.join("bin/python"))
                .args(["-m", "pip", "install", "--quiet"])
                .args(packages),
        )
        .succeeded();
        fs::write(folder.join("ready"), "").unwrap();
    }
    Some(folder.join("bin"))
}

pub fn environment(packages: &[&str]) -> Option<PathBuf> {
    environment_of(Path::new("python3"), packages)
}

pub const PYTEST: &str = "pytest==8.3.5";

/// The interpreter that Python tasks run in, unless a test chooses another.
pub fn pytest() -> Option<String> {
    Some(environment(&[PYTEST])?.join("python").display().to_string())
}

/// An interpreter whose minor version is in this range.
pub fn python_between(oldest: u8, newest: u8) -> Option<PathBuf> {
    let homes = [
        std::env::home_dir().unwrap_or_default().join(".pyenv/versions"),
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("../pythons"),
    ];
    let managed = homes
        .iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten()
        .map(|entry| entry.path().join("bin/python3"));
    let mut candidates =
        (oldest..=newest).map(|minor| PathBuf::from(format!("python3.{minor}"))).chain(managed);
    let check =
        format!("import sys, ensurepip; assert {oldest} <= sys.version_info[1] <= {newest}");
    needs(
        &format!("Python 3.{oldest} to 3.{newest}"),
        candidates.find(|it| works(it, &["-c", &check])),
    )
}

/// The values of `--sandbox` that can be tried here.
pub fn back_ends() -> Vec<&'static str> {
    static HAS_ENGINE: LazyLock<bool> =
        LazyLock::new(|| works("docker", &["info"]) || works("podman", &["info"]));
    let container =
        needs("Docker or Podman, for its second half", HAS_ENGINE.then_some("container"));
    ["namespaces"].into_iter().chain(container).collect()
}
