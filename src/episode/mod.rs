//! One attempt at one task, and the dispatcher that every interface calls.
//!
//! An episode is a folder and nothing else, so any process can take it up, and several can share it.

mod log;
mod state;

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use anyhow::{Result, bail};
use fixbay_sandboxes::{Cancel, SandboxError, host};
use fixbay_tools::reply::{MAX_BYTES, clip, count};
use fixbay_tools::{Arguments, Brief, Context, Effect, Output, Tool, ToolError, Toolset, Workshop};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::log::{Call, Record, Writes};
use self::state::{Locked, State};
use crate::cache::{self, Shelf};
use crate::grading::{self, Status, Verdict};
use crate::prepare::{Environment, Prepared};
use crate::results::{Attempt, AttemptFolder, Ending, FORMAT, Outcome};
use crate::rows::RowFile;
use crate::settings::{Rules, Setting, Settings};
use crate::task::Task;
use crate::{BadInput, patch};

const DESCRIPTION: &str = "episode.json";
const TASK: &str = "task.json";

/// From here on each reply says how many calls are left.
const FEW_CALLS: u32 = 5;

/// An episode's build cache is emptied when it grows past this.
const MAX_BUILD_CACHE_BYTES: u64 = 2 << 30;

#[derive(Serialize, Deserialize)]
struct Description {
    format: u32,
    #[serde(flatten)]
    attempt: Attempt,
    rules: Rules,
    settings: Settings,
}

pub struct Reply {
    pub text: String,
    pub is_error: bool,
    /// For programs; never shown to a model.
    pub data: Option<Value>,
}

impl Reply {
    pub fn error(text: impl Into<String>) -> Self {
        Self { text: text.into(), is_error: true, data: None }
    }
}

pub struct Episode {
    pub prepared: Arc<Prepared>,
    pub folder: AttemptFolder,
    pub brief: Brief,
    description: Description,
    /// Empty until the base is ready.
    state: OnceLock<Mutex<State>>,
}

impl Episode {
    /// Makes the episode's folder. Nothing slow is done until a call needs it.
    pub fn start(
        prepared: Arc<Prepared>,
        out: &Path,
        rules: &Rules,
        agent: &str,
        sealed: bool,
    ) -> Result<Self> {
        let task = &prepared.task;
        let attempt = Attempt {
            task: task.id.clone(),
            sample: None,
            setting: rules.setting.name().into(),
            agent: agent.into(),
            sealed,
        };
        let description = Description {
            format: FORMAT,
            attempt,
            rules: rules.settled(),
            settings: prepared.settings.clone(),
        };
        let folder = AttemptFolder::create(out)?;
        fs::write(folder.path().join(TASK), task.row.get())?;
        fs::write(folder.path().join(DESCRIPTION), serde_json::to_vec_pretty(&description)?)?;
        Ok(Self::new(prepared, folder, description))
    }

    fn new(prepared: Arc<Prepared>, folder: AttemptFolder, description: Description) -> Self {
        let brief = prepared.task.brief(description.rules.setting);
        Self { prepared, folder, brief, description, state: OnceLock::new() }
    }

    pub fn tools(&self) -> Toolset {
        match self.description.rules.setting {
            Setting::Agentic => Toolset::agentic(self.brief.language),
            Setting::Bash => Toolset::BASH,
        }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let bad = |cause: String| {
            BadInput(format!("{} is not an episode's folder: {cause}", path.display()))
        };
        let text = fs::read(path.join(DESCRIPTION))
            .map_err(|error| bad(format!("{DESCRIPTION}: {error}")))?;
        let description: Description = serde_json::from_slice(&text)
            .map_err(|error| bad(format!("{DESCRIPTION}: {error}")))?;
        if description.format > FORMAT {
            bail!(BadInput(format!(
                "{} has format {}, which needs a later fixbay",
                path.display(),
                description.format
            )));
        }
        let file = RowFile::read(&path.join(TASK), &path.join(TASK).to_string_lossy())?;
        let task =
            Task::from_row(file.rows()?.pop().ok_or_else(|| bad(format!("{TASK} is empty")))?)?;
        let prepared = Arc::new(Prepared::new(task, &description.settings)?);
        Ok(Self::new(prepared, AttemptFolder::at(path)?, description))
    }

    /// Records that whoever drives the episode has other ways into the host.
    pub fn unseal(&mut self) -> Result<()> {
        if std::mem::take(&mut self.description.attempt.sealed) {
            crate::durable::write(
                &self.folder.path().join(DESCRIPTION),
                serde_json::to_vec_pretty(&self.description)?,
            )?;
        }
        Ok(())
    }

    /// Makes one call. An error means that fixbay failed, and that the call had no effect.
    pub fn call(&self, name: &str, arguments: Arguments, cancel: &Cancel) -> Result<Reply> {
        // Waiting for preparation holds up no other call, and is not charged to the agent.
        let arrived = Instant::now();
        let tool = self.tools().named(name);
        let environment = tool
            .as_ref()
            .is_ok_and(|tool| tool.needs_toolchain)
            .then(|| self.prepared.environment())
            .transpose()?;
        let mut locked = self.lock()?;
        locked.state.skip_time(arrived);
        if cancel.is_cancelled() {
            bail!(SandboxError::Cancelled);
        }
        self.end_if_spent(&mut locked)?;

        let result = match tool {
            _ if locked.state.ending.is_some() => {
                return self.reply_with_verdict(&mut locked, name, arguments, name == "submit");
            }
            Ok(tool) => {
                self.run_tool(tool, &arguments, &locked.state, environment.as_ref(), cancel)?
            }
            Err(unknown) => Err(unknown),
        };
        let (output, is_error) = match result {
            Ok(output) => (output, false),
            Err(ToolError::Refused(advice)) => (advice.into(), true),
            Err(ToolError::Sandbox(failure)) => bail!(failure),
        };
        let writes = match &output.effect {
            Effect::None => Writes::default(),
            Effect::Change(path, file) => Writes::of_file(&locked.state.tree, path, file.as_ref()),
            Effect::Shell(tree, leftovers) => {
                Writes::between((&locked.state.tree, &locked.state.leftovers), (tree, leftovers))
            }
            Effect::Submit => {
                locked.commit(&Record::End { how: Ending::Submitted })?;
                return self.reply_with_verdict(&mut locked, name, arguments, true);
            }
        };
        let mut text = clip(&output.text, MAX_BYTES - 200, "ask for less at a time");
        match self.calls_left(locked.state.calls + 1) {
            Some(0) => {
                text += "\n[That was the last call. Your changes are graded as they stand; submit gives the score.]"
            }
            Some(left @ ..=FEW_CALLS) => {
                text += &format!("\n[{} left]", count(left as usize, "call"))
            }
            _ => {}
        }
        let reply = Reply { text, is_error, data: output.data };
        log_call(&mut locked, name, arguments, &reply, writes)?;
        Ok(reply)
    }

    /// Grades the episode if it has ended or its budget is spent, and returns its outcome if so.
    /// Interfaces call this after a reply and when idle, so that no spent episode goes ungraded.
    pub fn settle(&self) -> Result<Option<Outcome>> {
        let mut locked = self.lock()?;
        self.end_if_spent(&mut locked)?;
        locked.state.ending.map(|how| self.outcome(&locked.state, how)).transpose()
    }

    /// Accounts for an episode that could not be played.
    pub fn abandon(&self, verdict: Verdict) -> Result<Outcome> {
        match self.folder.outcome()? {
            Some(outcome) => Ok(outcome),
            None => self.folder.record(
                &self.prepared,
                self.description.attempt.clone(),
                verdict,
                b"",
                (Ending::Abandoned, 0, 0.0),
            ),
        }
    }

    fn lock(&self) -> Result<Locked<'_>> {
        let state = match self.state.get() {
            Some(state) => state,
            None => self
                .prepared
                .tree()
                .map(|tree| self.state.get_or_init(|| Mutex::new(State::new(tree))))?,
        };
        // A tool that panicked changed nothing, since only `commit` does.
        Locked::new(state.lock().unwrap_or_else(PoisonError::into_inner), self.folder.path())
    }

    /// Whether this process has made or read a call.
    pub fn has_begun(&self) -> bool {
        self.state.get().is_some()
    }

    fn calls_left(&self, made: u32) -> Option<u32> {
        Some(self.description.rules.max_calls())
            .filter(|most| *most > 0)
            .map(|most| most.saturating_sub(made))
    }

    fn end_if_spent(&self, locked: &mut Locked) -> Result<()> {
        let (state, max_seconds) = (&locked.state, self.description.rules.max_seconds());
        match self.calls_left(state.calls) {
            _ if state.ending.is_some() => Ok(()),
            Some(0) => locked.commit(&Record::End { how: Ending::OutOfCalls }),
            _ if max_seconds > 0 && state.seconds() >= max_seconds.into() => {
                locked.commit(&Record::End { how: Ending::OutOfTime })
            }
            _ => Ok(()),
        }
    }

    fn run_tool(
        &self,
        tool: &Tool,
        arguments: &Arguments,
        state: &State,
        environment: Option<&Environment>,
        cancel: &Cancel,
    ) -> Result<Result<Output, ToolError>> {
        // The time that is left is not shown: replies must be the same whenever they are asked for.
        let calls = self.calls_left(state.calls + 1).map_or("any number of calls".into(), |left| {
            format!("{} left", count(left as usize, "call"))
        });
        let budget = match self.description.rules.max_seconds() {
            0 => format!("Budget: {calls}."),
            seconds => format!("Budget: {calls}, and {seconds} s for the whole episode."),
        };
        let is_go = environment.is_some_and(|it| matches!(it, Environment::Go(_)));
        let entry = is_go
            .then(|| self.prepared.cache.folder(Shelf::Episodes, &cache::key(self.folder.path())))
            .transpose()?;
        let builds = entry.as_ref().map(|entry| entry.path.join("build")).unwrap_or_default();
        if is_go {
            if cache::size(&builds, false) > MAX_BUILD_CACHE_BYTES {
                host::remove_tree(&builds)?;
            }
            host::create_task_folder(&builds)?;
        }
        let history =
            (is_go && tool.name == "bash").then(|| self.prepared.history()).transpose()?;
        let workshop = environment.map(|environment| Workshop {
            kit: environment.kit(),
            builds: &builds,
            history: history.as_slice(),
            bash_seconds: self.prepared.settings.bash_seconds(),
        });
        Ok(tool.call(
            &Context {
                tree: &state.tree,
                leftovers: &state.leftovers,
                brief: &self.brief,
                budget: &budget,
                workshop,
                cancel,
            },
            arguments,
        ))
    }

    /// The stored outcome of an episode that has ended, which is graded first if there is none.
    fn outcome(&self, state: &State, how: Ending) -> Result<Outcome> {
        if let Some(outcome) = self.folder.outcome()? {
            return Ok(outcome);
        }
        let effort = (how, state.calls + u32::from(how == Ending::Submitted), state.seconds());
        let verdict = match grading::try_grade(&self.prepared, &state.tree) {
            // Once there is room the next call grades again, so a full disk costs no verdict.
            Err(error) if format!("{error:#}").contains("No space left on device") => {
                return Err(error);
            }
            graded => graded.unwrap_or_else(|error| Verdict::from_error(&error)),
        };
        // Another process may have unsealed the episode since this one read its description.
        let Description { attempt, .. } =
            serde_json::from_slice(&fs::read(self.folder.path().join(DESCRIPTION))?)?;
        let outcome = self.folder.record(
            &self.prepared,
            attempt,
            verdict,
            &patch::render(&state.tree)?,
            effort,
        )?;
        let _ = self.prepared.cache.discard(Shelf::Episodes, &cache::key(self.folder.path()));
        Ok(outcome)
    }

    /// The answer to any call once the episode has ended. It names no hidden test.
    fn reply_with_verdict(
        &self,
        locked: &mut Locked,
        name: &str,
        arguments: Arguments,
        is_submission: bool,
    ) -> Result<Reply> {
        let outcome =
            self.outcome(&locked.state, locked.state.ending.unwrap_or(Ending::Submitted))?;
        let verdict = match outcome.status {
            Status::Solved => "Solved. Score: 1.",
            Status::Unsolved => "Not solved. Score: 0.",
            Status::Tampered => "Not solved: the test results were tampered with. Score: 0.",
            Status::InvalidTask => "No score: this task cannot be judged here.",
            Status::Error => "No score: the grader failed.",
        };
        let ended = match outcome.ended {
            Ending::OutOfCalls => {
                "The episode is over: its calls ran out, and it was graded as it stood."
            }
            Ending::OutOfTime => {
                "The episode is over: its time ran out, and it was graded as it stood."
            }
            Ending::Submitted | Ending::Prediction | Ending::Abandoned => "The episode is over.",
        };
        let data = Some(json!({ "status": outcome.status, "reward": outcome.reward }));
        let reply = Reply { text: format!("{verdict} {ended}"), is_error: !is_submission, data };
        if !locked.state.verdict_logged {
            log_call(locked, name, arguments, &reply, Writes::default())?;
        }
        Ok(reply)
    }
}

fn log_call(
    locked: &mut Locked,
    tool: &str,
    arguments: Arguments,
    reply: &Reply,
    writes: Writes,
) -> Result<()> {
    locked.commit(&Record::Call(Box::new(Call {
        number: locked.state.calls + 1,
        time: jiff::Timestamp::now(),
        tool: tool.into(),
        arguments,
        reply: reply.text.clone(),
        is_error: reply.is_error,
        seconds: (locked.state.seconds() * 1000.0).round() / 1000.0,
        writes,
    })))
}
