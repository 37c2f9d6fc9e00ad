//! Tasks, and finding the ones that the user asked for.

mod builtin;
mod codewalk_row;
mod go_row;
mod hub;
mod statement;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Result, bail};
use fixbay_sandboxes::RepoPath;
use fixbay_tools::reply::{did_you_mean, list};
use fixbay_tools::{Brief, Language};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

pub use self::codewalk_row::codewalk_bugs;
use crate::BadInput;
use crate::grading::AnswerKey;
use crate::rows::{Row, RowFile};
use crate::settings::{Setting, Settings, keep_secret};

pub struct Task {
    pub id: String,
    /// The file and line that it came from.
    pub origin: String,
    pub base: BaseSource,
    /// Applied to the base in order. The agent sees their result.
    pub test_patches: Vec<String>,
    pub image: Option<String>,
    /// For listings: upstream's `test_fail` or `compile_error`, or the level.
    pub label: String,
    pub subject: String,
    /// A Go task's commit message.
    pub message: String,
    /// The failing tests of a task in CodeWalk's style, each once. Other tasks have none.
    pub targets: Vec<String>,
    /// The files that hold those or that the test patches write.
    pub test_files: BTreeSet<RepoPath>,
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

impl BaseSource {
    /// `commit` comes with the name of its field.
    fn of(
        row: Row,
        files: Option<BTreeMap<RepoPath, String>>,
        repo: Option<String>,
        commit: (&str, Option<String>),
        url: Option<String>,
    ) -> Result<Self, BadInput> {
        let is_name = |repo: &str| {
            RepoPath::new(repo).is_ok_and(|path| path.name() == repo && !path.is_root())
        };
        match (files, repo) {
            (Some(files), _) => Ok(Self::Files(files)),
            (None, Some(repo)) if is_name(&repo) => {
                Ok(Self::Commit { repo, commit: commit_id(row, commit.0, commit.1)?, url })
            }
            (None, _) => Err(row.bad("`repo` must be one folder name, such as owner__name")),
        }
    }
}

fn commit_id(row: Row, field: &str, value: Option<String>) -> Result<String, BadInput> {
    let is_full = |id: &String| {
        matches!(id.len(), 40 | 64) && id.bytes().all(|digit| digit.is_ascii_hexdigit())
    };
    value
        .filter(is_full)
        .map(|id| id.to_lowercase())
        .ok_or_else(|| row.bad(format!("`{field}` must be a full commit id")))
}

/// The fields that name a row and tell its kind, which is all that is read of rows that were not chosen.
#[derive(Deserialize)]
struct Names {
    id: Option<String>,
    task_id: Option<String>,
    repo: Option<String>,
    sha: Option<String>,
    bugs: Option<IgnoredAny>,
    problem_statement: Option<IgnoredAny>,
    install_config: Option<IgnoredAny>,
}

/// Reads a row of one kind, given its id.
type Parse = fn(Row, String) -> Result<Task, BadInput>;

fn identify(row: Row) -> Result<(String, Parse), BadInput> {
    let other = |kind| {
        Err(row
            .bad(format!("this is a {kind} row; only go-swe-bench and CodeWalk rows can be run")))
    };
    match row.parse()? {
        Names { bugs: Some(_), task_id: Some(id), .. } if !id.is_empty() => Ok((id, codewalk_row::parse)),
        Names { bugs: Some(_), .. } => Err(row.bad("this CodeWalk row has no `task_id`")),
        Names { install_config: Some(_), .. } => other("SWE-rebench"),
        Names { problem_statement: Some(_), .. } => other("SWE-bench"),
        Names { repo: Some(repo), sha: Some(sha), .. } => Ok((format!("{repo}@{}", &commit_id(row, "sha", Some(sha))?[..8]), go_row::parse)),
        Names { id: Some(id), .. } if !id.is_empty() => Ok((id, go_row::parse)),
        _ => Err(row.bad("not a go-swe-bench row, which has `repo` and `sha`, nor a CodeWalk row, which has `bugs`")),
    }
}

impl Task {
    pub fn from_row(row: Row) -> Result<Self, BadInput> {
        identify(row).and_then(|(id, parse)| parse(row, id))
    }

    pub fn language(&self) -> Language {
        self.key.language()
    }

    /// As `owner__name`.
    pub fn repo(&self) -> Option<&str> {
        match &self.base {
            BaseSource::Commit { repo, .. } => Some(repo),
            BaseSource::Files(_) => None,
        }
    }

    /// All that the agent may know.
    pub fn brief(&self, setting: Setting) -> Brief {
        Brief {
            language: self.language(),
            statement: statement::of(self, setting),
            targets: self.targets.clone(),
            locked: self
                .test_files
                .iter()
                .filter(|path| self.language().is_test(path))
                .cloned()
                .collect(),
        }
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
    /// Only tasks with this many bugs. May be repeated
    #[arg(long = "level", value_name = "N")]
    levels: Vec<u32>,
    /// Only Go tasks whose hidden tests fail, or do not compile, at the base
    #[arg(long, value_name = "STATUS", value_parser = ["test_fail", "compile_error"])]
    status: Option<String>,
}

impl Selection {
    pub fn of(source: Option<String>, ids: Vec<String>) -> Self {
        Self { source, ids, ..Self::default() }
    }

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
        let ids = rows
            .iter()
            .map(|row| identify(*row).map(|(id, _)| id))
            .collect::<Result<Vec<_>, _>>()?;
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
        let mut tasks: Vec<Task> =
            wanted.map(|(_, row)| Task::from_row(row)).collect::<Result<_, _>>()?;
        tasks.retain(|task| {
            (self.levels.is_empty() || self.levels.contains(&task.key.bugs()))
                && self.status.as_ref().is_none_or(|status| *status == task.label)
        });
        if tasks.is_empty() {
            bail!(BadInput(format!("{}: no chosen task has that --level and --status", file.name)));
        }
        Ok((tasks, ids))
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

pub fn find<'a>(ids: &'a [String], part: &str) -> Result<&'a String, String> {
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
