//! Taking back an edit, for a person. It is logged as a call, so the log still tells every state.

use anyhow::Result;

use fixbay_tools::{Arguments, diff};

use super::log::Writes;
use super::state::State;
use super::{Episode, Record, Reply, call_record};

/// No toolset has this name, so an agent's call of it is logged as refused.
pub const UNDO: &str = "undo";

impl Episode {
    /// Goes back to before the latest call that changed a file and is not yet undone.
    pub fn undo(&self) -> Result<Reply> {
        let mut locked = self.lock()?;
        self.end_if_spent(&mut locked)?;
        if locked.state.ending.is_some() {
            return Ok(Reply::error("The episode is over, and its files stay as they are."));
        }
        let records = self.records()?;
        let mut edits = Vec::new();
        for (place, record) in records.iter().enumerate() {
            match record {
                Record::Call(call) if call.tool == UNDO && !call.is_error => drop(edits.pop()),
                Record::Call(call) if !call.writes.changes.is_empty() => {
                    edits.push((place, call.number))
                }
                _ => {}
            }
        }
        let Some((place, number)) = edits.pop() else {
            return Ok(Reply::error("There is no edit to undo."));
        };
        let (now, mut then) =
            (&locked.state, State::new(locked.state.tree.pristine(), Default::default()));
        records[..place].iter().try_for_each(|record| then.apply(record))?;
        let text = format!("Undid call {number}.\n{}", diff::between(&now.tree, &then.tree));
        let reply = Reply { text: self.fit(text.trim_end(), now), is_error: false, data: None };
        let writes = Writes::between((&now.tree, &[]), (&then.tree, &[]));
        let call = call_record(now, UNDO, Arguments::new(), &reply, writes);
        locked.commit(&Record::Call(call))?;
        self.ahead.plan(&locked.state);
        Ok(reply)
    }
}
