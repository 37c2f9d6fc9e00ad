//! Where an episode's files live and where its commands run.
//!
//! This crate knows nothing of tasks, tools or answer keys. All of fixbay's `unsafe` is here.

mod base;
mod cancel;
mod command;
mod container;
mod excerpt;
pub mod go;
pub mod host;
mod linux;
mod path;
pub mod python;
mod sandbox;
mod spares;
mod terminal;
mod worktree;

pub use base::{Base, BaseWriter, FILE_DATE};
pub use cancel::Cancel;
pub use command::{
    Captured, Command, Cover, End, Finished, Harvest, Limits, Mount, Placement, Stream,
};
pub use excerpt::Excerpt;
pub use linux::cgroup::claim_delegated_cgroup;
pub use linux::{SandboxError, enter_if_helper};
pub use path::{PathError, RepoPath};
pub use sandbox::Sandbox;
pub use worktree::{Changes, File, FileRef, Kind, MAX_FILE_BYTES, Worktree};

/// Where a sandbox has the tree, unless it comes from an image. Go's cache keys hold the folder.
pub const TREE: &str = "/repo";
