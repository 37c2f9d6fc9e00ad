//! `read_file`: numbered lines, one declaration, a file's outline, or a folder's listing.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fixbay_sandboxes::{Kind, RepoPath, Worktree};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::language::Outline;
use crate::reply::{ROOM, clip, count, did_you_mean, is_binary, line_of, missing, shorten};
use crate::{Arguments, Context, Language, Output, Tool, ToolError, arguments, refuse};

pub const TOOL: Tool = Tool {
    name: "read_file",
    description: "Read a file as numbered lines, or list a folder. For source, `symbol` and `outline` cost far \
                  less than the whole file.",
    read_only: true,
    needs_toolchain: false,
    is_slow: false,
    schema: arguments::schema::<Read>,
    run,
};

#[derive(Deserialize, JsonSchema)]
struct Read {
    /// Relative to the repository's root, which is "."
    path: String,
    /// First line, from 1
    start_line: Option<usize>,
    /// Last line, included
    end_line: Option<usize>,
    /// Show only this declaration: F, T, T.M or a method's name. `path` may be its folder
    symbol: Option<String>,
    /// List the declarations and their lines
    #[serde(default)]
    outline: bool,
}

const LINE_BYTES: usize = 1000;
const SIGNATURE_BYTES: usize = 160;
/// How much to show of a file that is too long for one reply, when no lines were asked for.
const FIRST_PAGE_LINES: usize = 120;

fn run(context: &Context, arguments: Arguments) -> Result<Output, ToolError> {
    let read: Read = arguments::parse(arguments)?;
    let tree = context.tree;
    let path = tree.resolve(&read.path)?;
    let symbol = read.symbol.as_deref().filter(|symbol| !symbol.trim().is_empty());
    let text = match (tree.get(&path), symbol) {
        (None, _) if !tree.is_folder(&path) => return refuse(missing(tree, &path)),
        (None, Some(symbol)) => declaration(tree, &path, &path, symbol)?,
        (None, None) if read.outline => package_outline(tree, &path),
        (None, None) => listing(tree, &path, read.start_line.unwrap_or(1)),
        (Some(file), _) if file.kind == Kind::Submodule => {
            format!("{path} is a git submodule; its files are not here.")
        }
        (Some(file), _) if is_binary(file.bytes) => {
            format!("{path} is a binary file of {} bytes.", file.bytes.len())
        }
        (Some(_), _) if (symbol.is_some() || read.outline) && Language::of(&path).is_none() => {
            return refuse(
                "`symbol` and `outline` need a Go or Python file; use start_line and end_line, or grep",
            );
        }
        (Some(_), Some(symbol)) => declaration(tree, &path, &path.parent(), symbol)?,
        (Some(file), None)
            if read.outline
                && let Some(language) = Language::of(&path) =>
        {
            outline(&path, language, &String::from_utf8_lossy(file.bytes), &read)
        }
        (Some(file), None) => lines(&path, &String::from_utf8_lossy(file.bytes), &read)?,
    };
    Ok(text.into())
}

/// The source files directly in a folder.
fn sources<'a>(
    tree: &'a Worktree,
    folder: &RepoPath,
) -> impl Iterator<Item = (RepoPath, Language, Cow<'a, str>)> + use<'a> {
    tree.files_in(folder).filter_map(|(path, file)| {
        Language::of(&path).map(|language| (path, language, String::from_utf8_lossy(file.bytes)))
    })
}

/// Appends the lines that fit in a reply, and returns the first that did not.
fn push_numbered(reply: &mut String, source: &str, lines: RangeInclusive<usize>) -> Option<usize> {
    let alone = lines.start() == lines.end();
    for (number, line) in lines.clone().zip(source.lines().skip(lines.start() - 1)) {
        let shown = shorten(line, if alone { ROOM - 1500 } else { LINE_BYTES });
        if reply.len() + shown.len() > ROOM {
            return Some(number);
        }
        *reply += &format!("\n{number}\t{shown}");
        if shown != line {
            *reply += &format!(
                "[{} bytes; {}]",
                line.len(),
                if alone { "grep shows any part" } else { "read it alone for more" }
            );
        }
    }
    None
}

fn lines(path: &RepoPath, source: &str, read: &Read) -> Result<String, ToolError> {
    let total = source.lines().count();
    let first = read.start_line.unwrap_or(1).max(1);
    let asked_last = read.end_line.filter(|line| *line > 0);
    if total == 0 {
        return Ok(format!("{path} is empty."));
    } else if first > total {
        return refuse(format!("start_line is {first}, but {path} has {}", count(total, "line")));
    } else if asked_last.is_some_and(|last| last < first) {
        return refuse("end_line is before start_line");
    }
    let wanted_last = asked_last.unwrap_or(total).min(total);
    let is_blind =
        read.start_line.is_none() && asked_last.is_none() && source.len() + total * 4 > ROOM;
    let last = if is_blind { wanted_last.min(FIRST_PAGE_LINES) } else { wanted_last };
    let mut reply = format!("{path} ({})", count(total, "line"));
    let next = push_numbered(&mut reply, source, first..=last).unwrap_or(last + 1);
    if next <= wanted_last {
        let otherwise =
            if Language::of(path).is_some() { ", or use outline or symbol" } else { "" };
        reply += &format!("\n[cut; go on with start_line={next}{otherwise}]");
    }
    Ok(reply)
}

/// Looks in `path`, and then in the rest of `package`.
fn declaration(
    tree: &Worktree,
    path: &RepoPath,
    package: &RepoPath,
    symbol: &str,
) -> Result<String, ToolError> {
    let mut files: Vec<_> = sources(tree, package).collect();
    files.sort_by_key(|(file, language, _)| (file != path, language.is_test(file)));
    let mut reply = String::new();
    let mut known = Vec::new();
    for (file, language, source) in files {
        let outline = language.outline(&source);
        for excerpt in outline.excerpts(symbol) {
            reply += &format!("{}{file}", if reply.is_empty() { "" } else { "\n\n" });
            let mut shown = 0;
            for range in excerpt {
                let lines =
                    line_of(&*source, range.start).max(shown + 1)..=line_of(&*source, range.end);
                shown = *lines.end();
                if let Some(next) = push_numbered(&mut reply, &source, lines) {
                    return Ok(format!(
                        "{reply}\n[cut; go on with start_line={next} end_line={shown}]"
                    ));
                }
            }
        }
        if file == *path && !reply.is_empty() {
            break;
        }
        known.extend(outline.names());
    }
    match did_you_mean(symbol, known.iter().map(String::as_str)) {
        _ if !reply.is_empty() => Ok(reply),
        hint => {
            let hint = if hint.is_empty() {
                "; try grep, which also sees fields and other packages"
            } else {
                &hint
            };
            refuse(format!(
                "no declaration `{}` in the folder `{package}`{hint}",
                shorten(symbol, 200)
            ))
        }
    }
}

fn outline(path: &RepoPath, language: Language, source: &str, read: &Read) -> String {
    let outline = language.outline(source);
    let package = match &outline {
        Outline::Go(outline) => format!("package {}, ", outline.package),
        Outline::Python(_) => String::new(),
    };
    let mut reply = format!("{path} ({package}{})", count(source.lines().count(), "line"));
    let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', source.as_bytes()).collect();
    for (code, signature) in outline.signatures() {
        let [first, last] =
            [code.start, code.end].map(|at| line_ends.partition_point(|end| *end < at) + 1);
        if last < read.start_line.unwrap_or(0)
            || read.end_line.is_some_and(|end| end > 0 && first > end)
        {
            continue;
        } else if reply.len() > ROOM - SIGNATURE_BYTES {
            return format!("{reply}\n[cut; go on with outline and start_line={first}]");
        }
        let lines = if first == last { first.to_string() } else { format!("{first}-{last}") };
        reply += &format!("\n{lines}\t{}", shorten(&signature, SIGNATURE_BYTES));
    }
    reply
}

/// The names that each non-test file of a package declares.
fn package_outline(tree: &Worktree, folder: &RepoPath) -> String {
    let files = sources(tree, folder)
        .filter(|(path, language, _)| language.is_test(folder) || !language.is_test(path));
    let lines: Vec<String> = files
        .map(|(path, language, source)| {
            format!("{}: {}", path.name(), language.outline(&source).names().join(" "))
        })
        .collect();
    if lines.is_empty() {
        listing(tree, folder, 1)
    } else {
        clip(&lines.join("\n"), ROOM, "outline one file")
    }
}

fn listing(tree: &Worktree, folder: &RepoPath, first: usize) -> String {
    let mut folders: BTreeMap<String, usize> = BTreeMap::new();
    let mut files = Vec::new();
    for (path, file) in tree.files_under(folder) {
        let name = path.below(folder).unwrap_or_default();
        match (name.split_once('/'), file.kind) {
            (Some((inner, _)), _) => *folders.entry(inner.into()).or_default() += 1,
            (None, Kind::Symlink) => {
                files.push(format!("{name} -> {}", String::from_utf8_lossy(file.bytes)))
            }
            (None, Kind::Submodule) => files.push(format!("{name} (submodule)")),
            (None, _) => files.push(format!("{name} {}K", file.bytes.len().div_ceil(1024))),
        }
    }
    let entries = folders
        .iter()
        .map(|(name, files)| format!("{name}/ {}", count(*files, "file")))
        .chain(files);
    let mut reply = format!("{folder}/");
    for (number, entry) in (1..).zip(entries).skip(first.saturating_sub(1)) {
        if reply.len() + entry.len() > ROOM {
            return format!("{reply}\n[cut; go on with start_line={number}]");
        }
        reply += &format!("\n{entry}");
    }
    reply
}
