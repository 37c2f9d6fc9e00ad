//! A CodeWalk task's answer key: the fixes, and which targets belong to which bug.

use anyhow::{Result, bail};
use fixbay_sandboxes::Worktree;
use serde::Serialize;

use crate::patch;
use crate::prepare::{NotNow, Prepared};

#[derive(Serialize)]
pub struct Bug {
    pub gold_patch: String,
    pub targets: Vec<String>,
}

#[derive(Serialize)]
pub struct Key {
    pub(in crate::grading) bugs: Vec<Bug>,
    /// How many passes upstream asks for: one for each target, repeats included.
    pub(super) listed: usize,
}

impl Key {
    pub fn new(bugs: Vec<Bug>, listed: usize) -> Self {
        Self { bugs, listed }
    }

    pub(super) fn of(prepared: &Prepared) -> &Self {
        let crate::grading::Key::Python(key) = &prepared.task.key.0 else {
            unreachable!("the task is in Python")
        };
        key
    }

    pub fn fixed(&self, prepared: &Prepared) -> Result<Worktree> {
        let patches = self.bugs.iter().map(|bug| bug.gold_patch.as_str());
        match patch::stack(prepared.tree()?, patches, &prepared.cache)? {
            Ok(tree) => Ok(tree),
            Err(cause) => bail!(NotNow(format!("the gold patch of {cause}"))),
        }
    }
}
