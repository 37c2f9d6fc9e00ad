//! Grading a Go task by its hidden tests.

mod ahead;
mod bugs;
mod canary;
pub mod cheats;
mod control;
mod expectations;
mod judge;
mod key;
mod learning;
mod own_tests;
mod run;
mod submission;
mod suite;

pub use self::ahead::Compiled;
pub use self::expectations::{Expected, inputs};
pub use self::judge::judge;
pub use self::key::Key;
pub use self::learning::learn;
pub use self::own_tests::{OwnTrial, TestState, classify, try_own_tests};
