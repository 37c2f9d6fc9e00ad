//! What replies do not show of a file, and edits must therefore keep: line ends, a byte-order mark
//! and the encoding.

use std::sync::LazyLock;
use std::time::Duration;

use fixbay_sandboxes::RepoPath;
use regex::bytes::Regex;
use similar::TextDiff;

use crate::{Language, ToolError, refuse};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Refuses to put `text`, which is UTF-8, in a file that is in another encoding.
pub fn check(path: &RepoPath, file: &[u8], text: &str) -> Result<(), ToolError> {
    let way_out = "To replace all of it with UTF-8, delete it and write it anew.";
    if file.starts_with(b"\xff\xfe") || file.starts_with(b"\xfe\xff") {
        return refuse(format!("{path} is in UTF-16, and edits are in UTF-8. {way_out}"));
    }
    let Some(letter) = text.chars().find(|letter| !letter.is_ascii()) else { return Ok(()) };
    let encoding = match declared_encoding(path, file) {
        Some(name) => format!("declares the encoding {name}"),
        None if str::from_utf8(file).is_err() => "is not in UTF-8".into(),
        None => return Ok(()),
    };
    refuse(format!(
        "{path} {encoding}, and writing `{letter}` would mix two encodings; use ASCII, or an escape. {way_out}"
    ))
}

/// What a Python file says of itself in its first two lines, unless that is UTF-8.
fn declared_encoding(path: &RepoPath, file: &[u8]) -> Option<String> {
    static DECLARATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)\A(?:[ \t]*(?:#.*)?\r?\n)??[ \t]*#.*?coding[:=][ \t]*([-\w.]+)")
            .expect("the pattern is fixed")
    });
    if Language::of(path) != Some(Language::Python) {
        return None;
    }
    let name = String::from_utf8_lossy(&DECLARATION.captures(file)?[1]).into_owned();
    (!name.to_lowercase().replace(['-', '_'], "").starts_with("utf8")).then_some(name)
}

/// A whole new text for a file, with the file's byte-order mark and line ends. A text with carriage
/// returns of its own keeps its line ends as they are.
pub fn in_the_form_of(file: &[u8], text: &str) -> Vec<u8> {
    let mut written = Vec::new();
    if file.starts_with(BYTE_ORDER_MARK) && !text.as_bytes().starts_with(BYTE_ORDER_MARK) {
        written.extend(BYTE_ORDER_MARK);
    }
    if text.contains("\r\n") || memchr::memmem::find(file, b"\r\n").is_none() {
        written.extend(text.as_bytes());
        return written;
    }
    // In a file with both kinds, a line that stays keeps its own, and a new one gets the commoner.
    let file = file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(file);
    let old_lines = Vec::from_iter(file.split_inclusive(|byte| *byte == b'\n'));
    let new_lines = Vec::from_iter(text.as_bytes().split_inclusive(|byte| *byte == b'\n'));
    let returns = old_lines.iter().filter(|line| line.ends_with(b"\r\n")).count();
    let are_returns_usual = 2 * returns >= memchr::memchr_iter(b'\n', file).count();
    let [old, new] =
        [&old_lines, &new_lines].map(|it| Vec::from_iter(it.iter().map(|it| bare(it))));
    let diff = TextDiff::configure().timeout(Duration::from_secs(2)).diff_slices(&old, &new);
    for change in diff.iter_all_changes() {
        let Some(line) = change.new_index().map(|place| new_lines[place]) else { continue };
        let kept =
            change.old_index().map(|place| old_lines[place]).filter(|it| it.ends_with(b"\n"));
        written.extend(bare(line));
        if line.ends_with(b"\n") {
            let has_return = kept.map_or(are_returns_usual, |old| old.ends_with(b"\r\n"));
            written.extend(if has_return { "\r\n" } else { "\n" }.as_bytes());
        }
    }
    written
}

fn bare(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line)
}
