//! `tasks`: one line for each task of a file.

use anyhow::Result;
use serde_json::json;

use crate::cli::Batch;
use crate::task::Task;
use crate::terminal::print;

pub fn run(mut options: Batch) -> Result<bool> {
    options.machine.settings.resolve()?;
    let tasks = options.selection.load(&options.machine.settings)?;
    for (task, line) in tasks.iter().zip(lines(&tasks)) {
        print(match options.machine.json {
            true => json!({ "task": task.id, "repo": task.repo(), "language": task.language().name(), "bugs": task.key.bugs(), "label": task.label, "subject": task.subject }).to_string(),
            false => line,
        })?;
    }
    Ok(true)
}

pub fn lines(tasks: &[Task]) -> Vec<String> {
    let width = tasks.iter().map(|task| task.id.len()).max().unwrap_or(0);
    let line = |task: &Task| {
        format!(
            "{:width$}  {:13}  {}",
            task.id,
            task.label,
            task.subject.lines().next().unwrap_or_default()
        )
    };
    tasks.iter().map(line).collect()
}
