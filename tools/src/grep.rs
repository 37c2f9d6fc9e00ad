//! `grep`: matching lines by file, each under the declaration that holds it.

use std::ops::Range;

use fixbay_sandboxes::RepoPath;
use ignore::overrides::{Override, OverrideBuilder};
use regex::bytes::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::reply::{ROOM, count, is_binary, list, missing, shorten};
use crate::{Arguments, Context, Language, Output, Tool, ToolError, arguments, refuse};

pub const TOOL: Tool = Tool {
    name: "grep",
    description: "Search file contents line by line. Hits come grouped by file and declaration: source \
                  first, then tests, then other files. vendor/ is searched only when `path` is in it.",
    read_only: true,
    needs_toolchain: false,
    is_slow: false,
    schema: arguments::schema::<Search>,
    run,
};

#[derive(Deserialize, JsonSchema)]
struct Search {
    /// A regular expression without look-around or back-references
    pattern: String,
    /// A file or folder; default: everything
    path: Option<String>,
    /// Such as *.md, or !*test* to exclude
    glob: Option<String>,
    /// Take the pattern as plain text
    #[serde(default)]
    literal: bool,
    #[serde(default)]
    ignore_case: bool,
    /// Lines to show around each hit, up to 20
    #[serde(default)]
    context: usize,
}

const MAX_CONTEXT: usize = 20;
const MAX_HITS: usize = 80;
/// So that one file does not crowd out the others.
const MAX_HITS_OF_A_FILE: usize = 20;
/// For documents, data and generated code, when the source has hits too.
const MAX_HITS_OF_A_BYSTANDER: usize = 2;
const LINE_BYTES: usize = 160;
/// Leaves room to name the files whose hits were cut.
const HITS_ROOM: usize = ROOM - 1500;

struct Hits<'a> {
    path: RepoPath,
    bytes: &'a [u8],
    /// The first few matching lines, without their line ends.
    lines: Vec<Range<usize>>,
    total: usize,
}

/// In the order shown.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Source,
    Test,
    Bystander,
}

fn is_generated(bytes: &[u8]) -> bool {
    memchr::memmem::find(&bytes[..bytes.len().min(1000)], b"DO NOT EDIT").is_some()
}

fn run(context: &Context, arguments: Arguments) -> Result<Output, ToolError> {
    let search: Search = arguments::parse(arguments)?;
    let tree = context.tree;
    let root = tree.resolve(search.path.as_deref().unwrap_or_default().trim_end_matches("..."))?;
    if tree.get(&root).is_none() && !tree.is_folder(&root) {
        return refuse(missing(tree, &root));
    }
    let (regex, mut reply) = compile(&search)?;
    let glob = glob(search.glob.as_deref().unwrap_or_default())?;
    let is_vendored = |path: &RepoPath| path.parts().any(|part| part == "vendor");
    let is_wanted = |path: &RepoPath| {
        // A glob may be meant from the root or from `path`.
        let mut spellings = [path.as_str(), path.below(&root).unwrap_or_default()].into_iter();
        let passes = |spelling: &str| !glob.matched(spelling, false).is_ignore();
        (is_vendored(&root) || !is_vendored(path))
            && if glob.num_whitelists() > 0 { spellings.any(passes) } else { spellings.all(passes) }
    };
    let files =
        tree.get(&root).map(|file| (root.clone(), file)).into_iter().chain(tree.files_under(&root));
    let files: Vec<_> =
        files.filter(|(path, file)| file.kind.is_regular() && is_wanted(path)).collect();
    let searched = files.len();
    let mut found: Vec<Hits> =
        files.into_iter().filter_map(|(path, file)| find(&regex, path, file.bytes)).collect();
    if found.is_empty() {
        let hint = match &search.pattern {
            _ if searched == 0 && search.glob.is_some() => " No file's name fits `glob`.",
            _ if search.literal => "",
            pattern if pattern.contains(r"\|") => " Alternatives are written a|b.",
            pattern if pattern.contains(r"\n") => " A match cannot span lines.",
            _ => "",
        };
        return Ok(format!("{reply}No matches in {}.{hint}", count(searched, "file")).into());
    }
    let language = context.brief.language;
    let rank = |hits: &Hits| match language {
        _ if Language::of(&hits.path) != Some(language) || is_generated(hits.bytes) => {
            Rank::Bystander
        }
        _ if language.is_test(&hits.path) => Rank::Test,
        Language::Go if !crate::go::is_source(&hits.path) => Rank::Bystander,
        _ => Rank::Source,
    };
    found.sort_by_cached_key(rank);
    let has_source = rank(&found[0]) == Rank::Source;
    let total: usize = found.iter().map(|hits| hits.total).sum();
    let of_a_file =
        if total <= MAX_HITS { MAX_HITS } else { MAX_HITS_OF_A_FILE.max(MAX_HITS / found.len()) };
    let (mut allowed, mut cut) = (MAX_HITS, Vec::new());
    for hits in &found {
        let of_a_file = if has_source && allowed > 0 && rank(hits) == Rank::Bystander {
            MAX_HITS_OF_A_BYSTANDER
        } else {
            of_a_file
        };
        let shown = push_hits(
            &mut reply,
            hits,
            allowed.min(of_a_file),
            &regex,
            search.context.min(MAX_CONTEXT),
        );
        allowed = if shown == 0 { 0 } else { allowed - shown };
        if shown < hits.total {
            cut.push((hits.path.as_str(), hits.total - shown));
        }
    }
    if !cut.is_empty() {
        let rest = count(cut.iter().map(|(_, hits)| hits).sum(), "more line");
        let files =
            list(cut.iter().map(|(path, hits)| format!("{} ({hits})", shorten(path, 100))), 12);
        reply += &format!("[{rest} in {files}; narrow the pattern, path or glob]");
    }
    Ok(reply.trim_end().to_owned().into())
}

/// A pattern that is no regular expression, such as `Parse(`, was meant as plain text.
fn compile(search: &Search) -> Result<(Regex, String), ToolError> {
    if search.pattern.is_empty() || search.pattern.contains('\n') {
        return refuse("`pattern` must be one line, and not empty");
    }
    let build = |pattern: &str| {
        RegexBuilder::new(pattern)
            .case_insensitive(search.ignore_case)
            .multi_line(true)
            .crlf(true)
            .build()
    };
    let plain = || build(&regex::escape(&search.pattern));
    let built = match if search.literal { plain() } else { build(&search.pattern) } {
        Err(regex::Error::Syntax(message)) => {
            let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
            plain().map(|regex| (regex, format!("Searched as plain text ({cause}).\n")))
        }
        built => built.map(|regex| (regex, String::new())),
    };
    built.or_else(|_| refuse("`pattern` is too large; shorten it or its repetitions"))
}

fn glob(pattern: &str) -> Result<Override, ToolError> {
    let mut builder = OverrideBuilder::new("");
    let built = builder.add(pattern).and_then(|builder| builder.build());
    built.or_else(|error| refuse(format!("bad `glob`: {}", shorten(&error.to_string(), 300))))
}

fn line_around(bytes: &[u8], at: usize) -> Range<usize> {
    let start = memchr::memrchr(b'\n', &bytes[..at]).map_or(0, |newline| newline + 1);
    start..memchr::memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |newline| at + newline)
}

fn find<'a>(regex: &Regex, path: RepoPath, bytes: &'a [u8]) -> Option<Hits<'a>> {
    let mut hits = Hits { path, bytes, lines: Vec::new(), total: 0 };
    // Searching the whole file is quickest, until a match turns out to span lines.
    let (mut at, mut by_line) = (0, false);
    while at < bytes.len() {
        let found =
            if by_line { Some(at..at) } else { regex.find_at(bytes, at).map(|it| it.range()) };
        let Some(found) =
            found.filter(|found| found.start < bytes.len() || !bytes.ends_with(b"\n"))
        else {
            break;
        };
        let line = line_around(bytes, found.start);
        by_line |= found.end > line.end;
        at = line.end + 1;
        if !by_line || regex.is_match(&bytes[line.clone()]) {
            hits.total += 1;
            hits.lines.extend((hits.lines.len() < MAX_HITS).then_some(line));
        }
    }
    (hits.total > 0 && !is_binary(bytes)).then_some(hits)
}

/// Appends up to `most` hits of one file, and returns how many fitted.
fn push_hits(reply: &mut String, hits: &Hits, most: usize, regex: &Regex, context: usize) -> usize {
    if most == 0 {
        return 0;
    }
    let bytes = hits.bytes;
    let outline = Language::of(&hits.path)
        .and_then(|language| Some(language.outline(str::from_utf8(bytes).ok()?)));
    let (mut number, mut counted, mut printed, mut heading) = (1, 0, 0, None);
    for (index, hit) in hits.lines.iter().take(most).enumerate() {
        number += memchr::memchr_iter(b'\n', &bytes[counted..hit.start]).count();
        counted = hit.start;
        let mut text = if index == 0 { format!("{}\n", hits.path) } else { String::new() };
        let holder = outline.as_ref().and_then(|outline| {
            outline.enclosing(hit.end.saturating_sub(1)).or(outline.enclosing(hit.start))
        });
        let before = context.min(number - 1 - printed);
        if holder != heading {
            // A declaration's own first line needs no heading.
            let is_named = |(start, name): &(usize, String)| {
                let own = name.rsplit('.').next().unwrap_or_default().as_bytes();
                let is_preamble =
                    |line: &[u8]| line.trim_ascii().first().is_none_or(|it| b"/#@".contains(it));
                memchr::memmem::find(&bytes[hit.clone()], own).is_some()
                    && bytes[*start.min(&hit.start)..hit.start]
                        .split(|byte| *byte == b'\n')
                        .all(is_preamble)
                    && (!name.contains('.') || Language::of(&hits.path) == Some(Language::Go))
            };
            if !holder.as_ref().is_some_and(is_named) {
                text += &format!(
                    " in {}\n",
                    holder.as_ref().map_or("no declaration", |(_, name)| name)
                );
            }
            heading = holder;
        }
        let mut start = (0..before).fold(hit.start, |start, _| line_around(bytes, start - 1).start);
        for current in number - before..=number + context {
            if start >= bytes.len()
                || hits.lines.get(index + 1).is_some_and(|next| next.start == start)
            {
                break;
            }
            let line = line_around(bytes, start);
            let mark = if current == number { ':' } else { '-' };
            text += &format!(
                "{current}{mark} {}\n",
                excerpt(&bytes[line.clone()], regex, context == 0)
            );
            (start, printed) = (line.end + 1, current);
        }
        if reply.len() + text.len() > HITS_ROOM && !(index == 0 && reply.len() < 200) {
            return index;
        }
        *reply += &text;
    }
    hits.lines.len().min(most)
}

/// A line, or for a long one the part around its match.
fn excerpt(line: &[u8], regex: &Regex, trim: bool) -> String {
    let line = if trim { line.trim_ascii() } else { line.trim_ascii_end() };
    let start = regex
        .find(line)
        .filter(|it| it.end() > LINE_BYTES)
        .map_or(0, |it| it.start().saturating_sub(LINE_BYTES / 4));
    let part = String::from_utf8_lossy(&line[start..line.len().min(start + LINE_BYTES + 8)]);
    format!("{}{}", if start > 0 { "…" } else { "" }, shorten(&part, LINE_BYTES))
}
