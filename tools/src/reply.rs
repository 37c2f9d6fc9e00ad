//! Keeping replies short and helpful: the size limit, cuts that announce themselves, and hints.

use std::borrow::Cow;
use std::fmt::Display;

use fixbay_sandboxes::{RepoPath, Worktree};

/// No reply is longer. Some clients cut or hide a larger one.
pub const MAX_BYTES: usize = 10_000;

/// What a tool may fill, leaving room to say what was cut.
pub(crate) const ROOM: usize = MAX_BYTES - 500;

/// `text`, or its start and an ellipsis.
pub fn shorten(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(max_bytes)]).into()
    }
}

/// The whole lines of `text` that fit, then how many were cut and `advice` on getting them.
pub fn clip(text: &str, max_bytes: usize, advice: &str) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    let room = text.floor_char_boundary(max_bytes.saturating_sub(advice.len() + 40));
    let kept = text[..room].rfind('\n').unwrap_or(room);
    format!("{}\n[{} more lines cut; {advice}]", &text[..kept], text[kept..].trim().lines().count())
}

/// Up to `most` items with commas, then a count of the rest.
pub fn list(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown =
        items.by_ref().take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

/// `1 line`, `2 lines`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `; did you mean …?` for the candidate that is closest to `wanted`, or nothing if none is close.
pub fn did_you_mean<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let wanted = shorten(wanted, 200).to_lowercase();
    let likeness = |candidate: &str| {
        let candidate = shorten(candidate, 200).to_lowercase();
        let last = candidate.rsplit('.').next().unwrap_or_default();
        [&candidate, last]
            .map(|it| strsim::normalized_damerau_levenshtein(&wanted, it))
            .into_iter()
            .fold(0.0, f64::max)
    };
    let ranked = candidates.into_iter().map(|candidate| (likeness(candidate), candidate));
    let best = ranked.filter(|(likeness, _)| *likeness >= 0.6).min_by(|a, b| b.0.total_cmp(&a.0));
    best.map(|(_, candidate)| format!("; did you mean `{candidate}`?")).unwrap_or_default()
}

/// Says that `path` does not exist, and what to try.
pub(crate) fn missing(tree: &Worktree, path: &RepoPath) -> String {
    if tree.changes().contains_key(path) {
        return format!("{path} does not exist any more: you deleted it");
    }
    let files = tree.files_under(&RepoPath::root()).map(|(file, _)| file);
    let namesakes: Vec<_> = files.filter(|file| file.name() == path.name()).collect();
    let folder = path.ancestors().find(|folder| tree.is_folder(folder)).unwrap_or_default();
    let nearby: Vec<_> = tree.files_in(&folder).map(|(file, _)| file).collect();
    match did_you_mean(path.as_str(), nearby.iter().map(RepoPath::as_str)) {
        _ if !namesakes.is_empty() => {
            format!("{path} does not exist; there is {}", list(namesakes, 5))
        }
        hint if hint.is_empty() => {
            format!("{path} does not exist; read_file on `{folder}` lists what does")
        }
        hint => format!("{path} does not exist{hint}"),
    }
}

/// Whether to treat bytes as data rather than text, by git's rule.
pub(crate) fn is_binary(bytes: &[u8]) -> bool {
    memchr::memchr(0, &bytes[..bytes.len().min(8000)]).is_some()
}

/// The line that holds a byte, from 1.
pub fn line_of(text: impl AsRef<[u8]>, at: usize) -> usize {
    memchr::memchr_iter(b'\n', &text.as_ref()[..at]).count() + 1
}
