//! An episode's log, `log.jsonl`, which is also where its edits are stored.
//!
//! A call and the changes it made are one line, so they reach the disk together or not at all, and
//! the episode's files after any call are the base with the lines up to it applied.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use fixbay_sandboxes::{File, FileRef, Kind, Placement, RepoPath, Worktree};
use fixbay_tools::Arguments;
use serde::{Deserialize, Serialize};

use crate::durable;
use crate::results::{Ending, Usage};

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Record {
    Call(Box<Call>),
    /// A reply from the built-in loop's model. The calls that it asks for follow it.
    Turn(Box<Turn>),
    /// A call that fixbay failed to carry out.
    Fault {
        tool: String,
    },
    /// A protocol's round has ended, and the files as they are now get a verdict of their own.
    Round {
        /// What the editor has to tell the model; `None` once the model is done.
        notes: Option<Vec<String>>,
    },
    /// A command that no agent has was used while the episode was open.
    Operator {
        command: String,
    },
    /// No more changes are taken. The verdict may still be to come.
    End {
        how: Ending,
    },
}

pub const LOG: &str = "log.jsonl";

/// The records so far, without waiting for a call that is under way.
pub fn read_log(folder: &Path) -> Result<Vec<Record>> {
    read_log_from(folder, &mut 0)
}

/// The records after the `read` bytes, which moves past them.
pub fn read_log_from(folder: &Path, read: &mut u64) -> Result<Vec<Record>> {
    let path = folder.join(LOG);
    let bytes = durable::read_lines(&path, *read)?;
    *read += bytes.len() as u64;
    let records =
        serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<_, _>>();
    records.with_context(|| format!("{} is damaged", path.display()))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Turn {
    pub time: jiff::Timestamp,
    /// All that the model was sent, where a protocol asked it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    pub text: String,
    pub reasoning: Option<String>,
    pub calls: Vec<AskedCall>,
    /// What the model was told, if it made no call that could be carried out.
    pub advice: Option<String>,
    /// Parts of the reply that only its provider understands, and wants back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub to_echo: Vec<serde_json::Value>,
    pub usage: Usage,
    pub seconds: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AskedCall {
    pub id: String,
    pub tool: String,
    pub arguments: Arguments,
}

#[derive(Clone, Serialize, Deserialize)]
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
    #[serde(flatten)]
    pub writes: Writes,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Writes {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    leftovers: Vec<Leftover>,
}

/// Something that `bash` left outside the graded tree, or that it has since cleared away.
#[derive(Clone, Serialize, Deserialize)]
struct Leftover {
    path: String,
    /// `None` where what the layers have at this path was deleted.
    kind: Option<Kind>,
    /// `None` once it is cleared away.
    bytes: Option<Bytes>,
}

/// The order in which leftovers are put back: a path's deletion, then the path, then what is in it.
fn place(placement: &Placement) -> (&str, bool) {
    (&placement.path, placement.file.is_some())
}

impl Writes {
    pub fn of_file(tree: &Worktree, path: &RepoPath, file: Option<&File>) -> Self {
        Self {
            changes: vec![Change::between(tree, path, file.map(File::as_ref))],
            leftovers: Vec::new(),
        }
    }

    /// What leads from one tree and its leftovers to another.
    pub fn between(before: (&Worktree, &[Placement]), after: (&Worktree, &[Placement])) -> Self {
        let paths: BTreeSet<_> =
            before.0.changes().keys().chain(after.0.changes().keys()).collect();
        let changed = paths.into_iter().filter(|path| before.0.get(path) != after.0.get(path));
        let mut changes: Vec<_> =
            changed.map(|path| Change::between(before.0, path, after.0.get(path))).collect();
        changes.sort_by_key(|change| change.kind.is_some());

        let [old, new] = [before.1, after.1]
            .map(|all| all.iter().map(|it| (place(it), it)).collect::<BTreeMap<_, _>>());
        let leftover = |placement: &Placement, is_there: bool| Leftover {
            path: placement.path.clone(),
            kind: placement.file.as_ref().map(|file| file.kind),
            bytes: is_there
                .then(|| Bytes::of(placement.file.as_ref().map_or(&[], |file| &file.bytes))),
        };
        let cleared = old
            .iter()
            .filter(|(place, _)| !new.contains_key(*place))
            .map(|(_, it)| leftover(it, false));
        let written = new
            .iter()
            .filter(|(place, it)| old.get(*place) != Some(it))
            .map(|(_, it)| leftover(it, true));
        Self { changes, leftovers: cleared.chain(written).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.leftovers.is_empty()
    }

    pub fn apply(&self, tree: &mut Worktree, leftovers: &mut Vec<Placement>) -> Result<()> {
        self.changes.iter().try_for_each(|change| change.apply(tree))?;
        for Leftover { path, kind, bytes } in &self.leftovers {
            let found = leftovers.binary_search_by(|it| place(it).cmp(&(path, kind.is_some())));
            let at = found.inspect(|at| drop(leftovers.remove(*at))).unwrap_or_else(|at| at);
            if let Some(bytes) = bytes.as_ref().map(Bytes::get).transpose()? {
                leftovers.insert(
                    at,
                    Placement {
                        path: path.clone(),
                        file: kind.map(|kind| File { kind, bytes: bytes.into() }),
                    },
                );
            }
        }
        Ok(())
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Change {
    path: RepoPath,
    /// `None` if the file was deleted.
    kind: Option<Kind>,
    /// How many bytes stay at the file's start and at its end, and what goes between them.
    head: usize,
    tail: usize,
    middle: Bytes,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Bytes {
    Text(String),
    Raw { base64: String },
}

impl Bytes {
    fn of(bytes: &[u8]) -> Self {
        str::from_utf8(bytes).map_or_else(
            |_| Self::Raw { base64: BASE64_STANDARD.encode(bytes) },
            |text| Self::Text(text.into()),
        )
    }

    fn get(&self) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Text(text) => text.clone().into(),
            Self::Raw { base64 } => BASE64_STANDARD.decode(base64)?,
        })
    }
}

impl Change {
    fn between(tree: &Worktree, path: &RepoPath, file: Option<FileRef>) -> Self {
        let old = tree.get(path).map_or(&[][..], |file| file.bytes);
        let new = file.map_or(&[][..], |file| file.bytes);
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
        let middle = Bytes::of(&new[head..new.len() - tail]);
        Self { path: path.clone(), kind: file.map(|file| file.kind), head, tail, middle }
    }

    fn apply(&self, tree: &mut Worktree) -> Result<()> {
        let old = tree.get(&self.path).map_or(&[][..], |file| file.bytes);
        let tail_at = old.len().checked_sub(self.tail).filter(|at| *at >= self.head);
        let tail_at = tail_at
            .with_context(|| format!("the logged change to {} does not fit the file", self.path))?;
        let middle = &self.middle.get()?[..];
        let file = self.kind.map(|kind| File {
            kind,
            bytes: [&old[..self.head], middle, &old[tail_at..]].concat().into(),
        });
        tree.set(self.path.clone(), file);
        Ok(())
    }
}
