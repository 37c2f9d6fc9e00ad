//! `shell`: choosing the episode for a person to work on.

use std::io::IsTerminal;

use anyhow::Result;
use dialoguer::FuzzySelect;

use crate::cli::{Resumable, Single};
use crate::shell;
use crate::terminal::{note, visible};

const TASKS_SHOWN: usize = 15;

pub fn run(mut options: Resumable) -> Result<bool> {
    let has_person = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    if has_person && options.episode.is_none() && !pick_task(&mut options.new)? {
        return Ok(true);
    }
    let episode = super::start_or_resume(options, super::choose_task, "shell", false)?;
    note(format!("episode {}", episode.folder.path().display()));
    shell::run(episode)
}

/// Narrows the selection to one task, and says whether the person chose any.
fn pick_task(options: &mut Single) -> Result<bool> {
    options.settings.resolve()?;
    let tasks = options.selection.load(&options.settings)?;
    if tasks.len() == 1 {
        return Ok(true);
    }
    // A line that wraps would spoil the list.
    let width = usize::from(console::Term::stderr().size().1).saturating_sub(3);
    let lines = super::tasks::lines(&tasks)
        .into_iter()
        .map(|line| console::truncate_str(&visible(&line), width, "…").into_owned());
    let picker = FuzzySelect::new()
        .with_prompt("Task (type to narrow, Esc to leave)")
        .max_length(TASKS_SHOWN);
    // Dying of Ctrl-C here would leave the cursor hidden.
    signal_hook::flag::register(signal_hook::consts::SIGINT, std::sync::Arc::default())?;
    let chosen = picker.items(lines).default(0).report(false).interact_opt().ok().flatten();
    console::Term::stderr().show_cursor()?;
    options.selection.ids = chosen.iter().map(|place| tasks[*place].id.clone()).collect();
    Ok(chosen.is_some())
}
