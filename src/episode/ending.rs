//! How an episode ends: by its budget or at someone's word, and then with a stored verdict.

use anyhow::Result;
use fixbay_sandboxes::Cancel;
use fixbay_tools::Arguments;
use serde_json::json;

use super::ahead::{Finished, Job};
use super::log::{Record, Writes};
use super::state::{DAMAGED_CACHE, Locked, State};
use super::{Description, Episode, Reply, call_record, trajectory};
use crate::cache::{self, Shelf};
use crate::grading::{self, Status, Verdict};
use crate::results::{Effort, Ending, Outcome};
use crate::settings::Setting;
use crate::{durable, idle, patch};

const TRAJECTORY: &str = "trajectory.json";

pub struct Progress {
    pub ending: Option<Ending>,
    pub effort: Effort,
    /// Whether a failure here would be no fault of the agent's.
    pub is_handicapped: bool,
    pub is_assisted: bool,
}

impl Episode {
    /// How far the episode has come. One whose budget is spent ends here.
    pub fn progress(&self) -> Result<Progress> {
        let mut locked = self.lock()?;
        self.end_if_spent(&mut locked)?;
        Ok(Progress {
            ending: locked.state.ending,
            effort: locked.state.effort(),
            is_handicapped: locked.state.handicap().is_some(),
            is_assisted: locked.state.is_assisted,
        })
    }

    /// Takes no more changes. An episode that has already ended stays as it ended.
    pub fn end(&self, how: Ending) -> Result<()> {
        let mut locked = self.lock()?;
        self.end_if_spent(&mut locked)?;
        match locked.state.ending {
            Some(_) => Ok(()),
            None => self.log_end(&mut locked, how),
        }
    }

    pub fn is_out_of_time(&self) -> bool {
        let most = self.description.rules.max_seconds();
        most > 0 && self.clock.seconds() >= most.into()
    }

    /// Whether, as far as this process knows, it has ended or is due to. This never waits, and says
    /// no while a call is running.
    pub fn is_over(&self) -> bool {
        match self.state.get().map(|state| state.try_lock()) {
            Some(Some(state)) => state.ending.or(self.spent(&state)).is_some(),
            Some(None) => false,
            None => self.is_out_of_time(),
        }
    }

    fn spent(&self, state: &State) -> Option<Ending> {
        match self.calls_left(state.calls) {
            Some(0) => Some(Ending::OutOfCalls),
            _ => self.is_out_of_time().then_some(Ending::OutOfTime),
        }
    }

    /// An agent that changed nothing may have been given damaged files, which no grading would show.
    pub(super) fn log_end(&self, locked: &mut Locked, how: Ending) -> Result<()> {
        let is_fruitless = locked.state.calls > 0 && locked.state.tree.changes().is_empty();
        if is_fruitless && self.prepared.repair()? != self.repairs_at_start {
            locked.commit(&Record::Fault { tool: DAMAGED_CACHE.into() })?;
        }
        locked.commit(&Record::End { how })
    }

    pub(super) fn end_if_spent(&self, locked: &mut Locked) -> Result<()> {
        match self.spent(&locked.state).filter(|_| locked.state.ending.is_none()) {
            Some(how) => self.log_end(locked, how),
            None => Ok(()),
        }
    }

    /// Grades the episode if it has ended or its budget is spent, and returns its outcome if so.
    /// Interfaces call this after a reply and when idle, so that no spent episode goes ungraded.
    pub fn settle(&self) -> Result<Option<Outcome>> {
        let mut locked = self.lock()?;
        self.end_if_spent(&mut locked)?;
        locked.state.ending.map(|_| self.outcome(&locked.state)).transpose()
    }

    /// Like [`Self::settle`], for someone who asks for the verdict. What could not be judged before
    /// is graded again.
    pub fn finish(&self, how: Ending) -> Result<Outcome> {
        self.end(how)?;
        let locked = self.lock()?;
        self.reopen(&locked.state)?;
        self.outcome(&locked.state)
    }

    /// Withdraws an outcome that has no reward, unless it was the agent's try that was unfair.
    fn reopen(&self, state: &State) -> Result<()> {
        let is_unjudged = self.folder.outcome()?.is_some_and(|outcome| outcome.reward.is_none());
        if is_unjudged && state.handicap().is_none() { self.folder.forget() } else { Ok(()) }
    }

    /// Accounts for an episode that could not be played to its end. It can still be taken up.
    pub fn abandon(&self, verdict: Verdict) -> Result<Outcome> {
        if let Some(outcome) = self.folder.outcome()? {
            return Ok(outcome);
        }
        let nothing = Effort { ended: Ending::Abandoned, calls: 0, seconds: 0.0, usage: None };
        match self.has_begun().then(|| self.lock().ok()).flatten() {
            Some(locked) => {
                self.store(verdict, &patch::render(&locked.state.tree)?, locked.state.effort())
            }
            None => self.store(verdict, b"", nothing),
        }
    }

    /// Lets go of what the episode's builds have compiled.
    pub fn release(&self) {
        self.ahead.drop_all();
        let _ = self.prepared.cache.discard(Shelf::Episodes, &cache::key(self.folder.path()));
    }

    pub(super) fn judge(&self, state: &State, cancel: &Cancel) -> Result<Verdict> {
        if self.ahead.is_grading() && !grading::HeadStart::would_serve(&self.prepared, &state.tree)?
        {
            self.ahead.hold();
        }
        let head_start = match self.ahead.claim(self, state, &Job::Grading, cancel) {
            Some(Finished::Grading(head_start)) => Some(*head_start),
            _ => None,
        };
        self.ahead.hold();
        let _announced = idle::announce_work(&self.prepared.cache);
        match self.setting() {
            Setting::SelfTest => grading::classify_test(&self.prepared, &state.tree),
            Setting::DeclLoop => {
                grading::grade_rounds(&self.prepared, &state.rounds, &state.tree, cancel)
            }
            _ => grading::try_grade(&self.prepared, &state.tree, head_start, cancel),
        }
    }

    /// The stored outcome of an episode that has ended, which is graded first if there is none.
    fn outcome(&self, state: &State) -> Result<Outcome> {
        if let Some(outcome) = self.folder.outcome()? {
            return Ok(outcome);
        }
        let effort = state.effort();
        let verdict = match self.judge(state, &Cancel::default()) {
            // Once there is room the next call grades again, so a full disk costs no verdict.
            Err(error) if format!("{error:#}").contains("No space left on device") => {
                return Err(error);
            }
            graded => graded.unwrap_or_else(|error| Verdict::from_error(&error)),
        };
        let verdict = match state.handicap() {
            Some(handicap) if verdict.status == Status::Unsolved => {
                Verdict::new(Status::Error, &handicap)
            }
            _ => verdict,
        };
        // The submission is logged with its reply, which is still to come.
        let has_submit = effort.ended == Ending::Submitted && !self.setting().is_protocol();
        let calls = effort.calls + u32::from(has_submit && !state.verdict_logged);
        let outcome =
            self.store(verdict, &patch::render(&state.tree)?, Effort { calls, ..effort })?;
        self.release();
        Ok(outcome)
    }

    fn store(&self, verdict: Verdict, patch: &[u8], effort: Effort) -> Result<Outcome> {
        // Another process may have unsealed the episode since this one read its description.
        let (mut attempt, records) =
            (Description::read(self.folder.path())?.attempt, self.records()?);
        attempt.assisted = records.iter().any(|record| matches!(record, Record::Operator { .. }));
        attempt.sealed &= !attempt.assisted;
        let outcome = self.folder.describe(&self.prepared, attempt, verdict, patch, effort)?;
        self.write_trajectory(&records, &outcome)?;
        self.folder.list(outcome)
    }

    fn write_trajectory(&self, records: &[Record], outcome: &Outcome) -> Result<()> {
        let trajectory = trajectory::of(self, records, outcome);
        Ok(durable::write(
            &self.folder.path().join(TRAJECTORY),
            serde_json::to_vec_pretty(&trajectory)?,
        )?)
    }

    /// The answer to any call once the episode has ended. It names no hidden test.
    pub(super) fn reply_with_verdict(
        &self,
        locked: &mut Locked,
        name: &str,
        arguments: Arguments,
        is_submission: bool,
    ) -> Result<Reply> {
        if is_submission {
            self.reopen(&locked.state)?;
        }
        let outcome = self.outcome(&locked.state)?;
        let can_be_retried = outcome.status == Status::Error && locked.state.handicap().is_none();
        let verdict = match outcome.status {
            Status::Solved => "Solved. Score: 1.",
            Status::Unsolved => "Not solved. Score: 0.",
            Status::Tampered => "Not solved: the test results were tampered with. Score: 0.",
            Status::InvalidTask => "No score: this task cannot be judged here.",
            Status::Error if can_be_retried => {
                "No score: the server failed. Call submit again to have your changes graded."
            }
            Status::Error => "No score: the server failed.",
        };
        let ended = match outcome.effort.ended {
            Ending::OutOfCalls => {
                "The episode is over: its calls ran out, and it was graded as it stood."
            }
            Ending::OutOfTime => {
                "The episode is over: its time ran out, and it was graded as it stood."
            }
            _ => "The episode is over.",
        };
        let data = Some(json!({ "status": outcome.status, "reward": outcome.reward }));
        let reply = Reply { text: format!("{verdict} {ended}"), is_error: !is_submission, data };
        // Like any call that fixbay failed to carry out, it is not logged.
        if !locked.state.verdict_logged && !can_be_retried {
            let call = call_record(&locked.state, name, arguments, &reply, Writes::default());
            locked.commit(&Record::Call(call))?;
            self.write_trajectory(&self.records()?, &outcome)?;
        }
        Ok(reply)
    }
}
