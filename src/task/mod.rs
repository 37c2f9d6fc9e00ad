//! Tasks, and finding the ones that the user asked for.

mod builtin;
mod go_row;
mod hub;
mod statement;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Result, bail};
use fixbay_sandboxes::RepoPath;
use fixbay_tools::reply::{did_you_mean, list};
use serde_json::value::RawValue;

use crate::BadInput;
use crate::grading::AnswerKey;
use crate::rows::{Row, RowFile};
use crate::settings::{Settings, keep_secret};

pub struct Task {
    pub id: String,
    /// The file and line that it came from.
    pub origin: String,
    pub base: BaseSource,
    pub subject: String,
    /// All that the agent is told.
    pub statement: String,
    /// Upstream's label: `test_fail` or `compile_error`.
    pub parent_status: String,
    pub key: AnswerKey,
    /// The row as it was read, to store with an episode.
    pub row: Box<RawValue>,
}

#[derive(serde::Serialize)]
pub enum BaseSource {
    Commit {
        /// `owner__name`.
        repo: String,
        commit: String,
        /// Where a commit is fetched from does not change what it holds.
        #[serde(skip)]
        url: Option<String>,
    },
    Files(BTreeMap<RepoPath, String>),
}

impl Task {
    pub fn from_row(row: Row) -> Result<Self, BadInput> {
        go_row::parse(row)
    }
}

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// A file of rows (JSON Lines or an array) or hf:OWNER/NAME[/FILE]; default: the built-in tasks
    #[arg(value_name = "TASKS")]
    pub source: Option<String>,
    /// Only this task; a unique part of its id is enough. May be repeated
    #[arg(long = "task", value_name = "ID")]
    pub ids: Vec<String>,
}

impl Selection {
    /// The chosen tasks, in the file's order.
    pub fn load(&self, settings: &Settings) -> Result<Vec<Task>> {
        Ok(self.load_with_ids(settings)?.0)
    }

    /// The chosen tasks, and the id of every task in the file.
    pub fn load_with_ids(&self, settings: &Settings) -> Result<(Vec<Task>, Vec<String>)> {
        let file = match self.source.as_deref() {
            None => builtin::file(),
            Some(source) if source.starts_with(hub::SCHEME) => {
                hub::file(source, &settings.open_cache()?)?
            }
            Some(path) => {
                keep_secret(Path::new(path))?;
                RowFile::read(Path::new(path), path)?
            }
        };
        let rows = file.rows()?;
        if rows.is_empty() {
            bail!(BadInput(format!("{}: there are no tasks in it", file.name)));
        }
        let ids = rows.iter().map(|row| go_row::id(*row)).collect::<Result<Vec<_>, _>>()?;
        let mut first_rows = HashMap::new();
        for (id, row) in ids.iter().zip(&rows) {
            if let Some(first) = first_rows.insert(id, row) {
                bail!(row.bad(format!("the task {id} is already at {}", first.origin())));
            }
        }
        let chosen = self.ids.iter().map(|part| {
            find(&ids, part).map_err(|cause| BadInput(format!("{}: {cause}", file.name)))
        });
        let chosen = chosen.collect::<Result<Vec<_>, _>>()?;
        let wanted =
            ids.iter().zip(rows).filter(|(id, _)| chosen.is_empty() || chosen.contains(id));
        Ok((wanted.map(|(_, row)| Task::from_row(row)).collect::<Result<_, _>>()?, ids))
    }

    /// The one task of an episode. Among the built-in tasks, the first serves by default.
    pub fn load_one(&self, settings: &Settings) -> Result<Task> {
        let mut tasks = self.load(settings)?;
        if tasks.len() > 1 && (self.source.is_some() || !self.ids.is_empty()) {
            let ids = list(tasks.iter().map(|task| &task.id), 5);
            bail!(BadInput(format!("an episode has one task; choose it with --task from {ids}")));
        }
        Ok(tasks.swap_remove(0))
    }
}

fn find<'a>(ids: &'a [String], part: &str) -> Result<&'a String, String> {
    let holding: Vec<_> = ids.iter().filter(|id| id.contains(part)).collect();
    match (ids.iter().find(|id| *id == part), &holding[..]) {
        (Some(id), _) | (None, &[id]) => Ok(id),
        (None, []) => Err(format!(
            "no task has `{part}` in its id{}",
            did_you_mean(part, ids.iter().map(String::as_str))
        )),
        (None, several) => Err(format!("`{part}` is in several ids: {}", list(several, 8))),
    }
}
