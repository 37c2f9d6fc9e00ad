//! Colours for diffs, code and calls. Text is made visible first, so every escape code is fixbay's.

use std::io::{self, IsTerminal};
use std::sync::LazyLock;

use console::{Style, style};
use regex::{Captures, Regex};

use super::{print, visible, write_out};

/// One line at a time and for both languages, which is near enough for reading.
const TOKENS: &str = r#"(?x)
    (?<comment> //.* | (?:^|\s)\#.* )
  | (?<text> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' | `[^`]*` )
  | \b(?<keyword> and|as|assert|async|await|break|case|chan|class|const|continue|def|default|defer|elif|else
      |except|finally|for|from|func|go|if|import|in|interface|is|lambda|map|not|or|package|pass|raise|range
      |return|select|struct|switch|try|type|var|while|with|yield )\b"#;

fn code(line: &str) -> String {
    static PATTERN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(TOKENS).expect("the pattern is fixed"));
    let paint = |found: &Captures| match (found.name("comment"), found.name("text")) {
        (Some(_), _) => style(&found[0]).dim().to_string(),
        (_, Some(_)) => style(&found[0]).yellow().to_string(),
        _ => style(&found[0]).magenta().to_string(),
    };
    PATTERN.replace_all(line, paint).into()
}

fn reply(text: &str) -> String {
    let (mut in_hunk, mut is_code) = (false, false);
    let lines = text.lines().map(|line| {
        in_hunk = line.starts_with("@@ ") || in_hunk && line.starts_with([' ', '+', '-', '\\']);
        let rest = line.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let first = line.split(' ').next().unwrap_or_default();
        if !in_hunk && rest.len() < line.len() && rest.starts_with(['\t', ':', '-']) {
            let (number, rest) = line.split_at(line.len() - rest.len() + 1);
            return format!(
                "{}{}",
                style(number).dim(),
                if is_code { code(rest) } else { rest.into() }
            );
        }
        if !line.starts_with(' ') {
            is_code = first.ends_with(".go") || first.ends_with(".py");
        }
        let colour = match first {
            "@@" => Style::new().cyan(),
            _ if in_hunk && line.starts_with('+') => Style::new().green(),
            _ if in_hunk && line.starts_with('-') => Style::new().red(),
            "ok" | "Solved." | "solved:" => Style::new().green(),
            "FAIL" | "unsolved:" | "tampered:" => Style::new().red(),
            _ if ["--- FAIL", "--- ERROR", "Build failed", "Not solved"]
                .iter()
                .any(|it| line.starts_with(it)) =>
            {
                Style::new().red()
            }
            _ if is_code && !line.starts_with(' ') => Style::new().bold(),
            "diff" | "Edited" | "Created" | "Deleted" => Style::new().bold(),
            _ => Style::new(),
        };
        colour.apply_to(line).to_string()
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn print_painted(text: &str, paint: impl Fn(&str) -> String) -> io::Result<()> {
    match console::colors_enabled() {
        true => write_out((paint(&visible(text)) + "\n").as_bytes()),
        false => print(text),
    }
}

/// Prints a tool's reply, a diff or the grader's account.
pub fn print_reply(text: &str, is_error: bool) -> io::Result<()> {
    print_painted(text, |text| if is_error { style(text).red().to_string() } else { reply(text) })
}

pub fn print_heading(text: &str) -> io::Result<()> {
    print_painted(text, |text| style(text).bold().cyan().to_string())
}

/// A pipe gets the very bytes, so that the patch applies.
pub fn print_patch(patch: &[u8]) -> io::Result<()> {
    match io::stdout().is_terminal() {
        true => print_reply(String::from_utf8_lossy(patch).trim_end_matches('\n'), false),
        false => write_out(patch),
    }
}
