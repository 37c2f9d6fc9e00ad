//! What Tab offers: commands, options, and the tree's paths and symbols.

use std::collections::BTreeSet;

use fixbay_sandboxes::Worktree;
use fixbay_tools::{Language, Toolset};
use rustyline::completion::{Completer, Pair, escape, extract_word, unescape};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};

use super::COMMANDS;
use super::words::{Grammar, find_tool};
use crate::terminal::visible;

const ESCAPE: Option<char> = Some('\\');

pub struct Helper {
    pub tools: Toolset,
    /// As of the last call. Tab must not wait for one that is under way.
    pub tree: Option<Worktree>,
}

impl Helper {
    fn candidates(
        &self,
        mut words: Vec<String>,
        named: Option<&str>,
        typed: &str,
    ) -> Option<BTreeSet<String>> {
        let tools = self.tools.0.iter().map(|tool| tool.name);
        let (parameter, path) = match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] | ["help"] => {
                let own = COMMANDS.iter().filter_map(|(usage, _)| usage.split(' ').next());
                return Some(tools.chain(own).map(|name| format!("{name} ")).collect());
            }
            ["edit"] => ("path".to_owned(), None),
            ["edit", path] => ("symbol".to_owned(), Some(path.to_owned())),
            _ => {
                let grammar = Grammar::of(find_tool(self.tools, &words.remove(0))?);
                if typed.starts_with('-') {
                    return Some(
                        grammar
                            .parameters
                            .iter()
                            .map(|it| format!("--{} ", it.name.replace('_', "-")))
                            .collect(),
                    );
                }
                // A word that nobody would type shows which parameter this one is for.
                words.push(named.map_or("\0".into(), |name| format!("{name}=\0")));
                let given = grammar.assign(words).ok()?;
                let (name, _) =
                    given.iter().find(|(_, value)| value.to_string().contains("\\u0000"))?;
                (name.clone(), given.get("path").and_then(|path| path.as_str()).map(String::from))
            }
        };
        match &*parameter {
            "path" | "paths" | "packages" | "tests" => self.paths(typed),
            "symbol" | "delete" => self.symbols(&path?),
            _ => None,
        }
    }

    fn paths(&self, typed: &str) -> Option<BTreeSet<String>> {
        let (tree, before) =
            (self.tree.as_ref()?, &typed[..typed.rfind('/').map_or(0, |at| at + 1)]);
        let folder = tree.resolve(before).ok()?;
        let entries = tree.files_under(&folder).filter_map(|(path, _)| {
            let inside = path.below(&folder)?;
            Some(
                inside
                    .split_once('/')
                    .map_or(format!("{before}{inside} "), |(name, _)| format!("{before}{name}/")),
            )
        });
        Some(entries.collect())
    }

    /// A method is offered with its type and without.
    fn symbols(&self, path: &str) -> Option<BTreeSet<String>> {
        let tree = self.tree.as_ref()?;
        let path = tree.resolve(path).ok()?;
        let files = tree
            .get(&path)
            .map(|file| (path.clone(), file))
            .into_iter()
            .chain(tree.files_in(&path));
        let names = files.filter_map(|(path, file)| {
            Some(Language::of(&path)?.outline(str::from_utf8(file.bytes).ok()?).names())
        });
        let both = |name: String| {
            [format!("{} ", name.rsplit('.').next().unwrap_or_default()), name + " "]
        };
        Some(names.flatten().flat_map(both).collect())
    }
}

impl Completer for Helper {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &rustyline::Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let (start, word) = extract_word(line, at, ESCAPE, char::is_whitespace);
        let (named, typed) =
            word.split_once('=').map_or((None, word), |(name, value)| (Some(name), value));
        let wanted = unescape(typed, ESCAPE);
        let found =
            shlex::split(&line[..start]).and_then(|words| self.candidates(words, named, &wanted));
        let pair = |candidate: String| {
            let (name, end) =
                candidate.strip_suffix(' ').map_or((&*candidate, ""), |name| (name, " "));
            let needs_escape = |letter| " \"'\\#".contains(letter);
            let replacement =
                escape(name.into(), ESCAPE, needs_escape, rustyline::completion::Quote::None) + end;
            Pair { display: visible(name), replacement }
        };
        Ok((
            at - typed.len(),
            found.into_iter().flatten().filter(|it| it.starts_with(&*wanted)).map(pair).collect(),
        ))
    }
}

impl Validator for Helper {
    /// Inside quotes, Enter starts another line.
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let line = context.input();
        let is_whole = shlex::split(line).is_some()
            || line.ends_with("\"}")
            || ["bash ", ":sh "].iter().any(|it| line.starts_with(it));
        Ok(if is_whole { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl rustyline::hint::Hinter for Helper {
    type Hint = String;
}

impl rustyline::highlight::Highlighter for Helper {}

impl rustyline::Helper for Helper {}
