//! The tools that an agent calls, one file each.
//!
//! A tool reads a worktree and says what should happen; the episode makes it happen. Nothing here
//! can name an answer key, a transport or an episode's folder.

mod apply_decl_edit;
mod arguments;
mod baseline;
mod diff;
mod edit_file;
pub mod go;
mod go_build;
mod go_test_visible;
mod grep;
mod packages;
mod read_file;
pub mod reply;
mod show_task;
mod submit;
mod test_summary;

use std::path::{Path, PathBuf};

use fixbay_sandboxes::go::{Go, GoEnv};
use fixbay_sandboxes::{Cancel, File, PathError, RepoPath, SandboxError, Worktree};
use serde_json::{Map, Value};

pub use crate::test_summary::condense_crash;

pub type Arguments = Map<String, Value>;

pub const TOOLS: [&Tool; 8] = [
    &show_task::TOOL,
    &read_file::TOOL,
    &grep::TOOL,
    &apply_decl_edit::TOOL,
    &edit_file::TOOL,
    &go_build::TOOL,
    &go_test_visible::TOOL,
    &submit::TOOL,
];

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    /// It changes nothing that a later call can see.
    pub read_only: bool,
    /// It cannot run until the task's toolchain is ready.
    pub needs_toolchain: bool,
    /// A flat JSON schema, with the properties in the order that a person gives them.
    pub schema: fn() -> Arguments,
    run: fn(&Context, Arguments) -> Result<Output, ToolError>,
}

impl Tool {
    pub fn named(name: &str) -> Result<&'static Self, ToolError> {
        TOOLS.into_iter().find(|tool| tool.name == name).ok_or_else(|| {
            let names = TOOLS.map(|tool| tool.name).join(", ");
            ToolError::Refused(format!(
                "no tool `{}`; the tools are {names}",
                reply::shorten(name, 80)
            ))
        })
    }

    pub fn call(&self, context: &Context, arguments: &Arguments) -> Result<Output, ToolError> {
        (self.run)(context, arguments::normalise(&(self.schema)(), arguments)?)
    }
}

/// What Go tools need for one base, shared by all its episodes.
pub struct GoKit {
    pub env: GoEnv,
    /// The file that [`go::index_packages`] filled.
    pub package_index: PathBuf,
    /// A folder for what is learnt about how the base's tests fare.
    pub baseline: PathBuf,
}

pub struct Context<'a> {
    pub tree: &'a Worktree,
    pub statement: &'a str,
    /// One sentence on the budget that is left.
    pub budget: &'a str,
    /// The kit and the episode's own build cache, for a tool that needs the toolchain.
    pub toolchain: Option<(&'a GoKit, &'a Path)>,
    pub cancel: &'a Cancel,
}

impl<'a> Context<'a> {
    fn go(&self) -> (&'a GoKit, Go<'a>) {
        let (kit, own_cache) =
            self.toolchain.expect("the tool declares that it needs the toolchain");
        (kit, Go { env: &kit.env, tree: self.tree, own_cache, cancel: self.cancel })
    }
}

#[derive(Debug, Default)]
pub struct Output {
    pub text: String,
    /// For programs; it goes in the reply's `_meta`.
    pub data: Option<Value>,
    pub effect: Effect,
}

#[derive(Debug, Default)]
pub enum Effect {
    #[default]
    None,
    /// Write this file, or delete it.
    Change(RepoPath, Option<File>),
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
