//! Grading a CodeWalk task by its target tests.

mod ahead;
pub mod cheats;
mod judge;
mod key;
mod learning;
mod settings;
mod submission;
mod suite;

pub use self::ahead::RunsAhead;
pub use self::judge::judge;
pub use self::key::Key;
pub use self::learning::{Expected, inputs, learn};
