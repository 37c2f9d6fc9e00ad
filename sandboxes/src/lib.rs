//! Where an episode's files live and where its commands run.
//!
//! This crate knows nothing of tasks, tools or answer keys. All of fixbay's `unsafe` is here.

mod base;
mod cancel;
mod command;
mod excerpt;
pub mod go;
pub mod host;
mod namespaces;
mod path;
mod worktree;

pub use base::{Base, BaseWriter};
pub use cancel::Cancel;
pub use command::{Captured, Command, End, Finished, Limits, Mount, Placement, Stream};
pub use excerpt::Excerpt;
pub use namespaces::{Sandbox, SandboxError, enter_if_helper};
pub use path::{PathError, RepoPath};
pub use worktree::{Changes, File, FileRef, Kind, MAX_FILE_BYTES, Worktree};

/// Where every sandbox has the tree. Go's cache keys hold the folder, so it never varies.
pub const TREE: &str = "/repo";
