//! go-swe-bench's registered protocols, in which a model has no tools.
//!
//! A protocol asks an author for text and makes the calls for it, in an ordinary episode. So the
//! log, the grader, `replay` and reports serve as they do for agents.

mod attempts;
mod blocks;
mod decl_loop;
mod extractor;
mod file_level;
mod prompts;
pub mod router;
mod saved;
mod session;
mod test_writer;

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::{Value, json};

pub use self::attempts::Attempts;
pub use self::extractor::Extractor;
pub use self::saved::Saved;
pub use self::session::Author;
use self::session::Session;
use crate::episode::Episode;
use crate::grading::{self, Status};
use crate::prepare::NotNow;
use crate::results::Ending;
use crate::settings::Setting;
use crate::task::Task;
use crate::{BadInput, cache};

const REPAIRS: u8 = 2;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Registered protocols")]
pub struct ProtocolOptions {
    /// file-level: how files are read out of an answer [default: tolerant]
    #[arg(long, value_name = "RULE")]
    extractor: Option<Extractor>,
    /// decl-loop: how many rounds of repair may follow the first answer [default: 2]
    #[arg(long, value_name = "K")]
    rounds: Option<u8>,
    /// decl-loop: a self-test run, whose kept tests join the feedback
    #[arg(long, value_name = "RUN")]
    gate: Option<PathBuf>,
    /// self-test: show the writer a test from the same folder
    #[arg(long)]
    neighbour: bool,
    /// self-test: ask once more if the answer has no test
    #[arg(long)]
    form_retry: bool,
    /// self-test: ask once more if the test does not compile
    #[arg(long)]
    compile_retry: bool,
}

pub struct Protocol {
    setting: Setting,
    options: ProtocolOptions,
    gate: Option<Attempts>,
}

/// Refuses a task that has no commit message and files to show.
pub fn check(task: &Task, setting: Setting) -> Result<(), BadInput> {
    match task.targets.is_empty() {
        true => Ok(()),
        false => Err(BadInput(format!(
            "{}: {} is for go-swe-bench's rows, and {} is not one",
            task.origin,
            setting.name(),
            task.id
        ))),
    }
}

impl Protocol {
    /// `None` for a setting with tools.
    pub fn new(setting: Setting, options: &ProtocolOptions) -> Result<Option<Self>> {
        let given = [
            ("extractor", options.extractor.is_some(), Setting::FileLevel),
            ("rounds", options.rounds.is_some(), Setting::DeclLoop),
            ("gate", options.gate.is_some(), Setting::DeclLoop),
            ("neighbour", options.neighbour, Setting::SelfTest),
            ("form-retry", options.form_retry, Setting::SelfTest),
            ("compile-retry", options.compile_retry, Setting::SelfTest),
        ];
        if let Some((name, _, own)) =
            given.into_iter().find(|(_, is_given, own)| *is_given && *own != setting)
        {
            bail!(BadInput(format!("--{name} needs --setting {}", own.name())));
        }
        let gate = options.gate.as_deref().map(Attempts::kept_tests).transpose()?;
        Ok(setting.is_protocol().then(|| Self { setting, options: options.clone(), gate }))
    }

    /// All that could change a result. Each key is an option's name.
    pub fn identity(&self) -> Value {
        let options = &self.options;
        match self.setting {
            Setting::FileLevel => json!({ "extractor": options.extractor.unwrap_or_default() }),
            Setting::DeclLoop => {
                json!({ "rounds": options.rounds.unwrap_or(REPAIRS), "gate": self.gate.as_ref().map(cache::key) })
            }
            _ => {
                json!({ "neighbour": options.neighbour, "form-retry": options.form_retry, "compile-retry": options.compile_retry })
            }
        }
    }

    /// Plays the episode to its end, from wherever an earlier process left it.
    pub fn play(&self, episode: &Episode, author: Author) -> Result<()> {
        let session = session(episode, author)?;
        match self.setting {
            Setting::FileLevel => {
                file_level::play(&session, self.options.extractor.unwrap_or_default())?
            }
            Setting::DeclLoop => {
                let kept = self
                    .gate
                    .as_ref()
                    .map(|gate| gate.tree(&episode.prepared))
                    .transpose()?
                    .flatten();
                decl_loop::play(
                    &session,
                    self.options.rounds.unwrap_or(REPAIRS).into(),
                    kept.as_ref(),
                )?
            }
            _ => test_writer::play(&session, &self.options)?,
        }
        episode.end(Ending::Submitted)
    }
}

fn session<'a>(episode: &'a Episode, author: Author<'a>) -> Result<Session<'a>> {
    let prepared = &episode.prepared;
    let (files, others): (Vec<_>, Vec<_>) =
        prepared.task.key.fixed_files().partition(|path| path.name().ends_with(".go"));
    if !others.is_empty()
        && grading::grade(
            prepared,
            &grading::fixed(prepared)?.filtered(|path| files.contains(path)).0,
        )
        .status
            == Status::Unsolved
    {
        bail!(NotNow(format!(
            "the fix needs {}, and this protocol carries only Go files",
            others[0]
        )));
    }
    episode.clock.start();
    Ok(Session { episode, author, files })
}

/// Plays a saved row's answers.
pub fn replay_saved(episode: &Episode, saved: &Saved, extractor: Extractor) -> Result<()> {
    if let Some(failure) = saved.failed_request() {
        bail!("the saved request failed with {failure}");
    }
    let session = session(episode, Author::Saved(&saved.answers))?;
    match saved.setting {
        Setting::FileLevel => file_level::play(&session, extractor)?,
        Setting::DeclLoop => decl_loop::play(&session, saved.repairs, None)?,
        _ => test_writer::play(&session, &ProtocolOptions::default())?,
    }
    // The verdict is on the files that upstream judged.
    saved
        .final_files
        .iter()
        .try_for_each(|(path, text)| file_level::write(&session, path, text))?;
    episode.end(Ending::Prediction)
}
