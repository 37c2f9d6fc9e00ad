//! Verifying a mined row, and filling in what only test runs can tell.

use anyhow::Result;
use serde_json::{Value, json};

use super::Made;
use crate::prepare::Prepared;
use crate::settings::Settings;
use crate::{grading, patch};

pub struct Candidate {
    row: Value,
    pub prepared: Prepared,
}

impl Candidate {
    pub fn new(row: Value, settings: &Settings) -> Result<Self> {
        Ok(Self { prepared: super::prepared(&row, settings)?, row })
    }

    pub fn verify(self, runs: usize) -> Result<Made> {
        let Self { mut row, prepared } = self;
        let fixed = grading::fixed(&prepared)?;
        let gold_patch = String::from_utf8(patch::render(&fixed)?)?;
        let patched = patch::apply(&fixed.pristine(), &gold_patch, &prepared.cache)?;
        if !patched.is_ok_and(|tree| tree.changes() == fixed.changes()) {
            return Ok(Err("Its patch does not give the fixed files.".into()));
        }
        Ok(super::verified(&prepared, runs)?.map(|learnt| {
            let before = row["before"].as_object().into_iter().flatten().filter_map(|(_, text)| text.as_str());
            let before_chars: usize = before.map(|text| text.chars().count()).sum();
            (row["parent_status"], row["fail_to_pass"]) = match learnt.failing_at_base {
                Some(tests) => (json!("test_fail"), json!(tests)),
                None => (json!("compile_error"), json!([])),
            };
            row["size"] = json!({ "before_chars": before_chars, "patch_lines": gold_patch.matches('\n').count() });
            row["gold_patch"] = gold_patch.into();
            row
        }))
    }
}
