//! An episode as its log describes it, locked against other threads and processes.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use fixbay_sandboxes::{Placement, Worktree};
use parking_lot::{Mutex, MutexGuard};

use super::log::{LOG, Record};
use super::{Clock, Tally};
use crate::durable::Lines;
use crate::results::{Effort, Ending, Usage};

/// Stands for the tool in a fault that no later call can make good.
pub const DAMAGED_CACHE: &str = "cache";

#[derive(Clone)]
pub struct State {
    pub tree: Worktree,
    pub leftovers: Vec<Placement>,
    pub calls: u32,
    pub ending: Option<Ending>,
    /// The last logged call was answered with the verdict.
    pub verdict_logged: bool,
    pub usage: Option<Usage>,
    pub is_assisted: bool,
    /// The files at the end of each round.
    pub rounds: Vec<Worktree>,
    /// The tools that fixbay failed to run, and that have not worked since.
    failed_tools: BTreeSet<String>,
    clock: Arc<Clock>,
    log_length: u64,
    folder_synced: bool,
}

impl State {
    pub fn new(tree: Worktree, clock: Arc<Clock>) -> Self {
        Self {
            tree,
            leftovers: Vec::new(),
            calls: 0,
            ending: None,
            verdict_logged: false,
            usage: None,
            is_assisted: false,
            rounds: Vec::new(),
            failed_tools: BTreeSet::new(),
            clock,
            log_length: 0,
            folder_synced: false,
        }
    }

    fn tally(&self) -> Tally {
        Tally { calls: self.calls, has_ended: self.ending.is_some(), log_length: self.log_length }
    }

    pub fn effort(&self) -> Effort {
        Effort {
            ended: self.ending.unwrap_or(Ending::Abandoned),
            calls: self.calls,
            seconds: self.clock.seconds(),
            usage: self.usage,
        }
    }

    /// Why the agent did not have a fair try, if it did not.
    pub fn handicap(&self) -> Option<String> {
        let is_untouched = self.ending == Some(Ending::Expired) && self.calls == 0;
        let fault = self.failed_tools.first().map(|tool| match tool.as_str() {
            DAMAGED_CACHE => "The task's files were damaged while the agent worked.".into(),
            tool => format!("The server failed to run {tool} for the agent."),
        });
        fault.or(is_untouched.then(|| "No agent made a call.".into()))
    }

    pub fn apply(&mut self, record: &Record) -> Result<()> {
        match record {
            Record::End { how } => self.ending = Some(*how),
            Record::Operator { .. } => self.is_assisted = true,
            Record::Round { .. } => self.rounds.push(self.tree.clone()),
            Record::Fault { tool } => drop(self.failed_tools.insert(tool.clone())),
            Record::Call(call) => {
                if self.ending.is_none() {
                    self.failed_tools.remove(&call.tool);
                }
                call.writes.apply(&mut self.tree, &mut self.leftovers)?;
                (self.calls, self.verdict_logged) = (call.number, self.ending.is_some());
                self.clock.reach(call.seconds);
            }
            Record::Turn(turn) => {
                *self.usage.get_or_insert_default() += turn.usage;
                self.clock.reach(turn.seconds);
            }
        }
        Ok(())
    }
}

pub struct Locked<'a> {
    pub state: MutexGuard<'a, State>,
    tally: &'a Mutex<Tally>,
    log: Lines,
    folder: &'a Path,
}

impl<'a> Locked<'a> {
    /// Waits for the log's lock, and catches up with what other processes have added to it.
    pub fn new(
        mut state: MutexGuard<'a, State>,
        tally: &'a Mutex<Tally>,
        folder: &'a Path,
    ) -> Result<Self> {
        let path = folder.join(LOG);
        let (log, news) = Lines::lock(&path, state.log_length)
            .with_context(|| format!("cannot open {}", path.display()))?;
        for line in news.split_inclusive(|byte| *byte == b'\n') {
            let applied = serde_json::from_slice(line)
                .map_err(anyhow::Error::from)
                .and_then(|record| state.apply(&record));
            applied.with_context(|| {
                format!("{} is damaged after call {}", path.display(), state.calls)
            })?;
            state.log_length += line.len() as u64;
        }
        tally.lock().advance_to(state.tally());
        Ok(Self { state, tally, log, folder })
    }

    /// Logs a record and only then lets it take effect.
    pub fn commit(&mut self, record: &Record) -> Result<()> {
        let matters = !matches!(record, Record::Call(call) if call.writes.is_empty());
        if matters && !self.state.folder_synced {
            // Starting an episode does not wait for the disk. Its first edit does so for both.
            let files = std::fs::read_dir(self.folder)?.flatten().map(|entry| entry.path());
            files
                .chain(self.folder.ancestors().take(2).map(Into::into))
                .try_for_each(|path| File::open(path)?.sync_all())?;
            self.state.folder_synced = true;
        }
        self.log.append(record, matters).context("cannot write the episode's log")?;
        self.state.log_length = self.log.end();
        self.state.apply(record)?;
        self.tally.lock().advance_to(self.state.tally());
        Ok(())
    }
}
