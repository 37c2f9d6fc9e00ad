//! `replay`: a logged episode played again as a new one, and where that differs from its log.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use fixbay_tools::diff;
use fixbay_tools::reply::count;

use super::show::as_typed;
use crate::cli::{DEFAULT_CALL_SECONDS, DEFAULT_OUT, Replay};
use crate::episode::{self, Description, Episode, Recording};
use crate::prepare::Prepared;
use crate::results::{Attempt, AttemptFolder};
use crate::shell;
use crate::terminal::{note, print_reply, spinner};

pub fn run(options: Replay) -> Result<bool> {
    let Description { attempt, rules, mut settings, .. } = Description::read(&options.episode)?;
    let (original, recording) =
        (AttemptFolder::at(&options.episode)?, Recording::read(&options.episode, options.to)?);
    // Clones that were on another machine are needed only if the cache lacks the base.
    settings.repos = options.repos.or(settings.repos.filter(|folder| folder.is_dir()));
    settings.cache = options.cache.or(settings.cache.filter(|folder| folder.is_dir()));
    settings.env = options.env.or(settings.env);
    settings.sandbox = options.sandbox.unwrap_or(settings.sandbox);
    settings.resolve()?;
    let prepared = Arc::new(Prepared::new(episode::read_task(original.path())?, &settings)?);
    prepared.check().and_then(|()| super::probe(&prepared))?;

    let out = options.out.as_deref().or(original.out()).unwrap_or(Path::new(DEFAULT_OUT));
    let attempt = Attempt {
        replay_of: Some(original.name()),
        ..Attempt::by("replay", attempt.sealed && !options.shell)
    };
    let episode = Episode::start(prepared, out, &rules, attempt)?;
    let (bar, _attending) = (spinner("replaying"), episode.folder.attend()?);
    episode.prepared.show_steps_on(&bar);
    // Standard output is the agent's, if there is one.
    let say = |text: &str| {
        bar.suspend(|| {
            if options.serve {
                note(text);
                Ok(())
            } else {
                print_reply(text, false)
            }
        })
    };
    let mut differing = 0;
    recording.play(&episode, |call, difference| {
        bar.set_message(format!("call {} of {}", call.number, recording.calls()));
        let Some(difference) = difference else { return Ok(()) };
        differing += 1;
        let files = if difference.in_files {
            "It now changes the files in another way. The log's way is kept.\n"
        } else {
            ""
        };
        let hunks = diff::hunks(
            format!("{}\n", call.reply).as_bytes(),
            format!("{}\n", difference.reply).as_bytes(),
        );
        Ok(say(format!(
            "[{}] {}\n{files}{hunks}",
            call.number,
            as_typed(&call.tool, &call.arguments)
        )
        .trim_end())?)
    })?;
    say(&format!(
        "Replayed {}; {differing} differed from the log.",
        count(recording.calls(), "call")
    ))?;
    let outcome = episode.settle()?;
    if let Some(outcome) = &outcome {
        let before =
            original.read_outcome()?.map(|it| format!("; the original's is {}", it.status.name()));
        say(&format!("The verdict is {}{}.", outcome.status.name(), before.unwrap_or_default()))?;
    }
    say(&episode.folder.path().to_string_lossy())?;
    bar.finish_and_clear();
    match options {
        Replay { shell: true, .. } => shell::run(episode),
        Replay { serve: true, .. } => super::serve::serve_stdio(episode, DEFAULT_CALL_SECONDS),
        _ => Ok(outcome.is_none_or(|outcome| outcome.reward.is_some())),
    }
}
