//! The two files that say what an episode is: `episode.json` and `task.json`.

use std::fmt::Display;
use std::fs;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::results::{self, Attempt};
use crate::rows::RowFile;
use crate::settings::{Rules, Settings};
use crate::task::Task;
use crate::{BadInput, durable};

const DESCRIPTION: &str = "episode.json";
const TASK: &str = "task.json";

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub(super) format: u32,
    #[serde(flatten)]
    pub attempt: Attempt,
    pub rules: Rules,
    pub settings: Settings,
}

fn no_episode(folder: &Path, file: &str, cause: impl Display) -> BadInput {
    BadInput(format!("{} is not an episode's folder: {file}: {cause}", folder.display()))
}

impl Description {
    pub fn read(folder: &Path) -> Result<Self> {
        let text = fs::read(folder.join(DESCRIPTION))
            .map_err(|error| no_episode(folder, DESCRIPTION, error))?;
        let description: Self = serde_json::from_slice(&text)
            .map_err(|error| no_episode(folder, DESCRIPTION, error))?;
        results::check_format(description.format, folder)?;
        Ok(description)
    }

    /// This does not wait for the disk. The episode's first edit does.
    pub(super) fn create(&self, folder: &Path, task: &Task) -> Result<()> {
        fs::write(folder.join(TASK), task.row.get())?;
        Ok(fs::write(folder.join(DESCRIPTION), serde_json::to_vec_pretty(self)?)?)
    }

    pub(super) fn rewrite(&self, folder: &Path) -> Result<()> {
        Ok(durable::write(&folder.join(DESCRIPTION), serde_json::to_vec_pretty(self)?)?)
    }
}

pub fn read_task(folder: &Path) -> Result<Task> {
    let file = RowFile::read(&folder.join(TASK), &folder.join(TASK).to_string_lossy())?;
    Ok(Task::from_row(file.rows()?.pop().ok_or_else(|| no_episode(folder, TASK, "it is empty"))?)?)
}
