//! Which whole files an answer holds: by fixbay's reading, or by one of upstream's three.

use std::collections::BTreeMap;

use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::Outline;

use super::blocks::blocks;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Extractor {
    /// Copes with stuttered fences, missing files and backticks in the source
    #[default]
    Tolerant,
    /// Upstream's original rule, which gave its published figures
    Registered,
    /// That rule with stuttered fences repaired, as upstream rescored
    Strict,
    /// The same, and a missing file is unchanged
    Lenient,
}

const FENCE: &str = "```";
const OPENING: &str = "```go";

impl Extractor {
    pub fn files<'a>(
        self,
        answer: &str,
        wanted: &'a [RepoPath],
        tree: &Worktree,
    ) -> BTreeMap<&'a RepoPath, String> {
        let files = match self {
            Self::Tolerant => return tolerantly(answer, wanted, tree),
            Self::Registered => as_upstream(answer, wanted),
            Self::Strict | Self::Lenient => as_upstream(&without_stutter(answer), wanted),
        };
        if self == Self::Lenient || files.len() == wanted.len() { files } else { BTreeMap::new() }
    }
}

fn tolerantly<'a>(
    answer: &str,
    wanted: &'a [RepoPath],
    tree: &Worktree,
) -> BTreeMap<&'a RepoPath, String> {
    let mut whole = blocks(answer);
    // A snippet in an explanation is not the file, and neither is one that was cut off.
    whole.retain(|block| {
        let outline = Outline::of(&block.code);
        !outline.package.is_empty() && (block.is_closed || outline.fault.is_none())
    });
    // The last one stands, but one without a tag does not replace one with.
    whole.sort_by_key(|block| block.tag.is_some());
    whole.into_iter().filter_map(|block| Some((block.file(wanted, tree)?, block.code))).collect()
}

fn tag(line: &str) -> Option<&str> {
    let path = line.strip_prefix("//")?.trim_start().strip_prefix("file:")?.trim();
    Some(path).filter(|path| !path.is_empty() && !path.contains(char::is_whitespace))
}

fn without_stutter(answer: &str) -> String {
    let lines: Vec<&str> = answer.split_inclusive('\n').collect();
    let is_repeat = |at: usize| {
        at >= 2
            && lines[at].trim_end() == OPENING
            && tag(lines[at - 1]).is_some()
            && lines[at - 2].trim_end().ends_with(OPENING)
    };
    (0..lines.len()).filter(|at| !is_repeat(*at)).map(|at| lines[at]).collect()
}

/// A block ends at the next three backticks, wherever they are.
fn as_upstream<'a>(answer: &str, wanted: &'a [RepoPath]) -> BTreeMap<&'a RepoPath, String> {
    let (mut files, mut untagged, mut rest, mut from) = (BTreeMap::new(), Vec::new(), answer, 0);
    while let Some(at) = rest[from..].find(OPENING).map(|at| from + at) {
        from = at + OPENING.len();
        let (before, after) = (&rest[..at], &rest[from..]);
        let Some(line_end) = after[..after.len() - after.trim_start().len()].rfind('\n') else {
            continue;
        };
        let last_line = before
            .trim_end()
            .lines()
            .last()
            .filter(|_| before[before.trim_end().len()..].contains('\n'));
        let outer = last_line
            .and_then(|line| line.match_indices("//").find_map(|(at, _)| tag(&line[at..])));
        let body = &after[line_end + 1..];
        let inner = body.split_once('\n').and_then(|(first, others)| Some((tag(first)?, others)));
        let Some((code, after_block)) = inner.map_or(body, |(_, others)| others).split_once(FENCE)
        else {
            break;
        };
        match outer.or(inner.map(|(path, _)| path)) {
            Some(name) => {
                let namesake =
                    || wanted.iter().find(|path| name.rsplit('/').next() == Some(path.name()));
                files.extend(
                    wanted
                        .iter()
                        .find(|path| path.as_str() == name)
                        .or_else(namesake)
                        .map(|path| (path, code.to_owned())),
                );
            }
            None => untagged.push(code),
        }
        (rest, from) = (after_block, 0);
    }
    if let ([path], [code], true) = (wanted, &untagged[..], files.is_empty()) {
        files.insert(path, code.to_string());
    }
    files
}
