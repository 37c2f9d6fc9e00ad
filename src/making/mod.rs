//! Making new tasks: mining a repository's fixes, and composing fixes into tasks with several bugs.
//!
//! Both write rows, read them back as a user's file would be read, and keep those that the grader
//! finds valid.

mod commits;
pub mod composing;
mod fixes;
pub mod mining;
mod source;

use anyhow::Result;
use fixbay_tools::reply::list;
use serde_json::Value;

pub use self::commits::Survey;
pub use self::fixes::fixes_by_repository;
pub use self::source::Source;
use crate::grading::{Expectations, Validity};
use crate::prepare::Prepared;
use crate::rows::RowFile;
use crate::settings::Settings;
use crate::task::Task;

/// A task's row, or why there is none.
pub type Made = Result<Value, String>;

fn prepared(row: &Value, settings: &Settings) -> Result<Prepared> {
    let file = RowFile::new("the new row", row.to_string());
    Prepared::new(Task::from_row(file.rows()?[0])?, settings)
}

/// What this many runs of the base and the gold show, if the task is valid and steady.
fn verified(prepared: &Prepared, runs: usize) -> Result<Result<Expectations, String>> {
    let learnt = Expectations::from_at_least(prepared, runs)?;
    Ok(match &learnt.validity {
        Validity::Invalid(reason) => Err(reason.clone()),
        Validity::Flaky(reason) => Err(format!("It is flaky. {reason}")),
        Validity::Valid if !learnt.flaky_tests().is_empty() => {
            Err(format!("It is flaky. These come and go: {}.", list(learnt.flaky_tests(), 3)))
        }
        Validity::Valid => Ok(learnt),
    })
}
