//! Grading a Go task by its hidden tests.

mod ahead;
mod bugs;
mod canary;
mod challenges;
pub mod cheats;
mod expectations;
mod gold_runs;
mod judge;
mod key;
mod learning;
mod own_tests;
mod signs;
mod submission;
mod suite;

pub use self::ahead::Compiled;
pub use self::expectations::{Expected, inputs};
pub use self::judge::judge;
pub use self::key::Key;
pub use self::learning::learn;
pub use self::own_tests::{OwnTrial, TestState, classify, try_own_tests};
pub use self::submission::gradable_paths;
