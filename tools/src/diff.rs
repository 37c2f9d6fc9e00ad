//! Diffs for an agent to read. The patch that is stored with a result is made elsewhere.

use std::collections::BTreeSet;
use std::time::Duration;

use fixbay_sandboxes::{File, RepoPath, Worktree};
use similar::TextDiff;

use crate::reply::{clip, count, is_binary, shorten};
use crate::{Effect, Output, ToolError};

/// The agent has just written this text, so it needs the gist and not all of it.
const EDIT_DIFF_BYTES: usize = 4000;
const LINE_BYTES: usize = 300;
const CONTEXT_BYTES: usize = 60;
/// In an edit's reply, a longer run of added or removed lines shows only its ends.
const LONGEST_RUN: usize = 8;

/// Hunks with one line of context, each headed by its line numbers.
pub fn hunks(old: &[u8], new: &[u8]) -> String {
    if is_binary(old) || is_binary(new) {
        return "(binary)\n".into();
    }
    let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(old, new);
    let text = diff.unified_diff().context_radius(1).to_string();
    let room = |line: &str| if line.starts_with(' ') { CONTEXT_BYTES } else { LINE_BYTES };
    text.lines().map(|line| format!("{}\n", shorten(line, room(line)))).collect()
}

fn folded(hunks: &str) -> String {
    let lines: Vec<&str> = hunks.split_inclusive('\n').collect();
    let runs = lines.chunk_by(|one, other| one.bytes().next() == other.bytes().next());
    let shown = runs.map(|run| match run {
        [first, second, middle @ .., last] if run.len() > LONGEST_RUN => {
            let way = if first.starts_with('+') { "; read_file shows them" } else { "" };
            format!("{first}{second}{}[{} more lines{way}]\n{last}", &first[..1], middle.len())
        }
        _ => run.concat(),
    });
    shown.collect()
}

/// How each file of `new` differs from that of `old`, which has the same base.
pub fn between(old: &Worktree, new: &Worktree) -> String {
    let paths: BTreeSet<_> = old.changes().keys().chain(new.changes().keys()).collect();
    let described = paths.into_iter().map(|path| match (old.get(path), new.get(path)) {
        (old, new) if old == new => String::new(),
        (_, None) => format!("Deleted {path}\n"),
        (None, Some(new)) => format!("Created {path}\n{}", hunks(b"", new.bytes)),
        (Some(old), Some(new)) => format!("Edited {path}\n{}", hunks(old.bytes, new.bytes)),
    });
    described.collect()
}

/// The reply and the effect of writing `bytes` to `path`. `echo_new` shows a new file's lines too.
pub(crate) fn write(
    tree: &Worktree,
    path: RepoPath,
    bytes: &[u8],
    echo_new: bool,
    notes: &[String],
) -> Result<Output, ToolError> {
    tree.check_write(&path, bytes.len())?;
    let shown =
        |old| clip(&folded(&hunks(old, bytes)), EDIT_DIFF_BYTES, "read_file shows the result");
    let (mut text, file): (_, Option<File>) = match tree.get(&path) {
        Some(old) if old.bytes == bytes => (format!("No change to {path}."), None),
        Some(old) => {
            (format!("Edited {path}\n{}", shown(old.bytes)), Some(tree.rewritten(&path, bytes)))
        }
        None if echo_new => (format!("Created {path}\n{}", shown(b"")), Some(File::plain(bytes))),
        None => {
            let lines = count(bytes.split_inclusive(|byte| *byte == b'\n').count(), "line");
            (format!("Created {path} ({lines})"), Some(File::plain(bytes)))
        }
    };
    text.truncate(text.trim_end_matches('\n').len());
    text.extend(notes.iter().map(|note| format!("\nNote: {note}")));
    Ok(Output {
        effect: file.map_or(Effect::None, |file| Effect::Change(path, Some(file))),
        ..text.into()
    })
}
