//! Python, run in a sandbox. Unlike Go's builds, everything here runs task code, so nothing that a
//! command writes is kept once the environment has been prepared.

mod pytest;
mod report;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::pytest::{PytestOptions, file_of, selects};
pub use self::report::{Outcome, PytestReport, TestResult};
use crate::{Cancel, Command, Cover, Limits, Mount, Placement, Sandbox, SandboxError, Worktree};

/// All bytecode goes here and none into the tree, so that one warm layer serves every episode.
const BYTECODE: &str = "/var/tmp/bytecode";

/// Where a command finds fixbay's own scripts.
const SCRIPTS: &str = "/var/tmp/scripts";

/// An interpreter with its packages, and what a sandbox needs in order to start it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Installation {
    /// The interpreter's path in the sandbox.
    pub program: String,
    /// An image's files; without one, the host's programs serve.
    pub root: Option<PathBuf>,
    pub mounts: Vec<Mount>,
    pub env: Vec<(String, String)>,
    /// Over each installed copy of the project, which could be of a later version.
    pub covers: Vec<Cover>,
}

/// Everything besides the tree that Python needs for one base. None of it comes from an answer key.
#[derive(Clone)]
pub struct PythonEnv {
    pub sandbox: Sandbox,
    pub limits: Limits,
    pub installation: Installation,
    /// Layers beneath the tree: its history, and what installing it built.
    pub beneath: Vec<PathBuf>,
    pub bytecode: PathBuf,
}

/// Python at work on one tree.
#[derive(Clone, Copy)]
pub struct Python<'a> {
    pub env: &'a PythonEnv,
    pub tree: &'a Worktree,
    pub cancel: &'a Cancel,
}

/// A file that `py_build` found fault with.
#[derive(Debug, Deserialize)]
pub struct Problem {
    /// If not, it does not even compile.
    pub on_import: bool,
    pub text: String,
}

impl Python<'_> {
    /// Any program at the tree's root, with the environment active.
    pub fn any_command(&self, argv: Vec<String>) -> Command {
        self.command(argv, false)
    }

    fn command(&self, argv: Vec<String>, keep_bytecode: bool) -> Command {
        let PythonEnv { limits, installation, beneath, bytecode, .. } = self.env;
        let Installation { root, mounts, mut env, covers, .. } = installation.clone();
        // A fixed seed keeps the order of sets, and so the verdict, from being a matter of luck.
        let own = [
            ("PYTHONPYCACHEPREFIX", BYTECODE),
            ("PYTHONHASHSEED", "0"),
            ("PYTHONDONTWRITEBYTECODE", ""),
        ];
        env.extend(own.map(|(name, value)| (name.into(), value.into())));
        let folder = self.tree.base().location().into();
        let mut command = Command {
            argv,
            folder,
            env,
            root,
            mounts,
            covers,
            limits: *limits,
            ..Command::default()
        };
        command.mounts.push(Mount::Layered {
            layers: vec![bytecode.clone()],
            target: BYTECODE.into(),
            keep: keep_bytecode.then(|| bytecode.clone()),
        });
        self.tree.stage(&mut command, beneath);
        command
    }

    /// A command that runs `source`, with the path of `order`, as JSON, for its one argument.
    pub fn script(&self, source: &str, order: &impl Serialize, keep_bytecode: bool) -> Command {
        let [script, order_file] =
            ["main.py", "order.json"].map(|name| format!("{SCRIPTS}/{name}"));
        let argv = vec![self.env.installation.program.clone(), script.clone(), order_file.clone()];
        let mut command = self.command(argv, keep_bytecode);
        command.placements.push(Placement::plain(script, source));
        command
            .placements
            .push(Placement::plain(order_file, serde_json::to_vec(order).unwrap_or_default()));
        command
    }

    /// Compiles each file, and imports the module that is named with it.
    pub fn check(&self, files: &[(String, Option<String>)]) -> Result<Vec<Problem>, SandboxError> {
        let mut command = self.script(include_str!("check.py"), &files, false);
        command.limits.output_mb = 4;
        let done = self.env.sandbox.capture(&command, self.cancel)?;
        let lines = done.stdout.split(|byte| *byte == b'\n');
        let mut problems: Vec<Problem> = lines.flat_map(serde_json::from_slice).collect();
        if !done.end.is_success() {
            let text = format!("Python {}", done.end.describe(&command.limits));
            problems.push(Problem { on_import: true, text });
        }
        Ok(problems)
    }
}
