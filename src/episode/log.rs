//! An episode's log, `log.jsonl`, which is also where its edits are stored.
//!
//! A call and the change it made are one line, so they reach the disk together or not at all, and
//! the episode's files after any call are the base with the lines up to it applied.

use anyhow::{Context, Result};
use fixbay_sandboxes::{File, Kind, RepoPath, Worktree};
use fixbay_tools::Arguments;
use serde::{Deserialize, Serialize};

use crate::results::Ending;

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Record {
    Call(Box<Call>),
    /// No more changes are taken. The verdict may still be to come.
    End {
        how: Ending,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Call {
    /// From 1.
    pub number: u32,
    pub time: jiff::Timestamp,
    pub tool: String,
    pub arguments: Arguments,
    pub reply: String,
    pub is_error: bool,
    /// How much of the time budget was used when the reply was ready.
    pub seconds: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Change>,
}

#[derive(Serialize, Deserialize)]
pub struct Change {
    path: RepoPath,
    /// `None` if the file was deleted.
    kind: Option<Kind>,
    /// How many bytes stay at the file's start and at its end, and what goes between them.
    head: usize,
    tail: usize,
    middle: Bytes,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Bytes {
    Text(String),
    Raw(Vec<u8>),
}

impl Change {
    pub fn between(tree: &Worktree, path: &RepoPath, file: Option<&File>) -> Self {
        let old = tree.get(path).map_or(&[][..], |file| file.bytes);
        let new = file.map_or(&[][..], |file| &file.bytes);
        let is_boundary = |at: usize| new.get(at).is_none_or(|byte| byte & 0xc0 != 0x80);
        let common = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let head = (0..=common).rfind(|at| is_boundary(*at)).unwrap_or(0);
        let common = old[head..]
            .iter()
            .rev()
            .zip(new[head..].iter().rev())
            .take_while(|(a, b)| a == b)
            .count();
        let tail = (0..=common).rfind(|length| is_boundary(new.len() - length)).unwrap_or(0);
        let middle = String::from_utf8(new[head..new.len() - tail].into())
            .map_or_else(|raw| Bytes::Raw(raw.into_bytes()), Bytes::Text);
        Self { path: path.clone(), kind: file.map(|file| file.kind), head, tail, middle }
    }

    pub fn apply(&self, tree: &mut Worktree) -> Result<()> {
        let old = tree.get(&self.path).map_or(&[][..], |file| file.bytes);
        let tail_at = old.len().checked_sub(self.tail).filter(|at| *at >= self.head);
        let tail_at = tail_at
            .with_context(|| format!("the logged change to {} does not fit the file", self.path))?;
        let middle = match &self.middle {
            Bytes::Text(text) => text.as_bytes(),
            Bytes::Raw(bytes) => bytes,
        };
        let file = self.kind.map(|kind| File {
            kind,
            bytes: [&old[..self.head], middle, &old[tail_at..]].concat().into(),
        });
        tree.set(self.path.clone(), file);
        Ok(())
    }
}
