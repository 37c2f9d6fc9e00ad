//! A run's folder: what was planned in it, under which settings, and what is still to do.
//!
//! Each planned episode has a folder whose name follows from its task and sample. So the same
//! command, or another shard of it, finds what an earlier one left.

mod shard;

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::shard::Shard;
use crate::results::{self, EPISODES, FORMAT, Outcome};
use crate::settings::keep_secret;
use crate::task::Task;
use crate::{BadInput, cache, durable};

const PLAN: &str = "run.json";
const PREDICTIONS: &str = "predictions.jsonl";
/// Where an episode goes that cannot be taken up again.
const INTERRUPTED: &str = "interrupted";

#[derive(Serialize, Deserialize)]
pub struct Plan {
    format: u32,
    /// The agent, as results name it.
    pub agent: String,
    /// The options that could change a result, by name.
    pub settings: Value,
    pub file: TaskFile,
    pub tasks: BTreeMap<String, PlannedTask>,
}

/// The file that the tasks were last chosen from.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskFile {
    /// A digest of its ids.
    pub ids: String,
    pub tasks: usize,
}

impl TaskFile {
    pub fn with(mut ids: Vec<String>) -> Self {
        ids.sort();
        Self { ids: cache::key(&ids), tasks: ids.len() }
    }
}

#[derive(Serialize, Deserialize)]
pub struct PlannedTask {
    /// A digest of the row.
    row: String,
    pub samples: usize,
}

impl Plan {
    /// `None` for a folder that no run has made.
    pub fn read(out: &Path) -> Result<Option<Self>> {
        let path = out.join(PLAN);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let plan: Self = serde_json::from_slice(&bytes)
            .map_err(|error| BadInput(format!("{}: {error}", path.display())))?;
        results::check_format(plan.format, &path)?;
        Ok(Some(plan))
    }
}

pub fn episode_name(task: &str, sample: usize) -> String {
    format!("{}-{sample}", &cache::key(task)[..16])
}

/// Whether it is a run's own, and not that of some other command that wrote in the run's folder.
pub fn is_planned(outcome: &Outcome) -> bool {
    let name = episode_name(&outcome.attempt.task, outcome.attempt.sample.unwrap_or(0));
    outcome.episode == format!("{EPISODES}/{name}")
}

pub struct RunFolder(pub PathBuf);

impl RunFolder {
    /// Adds these tasks to the folder's plan, unless it was made under other settings.
    pub fn open(
        out: PathBuf,
        agent: String,
        settings: Value,
        file: TaskFile,
        tasks: &[Task],
        samples: usize,
    ) -> Result<Self> {
        keep_secret(&out)?;
        fs::create_dir_all(out.join(EPISODES))
            .with_context(|| format!("cannot write in {}", out.display()))?;
        let turn = File::open(&out)?;
        turn.lock()?;
        let refuse =
            |cause: String| BadInput(format!("{}: {cause}; choose another --out", out.display()));
        let mut plan = match Plan::read(&out)? {
            Some(plan) => Plan { file, ..plan },
            None if results::read(&out)?.is_empty() => Plan {
                format: FORMAT,
                agent,
                settings: settings.clone(),
                file,
                tasks: BTreeMap::new(),
            },
            None => bail!(refuse("it holds results that are not from a run".into())),
        };
        let names = [&settings, &plan.settings]
            .into_iter()
            .flat_map(|all| all.as_object().into_iter().flat_map(|all| all.keys()));
        if let Some(name) = names.into_iter().find(|name| settings[name] != plan.settings[name]) {
            let shown =
                |value: &Value| if value.is_null() { "none".into() } else { value.to_string() };
            bail!(refuse(format!(
                "its run had --{name} {}, and this one has {}",
                shown(&plan.settings[name]),
                shown(&settings[name])
            )));
        }
        for task in tasks {
            // How the file was laid out makes no other task of it.
            let mut row: Value = serde_json::from_str(task.row.get())
                .map_err(|error| BadInput(format!("{}: {error}", task.origin)))?;
            row.sort_all_objects();
            let planned = plan
                .tasks
                .entry(task.id.clone())
                .or_insert(PlannedTask { row: cache::key(&row), samples });
            if planned.row != cache::key(&row) {
                bail!(refuse(format!("its run had another row for {}", task.id)));
            }
            planned.samples = planned.samples.max(samples);
        }
        durable::write(&out.join(PLAN), serde_json::to_vec_pretty(&plan)?)?;
        Ok(Self(out))
    }

    /// The outcomes of the run's own episodes, in the order of their tasks and samples.
    pub fn outcomes(&self) -> Result<Vec<Outcome>> {
        let mut outcomes = results::read(&self.0)?;
        outcomes.retain(is_planned);
        outcomes.sort_by(|a, b| {
            (&a.attempt.task, a.attempt.sample).cmp(&(&b.attempt.task, b.attempt.sample))
        });
        Ok(outcomes)
    }

    /// The tasks and samples that have a reward, and so are never played again.
    pub fn finished(&self) -> Result<HashSet<(String, usize)>> {
        let judged = self.outcomes()?.into_iter().filter(|outcome| outcome.reward.is_some());
        Ok(judged.map(|it| (it.attempt.task, it.attempt.sample.unwrap_or(0))).collect())
    }

    /// Keeps other processes from playing this episode for as long as the returned file is open.
    pub fn claim(&self, name: &str) -> io::Result<File> {
        fs::create_dir_all(self.0.join("locks"))?;
        let lock = File::create(self.0.join("locks").join(name))?;
        lock.lock()?;
        Ok(lock)
    }

    /// Moves an episode out of the way of a fresh start.
    pub fn set_aside(&self, name: &str) -> io::Result<()> {
        fs::create_dir_all(self.0.join(INTERRUPTED))?;
        let kept = format!("{name}-{}", jiff::Timestamp::now().as_microsecond());
        fs::rename(self.0.join(EPISODES).join(name), self.0.join(INTERRUPTED).join(kept))
    }

    /// How many tries were given up for a fresh start.
    pub fn restarts(&self) -> usize {
        fs::read_dir(self.0.join(INTERRUPTED)).map_or(0, Iterator::count)
    }

    /// Writes each judged episode's patch in SWE-bench's format.
    pub fn export_predictions(&self, outcomes: &[Outcome]) -> Result<()> {
        let mut lines = Vec::new();
        for outcome in outcomes.iter().filter(|outcome| outcome.reward.is_some()) {
            let patch = fs::read(self.0.join(&outcome.patch))?;
            let (task, agent) = (&outcome.attempt.task, &outcome.attempt.agent);
            writeln!(
                lines,
                "{}",
                json!({ "instance_id": task, "model_name_or_path": agent, "model_patch": String::from_utf8_lossy(&patch) })
            )?;
        }
        Ok(durable::write(&self.0.join(PREDICTIONS), lines)?)
    }
}
