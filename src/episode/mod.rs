//! One attempt at one task, and the dispatcher that every interface calls.
//!
//! An episode is a folder and nothing else, so any process can take it up, and several can share it.

mod ahead;
mod clock;
mod description;
mod ending;
mod log;
mod operator;
mod queue;
mod replay;
mod state;
mod tally;
mod trajectory;
mod undo;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, bail};
use fixbay_sandboxes::{Cancel, SandboxError, Worktree, host};
use fixbay_tools::reply::{MAX_BYTES, clip, count};
use fixbay_tools::{
    Arguments, Brief, Context, Effect, Linked, Output, Tool, ToolError, Toolset, Workshop,
};
use parking_lot::Mutex;

use serde_json::Value;

use self::ahead::{Ahead, Finished, Job};
pub use self::clock::{Clock, time_awake};
pub use self::description::{Description, read_task};
use self::log::Writes;
pub use self::log::{AskedCall, Call, LOG, Record, Turn, read_log, read_log_from};
pub use self::queue::Core;
pub use self::replay::Recording;
use self::state::{Locked, State};
pub use self::tally::Tally;
pub use self::undo::UNDO;

use crate::cache::{self, Shelf};
use crate::prepare::{Environment, Prepared};
use crate::results::{Attempt, AttemptFolder, Ending, FORMAT};
use crate::settings::{Rules, Setting};
use crate::{BadInput, idle};

/// From here on each reply says how many calls are left.
const FEW_CALLS: u32 = 5;

/// An episode's build cache is emptied when it grows past this.
const MAX_BUILD_CACHE_BYTES: u64 = 2 << 30;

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
    pub clock: Arc<Clock>,
    description: Description,
    ahead: Ahead,
    linked: Linked,
    /// Empty until the base is ready.
    state: OnceLock<Mutex<State>>,
    /// Apart from the state, so that it can be read while a call is running.
    tally: Mutex<Tally>,
    repairs_at_start: u32,
}

impl Episode {
    /// Makes the episode's folder. Nothing slow is done until a call needs it.
    pub fn start(
        prepared: Arc<Prepared>,
        out: &Path,
        rules: &Rules,
        attempt: Attempt,
    ) -> Result<Self> {
        Self::start_in(prepared, AttemptFolder::create(out)?, rules, attempt)
    }

    /// If the folder already has a log, the episode goes on from there.
    pub fn start_in(
        prepared: Arc<Prepared>,
        folder: AttemptFolder,
        rules: &Rules,
        attempt: Attempt,
    ) -> Result<Self> {
        let task = &prepared.task;
        let attempt =
            Attempt { task: task.id.clone(), setting: rules.setting.name().into(), ..attempt };
        let description = Description {
            format: FORMAT,
            attempt,
            rules: rules.settled(),
            settings: prepared.settings.clone(),
        };
        description.create(folder.path(), task)?;
        Ok(Self::new(prepared, folder, description))
    }

    fn new(prepared: Arc<Prepared>, folder: AttemptFolder, description: Description) -> Self {
        let brief = prepared.task.brief(description.rules.setting);
        Self {
            repairs_at_start: prepared.repairs(),
            prepared,
            folder,
            brief,
            clock: Arc::default(),
            description,
            ahead: Ahead::default(),
            linked: Linked::default(),
            state: OnceLock::new(),
            tally: Mutex::default(),
        }
    }

    pub fn attempt(&self) -> &Attempt {
        &self.description.attempt
    }

    pub fn setting(&self) -> Setting {
        self.description.rules.setting
    }

    pub fn tools(&self) -> Toolset {
        match self.description.rules.setting {
            Setting::Bash => Toolset::BASH,
            _ => Toolset::agentic(self.brief.language),
        }
    }

    fn open(path: &Path) -> Result<Self> {
        Self::open_among(path, |_| None)
    }

    /// `known` gives a task by its id, which is shared if it is the episode's own, as it was set up.
    pub fn open_among(path: &Path, known: impl Fn(&str) -> Option<Arc<Prepared>>) -> Result<Self> {
        let (description, task) = (Description::read(path)?, read_task(path)?);
        let is_same = |it: &Arc<Prepared>| {
            it.task.row.get() == task.row.get() && it.settings == description.settings
        };
        let prepared = match known(&task.id).filter(is_same) {
            Some(shared) => shared,
            None => Arc::new(Prepared::new(task, &description.settings)?),
        };
        Ok(Self::new(prepared, AttemptFolder::at(path)?, description))
    }

    /// Opens an episode for someone who may not be the one who started it. Without `sealed`, they
    /// have other ways into the host.
    pub fn take_over(path: &Path, sealed: bool) -> Result<Self> {
        let mut episode = Self::open(path)?;
        let attempt = &episode.description.attempt;
        // A run's scripted agents play through `serve`.
        let is_a_runs =
            attempt.sample.is_some() && !(sealed && matches!(&*attempt.agent, "gold" | "empty"));
        if is_a_runs
            && !episode.records()?.iter().any(|record| matches!(record, Record::End { .. }))
        {
            bail!(BadInput(format!(
                "{} is an unfinished episode of a run, and what you did would count as its agent's; work on a copy from `fixbay replay`",
                path.display()
            )));
        } else if !sealed && !is_a_runs && std::mem::take(&mut episode.description.attempt.sealed) {
            episode.description.rewrite(episode.folder.path())?;
        }
        Ok(episode)
    }

    pub fn needs_preparation(&self, tool: &str) -> bool {
        self.tools().named(tool).is_ok_and(|tool| tool.needs_toolchain)
    }

    /// Waiting for it holds up no other call, and is not charged to the agent.
    pub fn environment_for(&self, tool: &str) -> Result<Option<Environment>> {
        let _waiting = self.clock.pause();
        self.needs_preparation(tool).then(|| self.prepared.environment()).transpose()
    }

    /// Waits for a core if the tool needs one. The wait is not charged.
    pub async fn core_for(&self, tool: &str) -> Option<Core> {
        let _waiting = self.clock.pause();
        match self.tools().named(tool) {
            Ok(tool) if tool.is_slow => Some(queue::core().await),
            _ => None,
        }
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        read_log(self.folder.path())
    }

    /// What the log says so far. This never waits for a call, and reads no line twice.
    pub fn tally(&self) -> Result<Tally> {
        let known = *self.tally.lock();
        let latest = known.caught_up(self.folder.path())?;
        self.tally.lock().advance_to(latest);
        Ok(latest)
    }

    /// The files as they stand.
    pub fn tree(&self) -> Result<Worktree> {
        Ok(self.lock()?.state.tree.clone())
    }

    /// The files as this process last saw them, unless that would mean waiting.
    pub fn tree_if_idle(&self) -> Option<Worktree> {
        Some(self.state.get()?.try_lock()?.tree.clone())
    }

    pub fn log_turn(&self, turn: Turn) -> Result<()> {
        let turn = Turn { time: jiff::Timestamp::now(), seconds: self.clock.seconds(), ..turn };
        self.lock()?.commit(&Record::Turn(Box::new(turn)))
    }

    pub fn log_round(&self, notes: Option<Vec<String>>) -> Result<()> {
        self.lock()?.commit(&Record::Round { notes })
    }

    /// Makes one call. An error means that fixbay failed, and that the call had no effect.
    pub fn call(&self, name: &str, arguments: Arguments, cancel: &Cancel) -> Result<Reply> {
        let is_fault = |result: &Result<Reply>| {
            let error = result.as_ref().err();
            error.is_some_and(|it| !matches!(it.downcast_ref(), Some(SandboxError::Cancelled)))
        };
        let try_call = || self.try_call(name, arguments.clone(), cancel, |_| ());
        let result = self.prepared.despite_damage(try_call, is_fault);
        if is_fault(&result)
            && let Ok(mut locked) = self.lock()
            && locked.state.ending.is_none()
        {
            // What failed the call may fail this too, and the caller reports the first error.
            let _ = locked.commit(&Record::Fault { tool: name.into() });
        }
        result
    }

    /// `amend` sees the record of a call that ran, before it is logged.
    fn try_call(
        &self,
        name: &str,
        arguments: Arguments,
        cancel: &Cancel,
        amend: impl FnOnce(&mut Call),
    ) -> Result<Reply> {
        let (tool, environment) = (self.tools().named(name), self.environment_for(name)?);
        let waiting = self.clock.pause();
        let mut locked = self.lock()?;
        drop(waiting);
        self.clock.start();
        if cancel.is_cancelled() {
            bail!(SandboxError::Cancelled);
        }
        self.end_if_spent(&mut locked)?;

        let is_submission = self.tools().submits(name, &arguments);
        let result = match tool {
            _ if locked.state.ending.is_some() => {
                return self.reply_with_verdict(&mut locked, name, arguments, is_submission);
            }
            Ok(tool) => {
                let context =
                    |context: &Context| self.run_tool(tool, &arguments, &locked.state, context);
                self.in_context(&locked.state, environment.as_ref(), cancel, context)?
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
                self.log_end(&mut locked, Ending::Submitted)?;
                return self.reply_with_verdict(&mut locked, name, arguments, true);
            }
        };
        let text = self.fit(&output.text, &locked.state);
        let reply = Reply { text, is_error, data: output.data };
        let mut call = call_record(&locked.state, name, arguments, &reply, writes);
        amend(&mut call);
        locked.commit(&Record::Call(call))?;
        self.ahead.plan(&locked.state);
        Ok(reply)
    }

    fn run_tool(
        &self,
        tool: &Tool,
        arguments: &Arguments,
        state: &State,
        context: &Context,
    ) -> Result<Output, ToolError> {
        if tool.is_slow && tool.read_only && self.ahead.is_on() {
            let job = Job::Call(tool.name, tool.spell_out(context, arguments)?);
            self.ahead.note(tool.name, arguments);
            if let Some(Finished::Call(output)) =
                self.ahead.claim(self, state, &job, context.cancel)
            {
                return Ok(output);
            }
        }
        let _announced = (tool.is_slow && tool.needs_toolchain)
            .then(|| idle::announce_work(&self.prepared.cache));
        call_tool(tool, context, arguments)
    }

    /// The next call's reply, within its size and with a word on the budget if that is low.
    fn fit(&self, reply: &str, state: &State) -> String {
        let text = clip(reply, MAX_BYTES - 200, "ask for less at a time");
        match self.calls_left(state.calls + 1) {
            Some(0) => {
                text + "\n[That was the last call. Your changes are graded as they stand; submit gives the score.]"
            }
            Some(left @ ..=FEW_CALLS) => format!("{text}\n[{} left]", count(left as usize, "call")),
            _ => text,
        }
    }

    fn lock(&self) -> Result<Locked<'_>> {
        let state = match self.state.get() {
            Some(state) => state,
            None => self.prepared.tree().map(|tree| {
                self.state.get_or_init(|| Mutex::new(State::new(tree, self.clock.clone())))
            })?,
        };
        // A tool that panicked changed nothing, since only `commit` does.
        Locked::new(state.lock(), &self.tally, self.folder.path())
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

    /// Gives `work` all that a tool may use.
    fn in_context<T>(
        &self,
        state: &State,
        environment: Option<&Environment>,
        cancel: &Cancel,
        work: impl FnOnce(&Context) -> T,
    ) -> Result<T> {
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
            host::create_task_folder(&builds)?;
        }
        let workshop = environment.map(|environment| Workshop {
            kit: environment.kit(),
            builds: &builds,
            bash_seconds: self.prepared.settings.bash_seconds(),
            linked: &self.linked,
        });
        let (tree, leftovers, brief) = (&state.tree, &state.leftovers, &self.brief);
        Ok(work(&Context { tree, leftovers, brief, budget: &budget, workshop, cancel }))
    }
}

fn call_tool(tool: &Tool, context: &Context, arguments: &Arguments) -> Result<Output, ToolError> {
    if let Some(Workshop { builds, .. }) = context
        .workshop
        .filter(|it| tool.is_slow && cache::size(it.builds, false) > MAX_BUILD_CACHE_BYTES)
    {
        host::remove_tree(builds)
            .and_then(|()| host::create_task_folder(builds))
            .map_err(SandboxError::from)?;
    }
    tool.call(context, arguments)
}

fn call_record(
    state: &State,
    tool: &str,
    arguments: Arguments,
    reply: &Reply,
    writes: Writes,
) -> Box<Call> {
    Box::new(Call {
        number: state.calls + 1,
        time: jiff::Timestamp::now(),
        tool: tool.into(),
        arguments,
        reply: reply.text.clone(),
        is_error: reply.is_error,
        seconds: state.effort().seconds,
        writes,
    })
}
