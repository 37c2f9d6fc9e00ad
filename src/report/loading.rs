//! Reading output folders, and joining those that are parts of one run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::BadInput;
use crate::results::{self, Attempt, Outcome};
use crate::runs::{self, Plan};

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
    /// How many tasks `grade` was given, if that is where the outcomes come from.
    pub chosen: Option<usize>,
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
        let chosen =
            outcomes.iter().filter_map(|it| Some(it.attempt.predictions.as_ref()?.tasks)).max();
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
            chosen,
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
        self.chosen = self.chosen.max(other.chosen);
        self.assisted += other.assisted;
        self.folders.extend(other.folders);
        self.files.extend(other.files);
    }

    /// A task without a prediction counts too.
    pub fn tasks(&self) -> usize {
        self.planned.len().max(self.chosen.unwrap_or(0))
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
    tell_apart(&mut runs, |run, _| format!("in {}", run.folders[0].display()));
    tell_apart(&mut runs, |_, number| format!("#{number}"));
    Ok(runs)
}

/// Adds to each name that is not alone. `suffix` also gets its number among its namesakes.
fn tell_apart(runs: &mut [Run], suffix: impl Fn(&Run, usize) -> String) {
    let names: Vec<String> = runs.iter().map(|run| run.name.clone()).collect();
    for (place, run) in runs.iter_mut().enumerate() {
        let namesakes = |names: &[String]| names.iter().filter(|name| **name == run.name).count();
        if namesakes(&names) > 1 {
            run.name = format!("{} {}", run.name, suffix(run, namesakes(&names[..=place])));
        }
    }
}

/// The folder's run, then each file of predictions and each other agent, in the order of their first results.
fn parts_in(folder: &Path) -> Result<Vec<Run>> {
    let (plan, mut outcomes) = (Plan::read(folder)?, results::read(folder)?);
    let mut parts = Vec::new();
    if let Some(plan) = plan {
        let own = outcomes.extract_if(.., |it| runs::is_planned(it)).collect();
        parts.push(Run::new(plan.agent.clone(), plan.settings.clone(), folder, Some(plan), own));
        outcomes.retain(|it| it.attempt.predictions.is_some());
    }
    let source = |Outcome { attempt, .. }: &Outcome| {
        (
            attempt.agent.clone(),
            attempt.setting.clone(),
            attempt.predictions.as_ref().map(|it| it.id.clone()),
        )
    };
    while let Some(first) = outcomes.first().cloned() {
        let (wanted, Attempt { agent, setting, predictions, .. }) = (source(&first), first.attempt);
        let mut own: Vec<_> = outcomes.extract_if(.., |it| source(it) == wanted).collect();
        let (mut name, mut settings) =
            (agent.clone(), json!({ "agent": agent, "setting": setting }));
        if let Some(file) = predictions {
            own = without_repeats(own);
            name = format!("{agent} from {}", file.name);
            if let Some(extractor) = file.extractor {
                name += &format!(", {extractor}");
                settings["extractor"] = extractor.into();
            }
        }
        parts.push(Run::new(name, settings, folder, None, own));
    }
    Ok(parts)
}

/// A prediction that was graded again counts once, with its latest reward.
fn without_repeats(mut outcomes: Vec<Outcome>) -> Vec<Outcome> {
    outcomes.sort_by_key(|it| it.reward.is_some());
    let mut latest = BTreeMap::new();
    latest
        .extend(outcomes.into_iter().map(|it| ((it.attempt.task.clone(), it.attempt.sample), it)));
    latest.into_values().collect()
}
