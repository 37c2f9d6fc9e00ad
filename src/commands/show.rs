//! `show`: an episode's log for a person, and its new calls as they come.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use fixbay_tools::Arguments;
use serde_json::Value;

use crate::cli::Show;
use crate::episode::{self, Description, Record};
use crate::results::AttemptFolder;
use crate::terminal::{note, print, print_heading, print_reply, reader_has_left};

const CHECK_PERIOD: Duration = Duration::from_millis(100);

pub fn run(options: Show) -> Result<bool> {
    let (description, task) =
        (Description::read(&options.episode)?, episode::read_task(&options.episode)?);
    let (folder, attempt) = (AttemptFolder::at(&options.episode)?, &description.attempt);
    print_heading(&format!(
        "{}, {} setting, played by {}",
        attempt.task, attempt.setting, attempt.agent
    ))?;
    if !description.rules.setting.is_protocol() {
        print(task.brief(description.rules.setting).statement)?;
    }
    // Between two `call`s no process has the episode, but a person at a terminal can stop waiting.
    let is_patient = options.follow || std::io::stdout().is_terminal();
    let (mut read, mut is_announced) = (0, false);
    loop {
        // Asked first, so that nothing logged before the end is missed.
        let (is_attended, outcome) = (folder.is_attended(), folder.read_outcome()?);
        episode::read_log_from(folder.path(), &mut read)?.iter().try_for_each(print_record)?;
        if let Some(outcome) = outcome {
            let assisted = if outcome.attempt.assisted { " (assisted; in no score)" } else { "" };
            print_heading(&format!("\nVerdict: {}{assisted}", outcome.status.name()))?;
            outcome.reason.iter().try_for_each(print)?;
            return Ok(true);
        } else if !is_attended && !is_patient || reader_has_left() {
            print_heading("\nThe episode is open.")?;
            return Ok(true);
        } else if !std::mem::replace(&mut is_announced, true) {
            note("\nThe episode is open. Following it; Ctrl-C leaves.");
        }
        std::thread::sleep(CHECK_PERIOD);
    }
}

fn print_record(record: &Record) -> std::io::Result<()> {
    match record {
        Record::Call(call) => {
            print_heading(&format!(
                "\n[{}] {}",
                call.number,
                as_typed(&call.tool, &call.arguments)
            ))?;
            for (name, text) in
                call.arguments.iter().filter_map(|(name, value)| Some((name, long_text(value)?)))
            {
                print(format!(
                    "{name}:{}",
                    text.lines().map(|line| format!("\n  | {line}")).collect::<String>()
                ))?;
            }
            print_reply(&call.reply, call.is_error)
        }
        Record::Turn(turn) => {
            let parts = [
                ("Asked", turn.prompt.as_ref()),
                ("Reasoning", turn.reasoning.as_ref()),
                ("Model", Some(&turn.text)),
                ("Told", turn.advice.as_ref()),
            ];
            let mut said = parts
                .into_iter()
                .filter_map(|(who, text)| Some((who, text.filter(|it| !it.trim().is_empty())?)));
            said.try_for_each(|(who, text)| {
                print_heading(&format!("\n{who}:")).and_then(|()| print(text.trim()))
            })
        }
        Record::Fault { tool } => print_heading(&format!("\nfixbay failed to run {tool}.")),
        Record::Operator { command } => print_heading(&format!("\nAn operator used :{command}.")),
        Record::End { .. } | Record::Round { .. } => Ok(()),
    }
}

fn long_text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| text.contains('\n'))
}

/// A call as one would type it in `shell`, with only the size of a text of several lines.
pub fn as_typed(tool: &str, arguments: &Arguments) -> String {
    let word = |(name, value): (&String, &Value)| match (long_text(value), value.as_str()) {
        (Some(text), _) => format!(" {name}=({} lines)", text.lines().count()),
        (_, Some(text)) => format!(" {name}={}", shlex::try_quote(text).unwrap_or(text.into())),
        _ => format!(" {name}={value}"),
    };
    format!("{tool}{}", arguments.iter().map(word).collect::<String>())
}
