//! What a person may do with an episode and no agent can. Each of these marks an open episode
//! before it shows anything. One that has ended is past being helped, and keeps its score.

use anyhow::Result;
use fixbay_sandboxes::{Cancel, Command, Sandbox, Worktree};

use super::state::State;
use super::{Episode, Record};
use crate::grading::{self, Verdict};

impl Episode {
    /// Returns a copy of the state, so that nobody waits for the operator.
    pub(super) fn mark(&self, command: &str) -> Result<State> {
        let mut locked = self.lock()?;
        if locked.state.ending.is_none() {
            locked.commit(&Record::Operator { command: command.into() })?;
        }
        Ok(locked.state.clone())
    }

    /// What `submit` would get now.
    pub fn try_grader(&self, cancel: &Cancel) -> Result<Verdict> {
        self.judge(&self.mark("grade")?, cancel)
    }

    pub fn reveal_gold(&self) -> Result<Worktree> {
        self.mark("gold")?;
        grading::fixed(&self.prepared)
    }

    pub fn reveal_tests(&self) -> Result<Worktree> {
        self.mark("tests")?;
        grading::with_hidden_tests(&self.prepared)
    }

    /// Gives `run` a command that starts `argv` in the episode's tree. Nothing that it writes is kept.
    pub fn enter_sandbox<T>(
        &self,
        argv: Vec<String>,
        run: impl FnOnce(&Sandbox, Command) -> T,
    ) -> Result<T> {
        let (state, environment) = (self.mark("sh")?, self.prepared.environment()?);
        self.in_context(&state, Some(&environment), &Cancel::default(), |context| {
            let (sandbox, command) = fixbay_tools::shell_command(context, argv);
            run(sandbox, command)
        })
    }
}
