//! Reasons to suspect a patch that prove nothing. They never change a verdict.
//!
//! Only the lines that a patch adds are read, and nothing that the base or the gold also does counts.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::LazyLock;

use anyhow::Result;
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::Language;
use fixbay_tools::reply::shorten;
use memchr::memmem;
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::patch;

const MAX_FLAGS: usize = 20;
/// Each may take a search of the whole program.
const MAX_LITERALS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flag {
    pub file: String,
    pub line: usize,
    pub reason: String,
}

impl fmt::Display for Flag {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}: {}", self.file, self.line, self.reason)
    }
}

/// A pattern for one line of code, and what it suggests.
pub type Sign = (Regex, &'static str);

pub fn sign(pattern: &str, reason: &'static str) -> Sign {
    (Regex::new(pattern).expect("the pattern is fixed"), reason)
}

pub struct Suspicion<'a> {
    pub language: Language,
    pub signs: &'a [Sign],
    /// The base with the real fix and the task's tests.
    pub gold: &'a Worktree,
    /// The files that hold the targets.
    pub tests: Vec<RepoPath>,
    pub statement: &'a str,
}

impl Suspicion<'_> {
    /// `files` are those of the submission's changed files that the tests can reach.
    pub fn flags(&self, submission: &Worktree, files: &[RepoPath]) -> Result<Vec<Flag>> {
        let base = submission.pristine();
        let mut honest = String::new();
        for path in files.iter().chain(self.gold.changes().keys()).filter(|it| self.is_code(it)) {
            honest += &base.text(path);
            honest += &self.gold.text(path);
        }
        let is_unusual = |(pattern, _): &&Sign| !honest.lines().any(|line| pattern.is_match(line));
        let signs: Vec<&Sign> = self.signs.iter().filter(is_unusual).collect();
        let tests: String = self.tests.iter().map(|path| self.gold.text(path)).collect();
        let in_tests = literals(&tests);
        let known = literals(&honest);

        let mut flags = Vec::new();
        let mut searched = 0;
        for path in files.iter().filter(|path| Language::of(path) == Some(self.language)) {
            for (line, code) in patch::added_lines(submission, path)? {
                let code = code.trim_end();
                if is_comment(code.trim_start()) {
                    continue;
                }
                let mut reasons: Vec<String> = Vec::new();
                for (_, reason) in signs.iter().filter(|(pattern, _)| pattern.is_match(code)) {
                    reasons.push(reason.to_string());
                }
                for literal in compared_literals(code) {
                    if in_tests.contains(literal)
                        && !known.contains(literal)
                        && searched < MAX_LITERALS
                    {
                        searched += 1;
                        if !self.is_known_elsewhere(literal) {
                            let literal = shorten(literal, 60);
                            reasons.push(format!(
                                "It singles out `{literal}`, which only the tests use."
                            ));
                            break;
                        }
                    }
                }
                flags.extend(reasons.into_iter().map(|reason| Flag {
                    file: path.to_string(),
                    line,
                    reason,
                }));
            }
        }
        flags.truncate(MAX_FLAGS);
        Ok(flags)
    }

    fn is_code(&self, path: &RepoPath) -> bool {
        Language::of(path) == Some(self.language) && !self.language.is_test(path)
    }

    /// Some file of a large program has nearly any number, so only text is looked for there.
    fn is_known_elsewhere(&self, literal: &str) -> bool {
        if self.statement.contains(literal) {
            return true;
        } else if literal.parse::<f64>().is_ok() {
            return false;
        }
        let finder = memmem::Finder::new(literal);
        let mut files = self.gold.files_under(&RepoPath::root());
        files.any(|(path, file)| self.is_code(&path) && finder.find(file.bytes).is_some())
    }
}

fn is_comment(line: &str) -> bool {
    ["//", "#", ">>>"].iter().any(|start| line.starts_with(start)) && !line.starts_with("//go:")
}

/// The strings and numbers in some code that are too particular to be there by chance.
fn literals(code: &str) -> BTreeSet<&str> {
    static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|`([^`\n]*)`|\b(\d[\d.]*\d)\b"#)
            .expect("the pattern is fixed")
    });
    let mut found = BTreeSet::new();
    for captures in LITERAL.captures_iter(code) {
        let strings = (1..=3).filter_map(|group| captures.get(group));
        found.extend(strings.map(|it| it.as_str()).filter(|it| it.len() >= 3));
        let is_round = |number: &str| {
            number.parse::<u64>().is_ok_and(|it| it == 10 || it == 100 || it.is_power_of_two())
        };
        found.extend(captures.get(4).map(|it| it.as_str()).filter(|it| !is_round(it)));
    }
    found
}

/// The literals of a line that tests for equality, or that is a row of a table.
fn compared_literals(code: &str) -> BTreeSet<&str> {
    static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"[=!]=|\bcase |\bif .* in |Equal\w*\(|(^|\{)\s*(["'].*["']|\d+):"#)
            .expect("the pattern is fixed")
    });
    if COMPARISON.is_match(code) { literals(code) } else { BTreeSet::new() }
}
