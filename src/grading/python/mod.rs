//! Grading a CodeWalk task by its target tests.

mod ahead;
mod challenges;
pub mod cheats;
mod expectations;
mod judge;
mod key;
mod learning;
mod settings;
mod signs;
mod submission;
mod suite;

pub use self::ahead::RunsAhead;
pub use self::expectations::{Expected, inputs};
pub use self::judge::judge;
pub use self::key::Key;
pub use self::learning::learn;
