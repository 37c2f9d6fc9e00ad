//! Another run's patches, as a gate's kept tests or as a router's candidates.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use fixbay_sandboxes::{RepoPath, Worktree};

use crate::grading::TestClass;
use crate::prepare::Prepared;
use crate::{BadInput, patch, report};

#[derive(serde::Serialize)]
struct Attempt {
    patch: String,
    #[serde(skip)]
    is_solved: bool,
}

/// Each task's first judged attempt; `None` for a test that was not kept.
#[derive(serde::Serialize)]
pub struct Attempts(BTreeMap<String, Option<Attempt>>);

impl Attempts {
    pub fn fixes(folder: &Path) -> Result<Self> {
        Self::read(folder, false)
    }

    /// Whether a test is kept depends on the base alone, so a gate knows nothing of the fix.
    pub fn kept_tests(folder: &Path) -> Result<Self> {
        Self::read(folder, true)
    }

    fn read(folder: &Path, wants_tests: bool) -> Result<Self> {
        let mut runs = report::load(&[folder.into()])?;
        runs.retain(|run| {
            run.settings["agent"] != "replay"
                && (run.settings["setting"] == "self-test") == wants_tests
        });
        let [run] = &runs[..] else {
            let kind = if wants_tests { "in the self-test setting" } else { "with fixes" };
            bail!(BadInput(format!(
                "{} must hold one run {kind}, and holds {}",
                folder.display(),
                runs.len()
            )));
        };
        let mut attempts = BTreeMap::new();
        for ((task, _), (place, outcome)) in
            run.outcomes.iter().rev().filter(|(_, (_, it))| it.reward.is_some())
        {
            attempts.insert(task.clone(), None);
            if !wants_tests || outcome.test.is_some_and(TestClass::is_kept) {
                let path = run.folders[*place].join(RepoPath::new(&outcome.patch)?.as_str());
                let patch =
                    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
                attempts.insert(
                    task.clone(),
                    Some(Attempt {
                        patch: String::from_utf8_lossy(&patch).into(),
                        is_solved: outcome.reward == Some(1),
                    }),
                );
            }
        }
        Ok(Self(attempts))
    }

    pub fn has_judged(&self, task: &str) -> bool {
        self.0.contains_key(task)
    }

    pub fn has_solved(&self, task: &str) -> bool {
        matches!(self.0.get(task), Some(Some(Attempt { is_solved: true, .. })))
    }

    /// The task's base with its attempt's patch, if it has one that applies.
    pub fn tree(&self, prepared: &Prepared) -> Result<Option<Worktree>> {
        let Some(Some(attempt)) = self.0.get(&prepared.task.id) else { return Ok(None) };
        Ok(patch::apply(&prepared.tree()?, &attempt.patch, &prepared.cache)?.ok())
    }
}
