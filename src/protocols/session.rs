//! One episode under a protocol: asking its author, and making calls for it.

use anyhow::Result;
use fixbay_sandboxes::{Cancel, RepoPath, Worktree};
use serde_json::Value;

use super::prompts;
use crate::agents::Model;
use crate::episode::{Episode, Record, Reply, Turn};
use crate::results::Usage;

/// Where answers come from.
#[derive(Clone, Copy)]
pub enum Author<'a> {
    Model(&'a Model),
    /// The commit's own fix or tests, which gives a protocol's ceiling.
    Gold,
    /// These answers, in order.
    Saved(&'a [String]),
}

pub struct Session<'a> {
    pub episode: &'a Episode,
    pub author: Author<'a>,
    /// The Go files that the real fix changes, which the protocols show.
    pub files: Vec<RepoPath>,
}

pub struct Request<'a> {
    /// Which of the episode's requests it is, from 0.
    pub number: usize,
    pub system: &'a str,
    pub prompt: String,
    /// Allow an answer twice as long as usual.
    pub is_long: bool,
}

impl Session<'_> {
    pub fn problem(&self, tree: &Worktree) -> String {
        prompts::problem(&self.episode.prepared.task.message, &self.files, tree)
    }

    /// What an earlier process was told, if it got that far.
    pub fn logged_answer(&self, number: usize) -> Result<Option<String>> {
        let texts = self.episode.records()?.into_iter().filter_map(|record| {
            if let Record::Turn(turn) = record { Some(turn.text) } else { None }
        });
        Ok(texts.into_iter().nth(number))
    }

    /// `None` if the author has no more to say, or its budget is spent. `gold` words the real fix.
    pub fn ask(
        &self,
        request: Request,
        gold: impl FnOnce() -> Result<String>,
    ) -> Result<Option<String>> {
        if let Some(answer) = self.logged_answer(request.number)? {
            return Ok(Some(answer));
        }
        let saying =
            |text| Turn { text, usage: Usage { turns: 1, ..Usage::default() }, ..Turn::default() };
        let turn = match self.author {
            Author::Model(model) => {
                model.complete(self.episode, request.system, &request.prompt, request.is_long)?
            }
            Author::Gold => (request.number == 0).then(gold).transpose()?.map(saying),
            Author::Saved(answers) => answers.get(request.number).cloned().map(saying),
        };
        let Some(turn) = turn else { return Ok(None) };
        let (answer, prompt) =
            (turn.text.clone(), format!("{}\n\n{}", request.system, request.prompt));
        self.episode.log_turn(Turn { prompt: Some(prompt), ..turn })?;
        Ok(Some(answer))
    }

    pub fn call(&self, tool: &str, arguments: Value) -> Result<Reply> {
        self.episode.call(tool, serde_json::from_value(arguments)?, &Cancel::default())
    }
}
