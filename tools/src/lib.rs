//! The tools that an agent calls, one file each.
//!
//! A tool reads a worktree and says what should happen; the episode makes it happen. Nothing here
//! can name an answer key, a transport or an episode's folder.

mod apply_decl_edit;
mod arguments;
mod baseline;
mod bash;
mod declarations;
pub mod diff;
mod edit_file;
mod encoding;
pub mod go;
mod go_build;
mod go_test_visible;
mod grep;
mod language;
mod packages;
mod py_build;
mod py_test_visible;
pub mod python;
mod read_file;
pub mod reply;
mod show_task;
mod splice;
mod submit;
mod test_summary;

use std::collections::BTreeSet;
use std::path::Path;

use fixbay_sandboxes::go::Go;
use fixbay_sandboxes::python::Python;
use fixbay_sandboxes::{Cancel, File, PathError, Placement, RepoPath, SandboxError, Worktree};
use serde_json::{Map, Value};

pub use crate::bash::shell_command;
pub use crate::declarations::{EditError, Edited};
pub use crate::go_test_visible::Linked;
pub use crate::language::{GoKit, Kit, Language};
pub use crate::test_summary::condense_crash;

pub type Arguments = Map<String, Value>;

/// The tools of one setting.
#[derive(Clone, Copy)]
pub struct Toolset(pub &'static [&'static Tool]);

impl Toolset {
    pub const BASH: Self = Self(&[&bash::TOOL, &submit::TOOL]);

    pub fn agentic(language: Language) -> Self {
        Self(match language {
            Language::Go => &[
                &show_task::TOOL,
                &read_file::TOOL,
                &grep::TOOL,
                &apply_decl_edit::GO,
                &edit_file::TOOL,
                &go_build::TOOL,
                &go_test_visible::TOOL,
                &submit::TOOL,
            ],
            Language::Python => &[
                &show_task::TOOL,
                &read_file::TOOL,
                &grep::TOOL,
                &apply_decl_edit::PYTHON,
                &edit_file::TOOL,
                &py_build::TOOL,
                &py_test_visible::TOOL,
                &submit::TOOL,
            ],
        })
    }

    /// Whether this call would end the episode.
    pub fn submits(self, name: &str, arguments: &Arguments) -> bool {
        let is_bash = name == bash::TOOL.name && self.named(name).is_ok();
        name == submit::TOOL.name || is_bash && bash::submits(arguments)
    }

    pub fn named(self, name: &str) -> Result<&'static Tool, ToolError> {
        self.0.iter().copied().find(|tool| tool.name == name).ok_or_else(|| {
            let names = reply::list(self.0.iter().map(|tool| tool.name), usize::MAX);
            ToolError::Refused(format!(
                "no tool `{}`; the tools are {names}",
                reply::shorten(name, 80)
            ))
        })
    }
}

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// It changes nothing that a later call can see.
    pub read_only: bool,
    /// It cannot run until the task's toolchain is ready.
    pub needs_toolchain: bool,
    /// It keeps a core busy, so it waits its turn for one.
    pub is_slow: bool,
    /// A flat JSON schema, with the properties in the order that a person gives them.
    pub schema: fn() -> Arguments,
    run: fn(&Context, Arguments) -> Result<Output, ToolError>,
}

impl Tool {
    /// The arguments with their defaults filled in, so that calls which mean the same are equal.
    pub fn spell_out(
        &self,
        context: &Context,
        arguments: &Arguments,
    ) -> Result<Arguments, ToolError> {
        let arguments = arguments::normalise(&(self.schema)(), arguments)?;
        match self.name {
            "go_test_visible" => go_test_visible::spell_out(context, arguments),
            "go_build" => go_build::spell_out(context, arguments),
            "py_test_visible" => py_test_visible::spell_out(context, arguments),
            _ => Ok(arguments),
        }
    }

    pub fn call(&self, context: &Context, arguments: &Arguments) -> Result<Output, ToolError> {
        (self.run)(context, arguments::normalise(&(self.schema)(), arguments)?)
    }
}

/// What an agent may know of its task.
pub struct Brief {
    pub language: Language,
    pub statement: String,
    /// The tests that must pass, where the statement names them.
    pub targets: Vec<String>,
    /// The files of those tests, which cannot be changed.
    pub locked: BTreeSet<RepoPath>,
}

/// What a tool that runs code works with.
#[derive(Clone, Copy)]
pub struct Workshop<'a> {
    pub kit: Kit<'a>,
    /// The episode's own build cache.
    pub builds: &'a Path,
    pub bash_seconds: u64,
    pub linked: &'a Linked,
}

pub struct Context<'a> {
    pub tree: &'a Worktree,
    /// What earlier `bash` commands left that is no part of the tree.
    pub leftovers: &'a [Placement],
    pub brief: &'a Brief,
    /// One sentence on the budget that is left.
    pub budget: &'a str,
    pub workshop: Option<Workshop<'a>>,
    pub cancel: &'a Cancel,
}

impl<'a> Context<'a> {
    fn workshop(&self) -> Workshop<'a> {
        self.workshop.expect("the tool declares that it needs the toolchain")
    }

    fn go(&self) -> (&'a GoKit, Go<'a>) {
        let Workshop { kit: Kit::Go(kit), builds, .. } = self.workshop() else {
            unreachable!("only Go tasks list Go's tools")
        };
        (kit, Go { env: &kit.env, tree: self.tree, own_cache: builds, cancel: self.cancel })
    }

    fn python(&self) -> Python<'a> {
        let Kit::Python(env) = self.workshop().kit else {
            unreachable!("only Python tasks list Python's tools")
        };
        Python { env, tree: self.tree, cancel: self.cancel }
    }

    /// Refuses a path that no edit may touch.
    fn check_edit(&self, path: &RepoPath) -> Result<(), ToolError> {
        if self.brief.locked.contains(path) {
            return refuse(format!(
                "{path} belongs to the task's tests and cannot be changed; fix the source, and put experiments in a new test file"
            ));
        }
        Ok(self.tree.check_write(path, 0)?)
    }
}

#[derive(Default)]
pub struct Output {
    pub text: String,
    /// For programs; it goes in the reply's `_meta`.
    pub data: Option<Value>,
    pub effect: Effect,
}

#[derive(Default)]
pub enum Effect {
    #[default]
    None,
    /// Write this file, or delete it.
    Change(RepoPath, Option<File>),
    /// The whole tree, and the leftovers, as a command left them.
    Shell(Worktree, Vec<Placement>),
    Submit,
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    /// The agent can mend the call; the text says how.
    #[error("{0}")]
    Refused(String),
    /// Not the agent's doing.
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
}

impl From<PathError> for ToolError {
    fn from(error: PathError) -> Self {
        Self::Refused(error.to_string())
    }
}

fn refuse<T>(message: impl Into<String>) -> Result<T, ToolError> {
    Err(ToolError::Refused(message.into()))
}
