//! A CodeWalk task's answer key: the fixes, and which targets belong to which bug.

use serde::Serialize;

use crate::grading::Bug;
use crate::prepare::Prepared;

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
}
