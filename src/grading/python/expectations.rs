//! What a right fix to a CodeWalk task must do.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use fixbay_sandboxes::{RepoPath, Worktree};
use serde::{Deserialize, Serialize};

use super::Key;
use super::submission::Sides;
use super::suite::{LOOKOUT, WITNESS};
use crate::cache;
use crate::grading::judge::Group;
use crate::prepare::{Prepared, PythonEnvironment};

#[derive(Default, Serialize, Deserialize)]
pub struct Expected {
    pub(super) sides: Sides,
    pub(super) targets: Group,
    /// The other tests in the task's files that pass with the gold, and do not fail at the base.
    pub(in crate::grading) others: Group,
    /// Their ids, in the order in which they run.
    pub(super) other_ids: Vec<String>,
    /// The same by the base alone.
    pub(super) other_ids_at_base: Vec<String>,
    /// What the witness and the lookout say of honest runs.
    pub(super) remarks: BTreeSet<String>,
    /// For each group, the doctest examples that the base and the gold share. They stand in source
    /// files, so a submission could edit them.
    pub(super) examples: [BTreeSet<String>; 2],
    pub(super) gold_changes_settings: bool,
    /// The gold passes only with all of the project's optional dependencies.
    pub(super) needs_extras: bool,
}

impl Expected {
    pub fn could_grade(&self, base: &Worktree, path: &RepoPath) -> bool {
        self.sides.could_grade(base, path)
    }

    pub(super) fn environment(&self, prepared: &Prepared) -> Result<Arc<PythonEnvironment>> {
        if self.needs_extras { prepared.python_with_extras() } else { prepared.python() }
    }

    /// The targets, and then the other tests if there are any.
    pub(super) fn groups(&self) -> Vec<&Group> {
        [&self.targets, &self.others].into_iter().filter(|group| !group.tests.is_empty()).collect()
    }

    /// The tests of the group at this place, in order.
    pub(super) fn ids<'a>(&'a self, prepared: &'a Prepared, group: usize) -> &'a [String] {
        [&prepared.task.targets, &self.other_ids][group]
    }
}

/// All that expectations depend on, the limits aside.
pub fn inputs(prepared: &Prepared) -> Result<String> {
    let environment = &prepared.python()?.id;
    Ok(cache::key((WITNESS, LOOKOUT, environment, Key::of(prepared), &prepared.task.targets)))
}
