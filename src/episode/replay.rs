//! Playing a logged episode again, as a new one.
//!
//! Every call is really made, so that its reply can be compared. The files always follow the log,
//! since the point is to stand where the agent stood.

use std::path::Path;

use anyhow::{Result, bail};
use fixbay_sandboxes::Cancel;
use fixbay_tools::reply::count;

use super::{Call, Episode, Record, UNDO, read_log};
use crate::BadInput;
use crate::results::Ending;

/// The part of a log that is to be played.
pub struct Recording(Vec<Record>);

/// How a call went this time, where that is not as logged.
pub struct Difference {
    pub reply: String,
    /// It would have left other files than the log has.
    pub in_files: bool,
}

impl Recording {
    pub fn read(folder: &Path, to: Option<u32>) -> Result<Self> {
        let mut whole = Self(read_log(folder)?);
        if let Some(last) = to {
            let is_last =
                |record: &Record| matches!(record, Record::Call(call) if call.number == last);
            match whole.0.iter().position(is_last) {
                None if last > 0 => bail!(BadInput(format!(
                    "--to {last}: the episode has {}",
                    count(whole.calls(), "call")
                ))),
                place => whole.0.truncate(place.map_or(0, |place| place + 1)),
            }
        }
        Ok(whole)
    }

    pub fn calls(&self) -> usize {
        self.0.iter().filter(|record| matches!(record, Record::Call(_))).count()
    }

    /// `watch` gets each logged call once it has been made again.
    pub fn play(
        &self,
        episode: &Episode,
        mut watch: impl FnMut(&Call, Option<Difference>) -> Result<()>,
    ) -> Result<()> {
        // The budget is spent as the log has it, however fast this machine is.
        let _pause = episode.clock.pause();
        for (place, record) in self.0.iter().enumerate() {
            let next_submits =
                matches!(self.0.get(place + 1), Some(Record::Call(call)) if !call.is_error);
            match record {
                Record::Call(call) => watch(call, episode.repeat(call)?)?,
                Record::End { how: Ending::Submitted } if next_submits => {}
                Record::End { how } => episode.end(*how)?,
                Record::Operator { command } => drop(episode.mark(command)?),
                Record::Round { notes } => episode.log_round(notes.clone())?,
                Record::Turn(_) | Record::Fault { .. } => {}
            }
        }
        Ok(())
    }
}

impl Episode {
    fn repeat(&self, logged: &Call) -> Result<Option<Difference>> {
        let mut in_files = false;
        let follow_the_log = |call: &mut Call| {
            in_files = call.writes.changes != logged.writes.changes;
            if in_files {
                (call.reply, call.is_error) = (logged.reply.clone(), logged.is_error);
            }
            (call.writes, call.seconds) = (logged.writes.clone(), logged.seconds);
        };
        let reply = match logged.tool == UNDO && !logged.is_error {
            true => self.undo()?,
            false => self.try_call(
                &logged.tool,
                logged.arguments.clone(),
                &Cancel::default(),
                follow_the_log,
            )?,
        };
        let differs = in_files || reply.text != logged.reply || reply.is_error != logged.is_error;
        Ok(differs.then_some(Difference { reply: reply.text, in_files }))
    }
}
