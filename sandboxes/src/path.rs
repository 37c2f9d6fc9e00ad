//! Paths inside a repository. Holding a [`RepoPath`] proves that its text cannot leave the tree.

use std::borrow::Borrow;
use std::fmt;

use serde::{Deserialize, Serialize};

const MAX_PATH_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;

/// A relative path with no empty, `.` or `..` part. The root is the empty path, shown as `.`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RepoPath(String);

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum PathError {
    #[error("{0:?} leads outside the repository; give a path relative to its root")]
    Outside(String),
    #[error("a path may have {MAX_PATH_BYTES} bytes, and each name in it {MAX_NAME_BYTES}")]
    TooLong,
    #[error("{0:?} holds a control character")]
    Control(String),
    #[error("{0:?} names git's own folder, which is no part of the repository's files")]
    GitFolder(String),
    #[error("{0:?} goes through a loop of symbolic links")]
    Loop(String),
    #[error("{0} is a folder; name a file")]
    IsFolder(RepoPath),
    #[error("{0} is not a folder, so nothing can be put inside it")]
    NotFolder(RepoPath),
    #[error("{path} is over a limit: {limit}")]
    TooLarge { path: RepoPath, limit: String },
}

impl RepoPath {
    pub fn root() -> Self {
        Self::default()
    }

    /// Checks a path from a task row, a patch or a log, where `..` has no honest use.
    pub fn new(text: &str) -> Result<Self, PathError> {
        let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if text.len() > MAX_PATH_BYTES || parts.iter().any(|part| part.len() > MAX_NAME_BYTES) {
            Err(PathError::TooLong)
        } else if text.starts_with('/') || parts.contains(&"..") {
            Err(PathError::Outside(text.into()))
        } else if text.chars().any(char::is_control) {
            Err(PathError::Control(text.into()))
        } else if parts.iter().any(|part| part.eq_ignore_ascii_case(".git")) {
            Err(PathError::GitFolder(text.into()))
        } else {
            Ok(Self(parts.join("/")))
        }
    }

    /// For text that was a `RepoPath`, or a leading part of one, before it was stored.
    pub(crate) fn stored(text: &str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The folder that holds this path. The root is its own parent.
    pub fn parent(&self) -> Self {
        Self::stored(self.0.rsplit_once('/').map_or("", |(folder, _)| folder))
    }

    /// This path, then each folder above it, ending with the root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), |path| (!path.is_root()).then(|| path.parent()))
    }

    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|part| !part.is_empty())
    }

    pub fn join(&self, relative: &str) -> Result<Self, PathError> {
        Self::new(&format!("{}{relative}", self.prefix()))
    }

    /// What is left of this path below `folder`; empty for the folder itself.
    pub fn below(&self, folder: &Self) -> Option<&str> {
        if self == folder { Some("") } else { self.0.strip_prefix(&folder.prefix()) }
    }

    /// The text that every path inside this folder starts with.
    pub(crate) fn prefix(&self) -> String {
        if self.is_root() { String::new() } else { format!("{}/", self.0) }
    }

    /// The absolute path that commands see.
    pub fn in_sandbox(&self) -> String {
        if self.is_root() { crate::TREE.into() } else { format!("{}/{}", crate::TREE, self.0) }
    }
}

impl TryFrom<String> for RepoPath {
    type Error = PathError;

    fn try_from(text: String) -> Result<Self, PathError> {
        Self::new(&text)
    }
}

impl Borrow<str> for RepoPath {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RepoPath {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(if self.is_root() { "." } else { &self.0 })
    }
}
