//! A task to time, and the same task as a plain checkout.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::timing::succeed;

pub const BINARY: &str = env!("CARGO_BIN_EXE_fixbay");

pub struct Subject {
    pub name: String,
    pub row: Value,
    pub is_held_out: bool,
    pub repos: PathBuf,
    pub python: Option<PathBuf>,
    /// A folder of its own, with the row in `task.jsonl`.
    pub folder: PathBuf,
}

/// A number that no cache has seen.
pub fn fresh() -> u128 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_micros()
}

impl Subject {
    pub fn new(row: Value, repos: &Path, work: &Path) -> Self {
        let name = row["task_id"]
            .as_str()
            .or(row["repo"].as_str())
            .unwrap()
            .rsplit("__")
            .next()
            .unwrap()
            .into();
        let folder = tempfile::tempdir_in(work).unwrap().keep();
        fs::write(folder.join("task.jsonl"), row.to_string()).unwrap();
        Self {
            name,
            row,
            is_held_out: false,
            repos: repos.canonicalize().unwrap(),
            python: None,
            folder,
        }
    }

    pub fn all_in(tasks: &Path, repos: &Path, python: Option<&Path>, work: &Path) -> Vec<Self> {
        let rows = fs::read_to_string(tasks).unwrap();
        let subjects = rows.lines().enumerate().map(|(place, line)| Self {
            is_held_out: place % 3 == 2,
            python: python.map(|path| std::path::absolute(path).unwrap()),
            ..Self::new(serde_json::from_str(line).unwrap(), repos, work)
        });
        subjects.filter(|subject| subject.is_go() || python.is_some()).collect()
    }

    pub fn is_go(&self) -> bool {
        self.row["bugs"].is_null()
    }

    pub fn fixbay(&self, name: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args([name, "task.jsonl", "--repos"])
            .arg(&self.repos)
            .current_dir(&self.folder)
            .stderr(Stdio::null());
        command.envs(self.python.iter().map(|python| ("FIXBAY_ENV", python)));
        command
    }

    pub fn prepare(&self) -> bool {
        let is_valid = self.fixbay("prepare").output().unwrap().status.success();
        if !is_valid {
            eprintln!("{} is not valid here", self.name);
        }
        is_valid
    }

    /// `git worktree add`, from a clone that borrows the user's objects and leaves theirs untouched.
    pub fn add_worktree(&self) -> (PathBuf, Command) {
        let (clone, tree) =
            (self.folder.join("clone"), self.folder.join(format!("tree{}", fresh())));
        if !clone.exists() {
            let source = self.repos.join(self.row["repo"].as_str().unwrap().replace('/', "__"));
            succeed(
                Command::new("git")
                    .args(["clone", "-q", "--bare", "--shared"])
                    .args([&source, &clone]),
            );
        }
        let (mut git, base) = (
            Command::new("git"),
            self.row["parent"].as_str().or(self.row["base_commit"].as_str()).unwrap(),
        );
        git.args(["worktree", "add", "-q", "--detach"]).arg(&tree).arg(base).current_dir(clone);
        (tree, git)
    }

    pub fn worktree(&self) -> PathBuf {
        let (tree, mut git) = self.add_worktree();
        succeed(&mut git);
        tree
    }

    /// A Go row's `before`, `after` or `tests`.
    pub fn files(&self, field: &str) -> Vec<(String, String)> {
        self.row[field]
            .as_object()
            .unwrap()
            .iter()
            .map(|(path, text)| (path.clone(), text.as_str().unwrap().into()))
            .collect()
    }

    pub fn packages(&self) -> Vec<String> {
        self.row["packages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|package| format!("./{}", package.as_str().unwrap()))
            .collect()
    }

    /// `go` as upstream runs it.
    pub fn go(&self, tree: &Path, arguments: &[&str], packages: &[String]) -> Command {
        let mut go = Command::new("go");
        go.args(arguments)
            .args(packages)
            .current_dir(tree)
            .envs([("CGO_ENABLED", "0"), ("GOFLAGS", "-mod=mod")]);
        go
    }
}

/// The files, each with a function that makes it new to every cache.
pub fn marked(files: &[(String, String)]) -> Vec<(String, String)> {
    let mark = |(path, text): &(String, String)| match (path.rsplit('.').next(), fresh()) {
        (Some("go"), number) => {
            (path.clone(), format!("{text}\nfunc unused{number}x{}() {{}}\n", text.len()))
        }
        (Some("py"), number) => (path.clone(), format!("{text}\n# {number}\n")),
        _ => (path.clone(), text.clone()),
    };
    files.iter().map(mark).collect()
}

pub fn write(tree: &Path, files: &[(String, String)]) {
    for (path, text) in files {
        fs::create_dir_all(tree.join(path).parent().unwrap()).unwrap();
        fs::write(tree.join(path), text).unwrap();
    }
}
