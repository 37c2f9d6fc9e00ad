//! `edit_file`: replace text that occurs once, write a whole file, or delete one.

use std::ops::Range;

use fixbay_sandboxes::{Kind, MAX_FILE_BYTES, RepoPath};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::go::Outline;
use crate::reply::{clip, line_of, list, missing, shorten};
use crate::{
    Arguments, Context, Effect, Language, Output, Tool, ToolError, arguments, diff, encoding,
    python, refuse,
};

pub const TOOL: Tool = Tool {
    name: "edit_file",
    description: "Replace text that occurs exactly once in any file; best for a few lines. Without \
                  `old_text` it writes the whole file. It does not format or fix imports.",
    read_only: false,
    needs_toolchain: false,
    is_slow: false,
    schema: arguments::schema::<Edit>,
    run,
};

#[derive(Deserialize, JsonSchema)]
struct Edit {
    path: String,
    /// Exactly as in the file, tabs included, without line numbers
    old_text: Option<String>,
    new_text: Option<String>,
    /// Delete the file
    #[serde(default)]
    delete: bool,
    /// Replace every occurrence
    #[serde(default)]
    all: bool,
}

const MAX_PLACES: usize = 1000;
const MAX_PLACES_NAMED: usize = 10;

fn run(context: &Context, arguments: Arguments) -> Result<Output, ToolError> {
    let edit: Edit = arguments::parse(arguments)?;
    let tree = context.tree;
    if edit.delete {
        return delete(context, &edit);
    }
    let path = tree.resolve(&edit.path)?;
    context.check_edit(&path)?;
    let Some(new) = edit.new_text else {
        return refuse(
            "`new_text` is required; send \"\" to remove `old_text`, or `delete` to remove the file",
        );
    };
    let before = tree.get(&path).map(|file| file.bytes);
    if let Some(bytes) = before {
        encoding::check(&path, bytes, &new)?;
    }
    let is_go_file = |bytes: &[u8]| {
        Language::of(&path) == Some(Language::Go)
            && !Outline::header(&String::from_utf8_lossy(bytes)).package.is_empty()
    };
    let after = match (edit.old_text.as_deref(), before) {
        // There is no undo, and this is nearly always a forgotten argument.
        (None, Some(bytes)) if is_go_file(bytes) && !is_go_file(new.as_bytes()) => {
            return refuse(format!(
                "without `old_text` this would replace all of {path}, and `new_text` has no package clause"
            ));
        }
        (None, Some(bytes)) => encoding::in_the_form_of(bytes, &new),
        (None, None) | (Some(""), None | Some([])) => new.into_bytes(),
        (Some(""), Some(_)) => {
            return refuse(format!("`old_text` is empty; leave it out to overwrite all of {path}"));
        }
        (Some(_), None) => return refuse(missing(tree, &path)),
        (Some(old), Some(bytes)) => {
            let (after, places) = replace(&path, bytes, old, &new, edit.all)?;
            if after != bytes {
                // The agent knows the change, and needs only to hear where it landed.
                tree.check_write(&path, after.len())?;
                let note = note(context.brief.language, &path, &after)
                    .map(|note| format!("\nNote: {note}"));
                let text = format!(
                    "Edited {path} {}{}",
                    describe(&path, &after, &places),
                    note.unwrap_or_default()
                );
                let file = tree.rewritten(&path, after);
                return Ok(Output { effect: Effect::Change(path, Some(file)), ..text.into() });
            }
            after
        }
    };
    let notes = Vec::from_iter(note(context.brief.language, &path, &after));
    diff::write(tree, path, &after, false, &notes)
}

fn delete(context: &Context, edit: &Edit) -> Result<Output, ToolError> {
    let tree = context.tree;
    if [&edit.old_text, &edit.new_text].into_iter().flatten().any(|text| !text.is_empty()) {
        return refuse(
            "`delete` removes the whole file; to remove `old_text`, send an empty `new_text` instead",
        );
    }
    let path = tree.resolve_folders(&edit.path)?;
    context.check_edit(&path)?;
    match tree.get(&path) {
        Some(file) => {
            let text = format!(
                "Deleted {}{path}",
                if file.kind == Kind::Symlink { "the link " } else { "" }
            );
            Ok(Output { effect: Effect::Change(path, None), ..text.into() })
        }
        None => refuse(missing(tree, &path)),
    }
}

/// The new bytes, and where in them the new text is.
fn replace(
    path: &RepoPath,
    bytes: &[u8],
    old: &str,
    new: &str,
    all: bool,
) -> Result<(Vec<u8>, Vec<Range<usize>>), ToolError> {
    // Replies do not show carriage returns, so an agent cannot be expected to send them.
    let with_crlf = |text: &str| text.replace("\r\n", "\n").replace('\n', "\r\n");
    let found = [with_crlf(old), old.into()]
        .into_iter()
        .map(|old| (occurrences(bytes, &old, all), old))
        .find(|(at, _)| !at.is_empty());
    let Some((places, old)) = found else {
        return refuse(format!(
            "`old_text` is not in {path}. {}",
            nearest(&String::from_utf8_lossy(bytes), old)
        ));
    };
    if places.len() > 1 && !all {
        let lines = list(places.iter().take(100).map(|at| line_of(bytes, *at)), 10);
        return refuse(format!(
            "`old_text` occurs more than once in {path}, at lines {lines}; add lines around the one you mean, or set `all`"
        ));
    } else if places.len() > MAX_PLACES || places.len() * new.len() > MAX_FILE_BYTES {
        return refuse(format!(
            "`all` may replace {MAX_PLACES} places with {} MB in all",
            MAX_FILE_BYTES >> 20
        ));
    }
    let (mut after, mut written, mut copied) = (Vec::new(), Vec::new(), 0);
    for at in places {
        let line_end = memchr::memchr(b'\n', &bytes[at..])
            .map(|offset| at + offset)
            .or(memchr::memrchr(b'\n', bytes));
        let is_crlf = line_end.is_some_and(|end| bytes[..end].ends_with(b"\r"));
        after.extend(&bytes[copied..at]);
        let start = after.len();
        after.extend(if is_crlf { with_crlf(new) } else { new.into() }.as_bytes());
        written.push(start..after.len());
        copied = at + old.len();
    }
    after.extend(&bytes[copied..]);
    Ok((after, written))
}

/// The first places. Overlapping ones make a text ambiguous, and cannot all be replaced.
fn occurrences(bytes: &[u8], text: &str, apart: bool) -> Vec<usize> {
    let from = |start: usize| Some(start + memchr::memmem::find(&bytes[start..], text.as_bytes())?);
    let (step, most) = if apart { (text.len(), MAX_PLACES + 1) } else { (1, 100) };
    std::iter::successors(from(0), |at| from(at + step)).take(most).collect()
}

/// Such as `at lines 10-12 in Parse`.
fn describe(path: &RepoPath, bytes: &[u8], places: &[Range<usize>]) -> String {
    let outline = Language::of(path)
        .zip(str::from_utf8(bytes).ok())
        .map(|(language, source)| language.outline(source));
    let described = places.iter().take(MAX_PLACES_NAMED).map(|place| {
        let [first, last] = [place.start, place.end.saturating_sub(1).max(place.start)]
            .map(|at| line_of(bytes, at));
        let lines =
            if first == last { format!("line {first}") } else { format!("lines {first}-{last}") };
        let holder = outline.as_ref().and_then(|outline| outline.enclosing(place.start));
        holder.map_or(lines.clone(), |(_, name)| format!("{lines} in {name}"))
    });
    let mut described: Vec<_> = described.collect();
    described.dedup();
    match places.len() {
        1 => format!("at {}", described[0]),
        many if many > MAX_PLACES_NAMED => {
            format!("in {many} places, first at {}", described.join(", "))
        }
        many => format!("in {many} places, at {}", described.join(", ")),
    }
}

/// Shows the lines that `wanted` was probably copied from.
fn nearest(source: &str, wanted: &str) -> String {
    let squeeze = |line: &str| shorten(line, 200).split_whitespace().collect::<String>();
    let lines: Vec<&str> = source.lines().collect();
    let squeezed: Vec<String> = lines.iter().map(|line| squeeze(line)).collect();
    let pattern: Vec<String> = wanted.trim().lines().take(30).map(squeeze).collect();
    let likeness = |start: usize| -> f64 {
        let pairs = squeezed[start..].iter().zip(&pattern);
        let alike = |line: &String, wanted: &String| match pattern.len() {
            _ if line.contains(wanted.as_str()) && (line.is_empty() || !wanted.is_empty()) => 1.0,
            1..=3 => strsim::sorensen_dice(line, wanted),
            _ => 0.0,
        };
        pairs.map(|(line, wanted)| alike(line, wanted)).sum::<f64>() / pattern.len().max(1) as f64
    };
    let best =
        (0..lines.len()).map(|start| (likeness(start), start)).min_by(|a, b| b.0.total_cmp(&a.0));
    match best.filter(|(likeness, _)| *likeness >= 0.5) {
        None => "Read the file again and copy the text exactly.".into(),
        Some((likeness, start)) => {
            let shown = (start + 1..).zip(&lines[start..]).take(pattern.len());
            let shown: String = shown.map(|(number, line)| format!("\n{number}\t{line}")).collect();
            let lead = if likeness == 1.0 {
                "White space differs; the file has:"
            } else {
                "The closest text is:"
            };
            clip(&format!("{lead}{shown}"), 3000, "read_file shows them")
        }
    }
}

fn note(task: Language, path: &RepoPath, bytes: &[u8]) -> Option<String> {
    let is_dropped = match task {
        Language::Go => {
            matches!(path.name(), "go.mod" | "go.sum" | "go.work")
                || path.parts().any(|part| part == "vendor")
        }
        Language::Python => matches!(path.name(), "conftest.py" | "pytest.ini"),
    };
    if is_dropped {
        return Some(
            "this change is dropped before grading, so the fix must work without it.".into(),
        );
    }
    let source = str::from_utf8(bytes).ok()?;
    match Language::of(path)? {
        Language::Go => {
            let outline = Outline::of(source);
            if outline.package.is_empty() {
                return Some("the file has no package clause now.".into());
            }
            let line = line_of(source, outline.fault?);
            Some(format!("the file does not parse now; check the brackets from line {line}."))
        }
        Language::Python => {
            let (at, message) = python::Outline::of(source).fault?;
            Some(format!(
                "the file does not parse now, at line {}: {message}.",
                line_of(source, at)
            ))
        }
    }
}
