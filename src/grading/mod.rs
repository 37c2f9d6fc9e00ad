//! The grader, and the only code that can read an answer key.
//!
//! It builds a tree of its own from the base, the submission's source changes and the hidden
//! tests, over a cache layer of its own. Nothing that an agent's commands wrote comes in.

mod canary;
pub mod cheats;
mod control;
mod expectations;
mod judge;
mod key;
mod learning;
mod run;
mod submission;
mod suite;
mod verdict;

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow};
use fixbay_sandboxes::Worktree;

pub use self::expectations::{Expectations, SetAside, Validity};
pub use self::key::AnswerKey;
pub use self::verdict::{Status, Verdict};
use crate::prepare::Prepared;

/// Judges a submission. A failure of fixbay or its machine is a verdict too, with no reward.
pub fn grade(prepared: &Prepared, submission: &Worktree) -> Verdict {
    try_grade(prepared, submission).unwrap_or_else(|error| Verdict::from_error(&error))
}

pub fn try_grade(prepared: &Prepared, submission: &Worktree) -> Result<Verdict> {
    let expectations = Expectations::of(prepared)?;
    let verdict = match &expectations.validity {
        Validity::Valid => {
            // One submission must not take a whole run down with it.
            let judge = AssertUnwindSafe(|| judge::judge(prepared, &expectations, submission));
            catch_unwind(judge).map_err(|_| anyhow!("the grader crashed"))??
        }
        Validity::Flaky(reason) | Validity::Invalid(reason) => {
            Verdict::new(Status::InvalidTask, reason)
        }
    };
    Ok(Verdict { toolchain: expectations.toolchain, ..verdict })
}
