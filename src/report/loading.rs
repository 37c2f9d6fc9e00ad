//! Reading output folders, and joining those that are parts of one run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::BadInput;
use crate::results::{self, Outcome};
use crate::runs::{Plan, RunFolder};

pub struct Run {
    pub name: String,
    pub settings: Value,
    pub folders: Vec<PathBuf>,
    /// How many episodes each task was to have. Without a plan, those that there are.
    pub planned: BTreeMap<String, usize>,
    /// How many tasks each of its task files has. Folders without a plan name none.
    pub files: BTreeMap<String, usize>,
    /// By task and sample, each with the place of its folder in `folders`.
    pub outcomes: BTreeMap<(String, usize), (usize, Outcome)>,
    /// How many more were left out, since an operator took a hand in them.
    pub assisted: usize,
}

impl Run {
    fn new(
        name: String,
        settings: Value,
        folder: &Path,
        plan: Option<Plan>,
        outcomes: Vec<Outcome>,
    ) -> Self {
        let has_plan = plan.is_some();
        let files = plan.iter().map(|plan| (plan.file.ids.clone(), plan.file.tasks)).collect();
        let mut planned: BTreeMap<_, _> = plan
            .into_iter()
            .flat_map(|plan| plan.tasks)
            .map(|(id, task)| (id, task.samples))
            .collect();
        let mut numbered = BTreeMap::new();
        let assisted = outcomes.iter().filter(|outcome| outcome.attempt.assisted).count();
        for outcome in outcomes.into_iter().filter(|outcome| !outcome.attempt.assisted) {
            let task = outcome.attempt.task.clone();
            // Several commands can have written in a folder that no run planned, each counting from 0.
            let sample = if has_plan {
                outcome.attempt.sample.unwrap_or(0)
            } else {
                planned.get(&task).copied().unwrap_or(0)
            };
            planned
                .entry(task.clone())
                .and_modify(|most| *most = (sample + 1).max(*most))
                .or_insert(sample + 1);
            numbered.insert((task, sample), (0, outcome));
        }
        Self {
            name,
            settings,
            folders: vec![folder.into()],
            planned,
            files,
            outcomes: numbered,
            assisted,
        }
    }

    /// Shards have the same settings and benchmark, and different episodes. A repeat of a run is a
    /// run of its own.
    fn is_continued_by(&self, other: &Self) -> bool {
        let is_judged =
            |run: &Self, key| run.outcomes.get(key).is_some_and(|(_, it)| it.reward.is_some());
        // Only go-swe-bench gives its tasks a status.
        let benchmarks = |run: &Self| -> BTreeSet<bool> {
            run.outcomes.values().map(|(_, it)| it.facts.parent_status.is_some()).collect()
        };
        self.settings == other.settings
            && (other.files.keys().any(|file| self.files.contains_key(file))
                || benchmarks(self) == benchmarks(other))
            && !other.outcomes.keys().any(|key| is_judged(self, key) && is_judged(other, key))
    }

    fn join(&mut self, other: Self) {
        for (task, samples) in other.planned {
            self.planned
                .entry(task)
                .and_modify(|most| *most = samples.max(*most))
                .or_insert(samples);
        }
        for (key, (_, outcome)) in other.outcomes {
            if self.outcomes.get(&key).is_none_or(|(_, known)| known.reward.is_none()) {
                self.outcomes.insert(key, (self.folders.len(), outcome));
            }
        }
        self.assisted += other.assisted;
        self.folders.extend(other.folders);
        self.files.extend(other.files);
    }

    /// Each task's episodes that have a reward.
    pub fn judged(&self) -> BTreeMap<&str, Vec<&Outcome>> {
        let mut tasks: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for ((task, _), (_, outcome)) in
            self.outcomes.iter().filter(|(_, (_, it))| it.reward.is_some())
        {
            tasks.entry(task).or_default().push(outcome);
        }
        tasks
    }
}

/// A folder that is no run's stands also for the runs directly in it.
pub fn load(paths: &[PathBuf]) -> Result<Vec<Run>> {
    let (mut runs, mut seen): (Vec<Run>, _) = (Vec::new(), BTreeSet::new());
    for path in paths {
        let mut inner: Vec<_> = fs::read_dir(path)
            .map_err(|error| BadInput(format!("{}: {error}", path.display())))?
            .flatten()
            .map(|it| it.path())
            .collect();
        inner.retain(|folder| {
            folder.is_dir() && Plan::read(folder).is_ok_and(|plan| plan.is_some())
        });
        inner.sort();
        let mut is_empty = true;
        for folder in [path.clone()].into_iter().chain(inner) {
            let parts = parts_in(&folder)?;
            is_empty &= parts.is_empty();
            if !seen.insert(folder.canonicalize()?) {
                continue;
            }
            for part in parts {
                match runs.iter_mut().find(|run| run.is_continued_by(&part)) {
                    Some(run) => run.join(part),
                    None => runs.push(part),
                }
            }
        }
        if is_empty {
            bail!(BadInput(format!("{}: there are no results in it", path.display())));
        }
    }
    let names: Vec<String> = runs.iter().map(|run| run.name.clone()).collect();
    for run in
        runs.iter_mut().filter(|run| names.iter().filter(|name| **name == run.name).count() > 1)
    {
        run.name = format!("{} in {}", run.name, run.folders[0].display());
    }
    Ok(runs)
}

fn parts_in(folder: &Path) -> Result<Vec<Run>> {
    if let Some(plan) = Plan::read(folder)? {
        let outcomes = RunFolder(folder.into()).outcomes()?;
        return Ok(vec![Run::new(
            plan.agent.clone(),
            plan.settings.clone(),
            folder,
            Some(plan),
            outcomes,
        )]);
    }
    let mut by_agent: BTreeMap<_, Vec<Outcome>> = BTreeMap::new();
    for outcome in results::read(folder)? {
        by_agent
            .entry((outcome.attempt.agent.clone(), outcome.attempt.setting.clone()))
            .or_default()
            .push(outcome);
    }
    let part = |((agent, setting), outcomes): ((String, String), _)| {
        Run::new(
            agent.clone(),
            json!({ "agent": agent, "setting": setting }),
            folder,
            None,
            outcomes,
        )
    };
    Ok(by_agent.into_iter().map(part).collect())
}
