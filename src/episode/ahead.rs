//! Building, testing and starting on the verdict while the agent thinks.
//!
//! A job is the very call that the agent is likely to make next, on the files as they stand. Its
//! reply is handed over once, if that call comes. Nothing is logged before then, and the next edit
//! drops it all.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use fixbay_sandboxes::{Cancel, Changes, host};
use fixbay_tools::{Arguments, Output, Tool};
use parking_lot::{Condvar, Mutex};

use super::state::State;
use super::{Episode, call_tool};
use crate::grading::HeadStart;
use crate::idle::{self, Lane};
use crate::settings::Setting;

/// An agent that calls again at once causes no work ahead.
const DELAY: Duration = Duration::from_millis(30);
const CHECK_PERIOD: Duration = Duration::from_millis(10);
const LANE_PERIOD: Duration = Duration::from_millis(50);
const MAX_WORKERS_A_CORE: usize = 4;

static WORKERS: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, PartialEq)]
pub enum Job {
    /// With its arguments spelt out.
    Call(&'static str, Arguments),
    Grading,
}

pub enum Finished {
    Call(Output),
    Grading(Box<HeadStart>),
}

#[derive(Default)]
pub struct Ahead {
    /// Set if this process stays up.
    episode: OnceLock<Weak<Episode>>,
    board: Mutex<Board>,
    changed: Condvar,
}

#[derive(Default)]
struct Board {
    /// The files that all below is about.
    state: Option<State>,
    /// The tools that have run on them, for the agent or ahead of it.
    tried: Vec<&'static str>,
    /// Each with the time that it took.
    finished: Vec<(Job, Finished, Duration)>,
    running: Option<Running>,
    /// Each tool's latest arguments, since agents repeat their checks.
    habits: Vec<(&'static str, Arguments)>,
    /// Counts the changes of plan. A call of the agent's own is under way while `is_held`.
    version: u64,
    is_held: bool,
    has_worker: bool,
}

struct Running {
    job: Job,
    cancel: Cancel,
    is_awaited: bool,
}

impl Board {
    fn is_about(&self, changes: &Changes) -> bool {
        self.state.as_ref().is_some_and(|state| state.tree.changes() == changes)
    }

    fn stop(&mut self) {
        self.version += 1;
        self.running.iter().for_each(|running| running.cancel.cancel());
    }

    /// The build, the tests, and then `submit`.
    fn next_tool(&self, episode: &Episode) -> Option<&'static Tool> {
        let tools =
            episode.tools().0.iter().copied().filter(|_| self.state.is_some() && !self.is_held);
        tools.filter(|tool| tool.is_slow).find(|tool| !self.tried.contains(&tool.name))
    }
}

impl Ahead {
    pub(super) fn is_on(&self) -> bool {
        self.episode.get().is_some()
    }

    pub(super) fn is_grading(&self) -> bool {
        self.board.lock().running.as_ref().is_some_and(|running| running.job == Job::Grading)
    }

    /// The agent is making this call.
    pub(super) fn note(&self, tool: &'static str, arguments: &Arguments) {
        let mut board = self.board.lock();
        board.habits.retain(|(other, _)| *other != tool);
        board.habits.push((tool, arguments.clone()));
    }

    /// Stops all work ahead until the next [`Self::plan`], and waits until its processes are gone.
    pub(super) fn hold(&self) {
        let mut board = self.board.lock();
        board.is_held = true;
        board.stop();
        while board.running.is_some() {
            self.changed.wait_for(&mut board, CHECK_PERIOD);
        }
    }

    /// The job's result, if it is there or on its way. Otherwise the caller has the cores.
    pub(super) fn claim(
        &self,
        episode: &Episode,
        state: &State,
        job: &Job,
        cancel: &Cancel,
    ) -> Option<Finished> {
        // A job has no deadline, so it cannot stand in for a call that would be cut short.
        let has_time = cancel
            .time_left()
            .is_none_or(|left| left.as_secs() >= episode.prepared.limits().seconds);
        let time_left = cancel.time_left().unwrap_or(Duration::MAX);
        let is_usable = |(done, _, took): &(Job, _, Duration)| done == job && *took <= time_left;
        let (mut board, mut announced) = (self.board.lock(), None);
        while board.is_about(state.tree.changes()) {
            if let Some(place) = board.finished.iter().position(is_usable) {
                return Some(board.finished.remove(place).1);
            }
            let is_wanted =
                has_time && !cancel.is_cancelled() && cancel.time_left() != Some(Duration::ZERO);
            match board.running.as_mut().filter(|running| running.job == *job && is_wanted) {
                Some(running) => running.is_awaited = true,
                None => break,
            }
            announced.get_or_insert_with(|| idle::announce_work(&episode.prepared.cache));
            self.changed.wait_for(&mut board, CHECK_PERIOD);
        }
        drop(board);
        self.hold();
        if let Job::Call(tool, _) = job {
            let mut board = self.board.lock();
            board.tried.push(tool);
            // The agent's code is about to run.
            let is_spoilt = |(_, finished, _): &mut (_, _, _)| matches!(finished, Finished::Grading(it) if it.ran_task_code());
            if board.finished.extract_if(.., is_spoilt).count() > 0 {
                board.tried.retain(|tool| *tool != "submit");
            }
        }
        None
    }

    /// Called after each call, with the episode as that left it.
    pub(super) fn plan(&self, state: &State) {
        let Some(episode) = self
            .episode
            .get()
            .and_then(Weak::upgrade)
            .filter(|it| it.setting() == Setting::Agentic)
        else {
            return;
        };
        let mut board = self.board.lock();
        if state.ending.is_some() || !board.is_about(state.tree.changes()) {
            board.stop();
            board.state =
                (state.ending.is_none() && !state.tree.changes().is_empty()).then(|| state.clone());
            (board.tried, board.finished) = Default::default();
        }
        board.is_held = false;
        if !board.has_worker
            && board.next_tool(&episode).is_some()
            && WORKERS.load(Ordering::Relaxed) < MAX_WORKERS_A_CORE * host::cores()
        {
            let work = move || {
                WORKERS.fetch_add(1, Ordering::Relaxed);
                while episode.work_on_next_job() {}
                WORKERS.fetch_sub(1, Ordering::Relaxed);
            };
            board.has_worker = std::thread::Builder::new().spawn(work).is_ok();
        }
    }

    /// For an episode that is over, or that nobody will come back to.
    pub(super) fn drop_all(&self) {
        self.hold();
        let mut board = self.board.lock();
        (board.state, board.finished) = Default::default();
    }
}

impl Episode {
    /// For a process that stays up between calls.
    pub fn work_ahead(self: &Arc<Self>) {
        if !self.prepared.settings.no_ahead {
            self.prepared.settings.sandbox().keep_spares();
            let _ = self.ahead.episode.set(Arc::downgrade(self));
        }
    }

    /// Returns whether there may be more to do.
    fn work_on_next_job(&self) -> bool {
        let mut board = self.ahead.board.lock();
        let Some((tool, state)) = board.next_tool(self).zip(board.state.clone()) else {
            board.has_worker = false;
            return false;
        };
        let habit = board.habits.iter().find(|(name, _)| *name == tool.name);
        let (arguments, version) =
            (habit.map(|(_, arguments)| arguments.clone()).unwrap_or_default(), board.version);
        let is_first = board.tried.is_empty();
        drop(board);

        std::thread::sleep(if is_first { DELAY } else { Duration::ZERO });
        let Some(lane) = Lane::borrow(&self.prepared.cache) else {
            std::thread::sleep(LANE_PERIOD);
            return true;
        };
        let (cancel, environment) = (Cancel::default(), self.prepared.environment().ok());
        let job = environment.as_ref().and_then(|environment| match tool.read_only {
            true => self
                .in_context(&state, Some(environment), &cancel, |context| {
                    tool.spell_out(context, &arguments).ok()
                })
                .ok()?
                .map(|it| Job::Call(tool.name, it)),
            false => Some(Job::Grading),
        });
        let mut board = self.ahead.board.lock();
        match &job {
            _ if board.version != version => return true,
            None => board.tried.push(tool.name),
            Some(job) => {
                board.running =
                    Some(Running { job: job.clone(), cancel: cancel.clone(), is_awaited: false })
            }
        }
        let Some(job) = job else { return true };

        drop(board);

        let started = Instant::now();
        let finished = self.run_while_idle(&lane, || match &job {
            Job::Grading => HeadStart::on(&self.prepared, &state.tree, &cancel)
                .ok()
                .map(|it| Finished::Grading(it.into())),
            Job::Call(..) => self
                .in_context(&state, environment.as_ref(), &cancel, |context| {
                    call_tool(tool, context, &arguments).ok()
                })
                .ok()?
                .map(Finished::Call),
        });
        let mut board = self.ahead.board.lock();
        board.running = None;
        // What failed is left to the agent's own call, which will report it.
        if board.version == version && !cancel.is_cancelled() {
            board.tried.push(tool.name);
            tracing::info!(tool = tool.name, "done ahead");
            board.finished.extend(finished.map(|finished| (job, finished, started.elapsed())));
        }
        self.ahead.changed.notify_all();
        true
    }

    /// Cancels the running job if its lane is wanted for something that someone waits for.
    fn run_while_idle(
        &self,
        lane: &Lane,
        work: impl FnOnce() -> Option<Finished> + Send,
    ) -> Option<Finished> {
        std::thread::scope(|scope| {
            let (alive, ended) = std::sync::mpsc::channel::<()>();
            let working = std::thread::Builder::new()
                .spawn_scoped(scope, move || (work(), drop(alive)).0)
                .ok()?;
            while ended.recv_timeout(CHECK_PERIOD)
                == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
            {
                let board = self.ahead.board.lock();
                if let Some(running) =
                    board.running.as_ref().filter(|running| !running.is_awaited && lane.is_wanted())
                {
                    running.cancel.cancel();
                }
            }
            working.join().ok().flatten()
        })
    }
}
