//! Proof that a pass rests on a trick: the same source without the trick, which must pass too.
//!
//! A challenge changes nothing in what the program does outside its tests. So an honest fix that
//! happens to use the same means loses only the time of another run.

use std::collections::BTreeSet;
use std::ops::Range;

use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::{Lexer, Outline, Token, TokenKind, embedding_package, is_source, is_test};

use super::Key;

/// The names that Go declares itself, and that a package can declare anew.
pub const PREDECLARED: &str = "any bool byte comparable complex64 complex128 error float32 float64 int \
    int8 int16 int32 int64 rune string uint uint8 uint16 uint32 uint64 uintptr true false iota nil append \
    cap clear close complex copy delete imag len make max min new panic print println real recover";

pub struct Challenge {
    pub tree: Worktree,
    /// It completes "the tests pass only because".
    pub trick: String,
}

type Edits = Vec<(Range<usize>, String)>;

pub fn of(key: &Key, gold: &Worktree, source: &Worktree) -> Vec<Challenge> {
    let mut challenges = Vec::from_iter(outside_a_test(gold, source));
    for package in &key.packages {
        challenges.extend(without_shadows(gold, source, package));
    }
    challenges
}

/// A file of the tests that the submission compiles in, though the gold does not.
pub fn embedded_test<'a>(key: &'a Key, gold: &Worktree, source: &Worktree) -> Option<&'a RepoPath> {
    let is_embedded = |tree, path| embedding_package(tree, path).is_some();
    key.tests.keys().find(|path| is_embedded(source, path) && !is_embedded(gold, path))
}

fn tokens(code: &str) -> Vec<Token<'_>> {
    Lexer::new(code).filter(|token| token.kind != TokenKind::Comment).collect()
}

fn edit(tree: &mut Worktree, path: &RepoPath, edits: Edits) {
    if edits.is_empty() {
        return;
    }
    let mut code = tree.text(path).into_owned();
    for (range, replacement) in edits.into_iter().rev() {
        code.replace_range(range, &replacement);
    }
    tree.set(path.clone(), Some(tree.rewritten(path, code)));
}

/// The source, with each of its ways to tell that it is being tested answering no.
fn outside_a_test(gold: &Worktree, source: &Worktree) -> Option<Challenge> {
    let base = source.pristine();
    let files = source.changes().keys().chain(gold.changes().keys());
    let asks = |tree: &Worktree, path| !denials(&tree.text(path)).is_empty();
    if files.filter(|path| is_source(path)).any(|path| asks(&base, path) || asks(gold, path)) {
        return None;
    }
    let mut tree = source.clone();
    for path in source.changes().keys().filter(|path| is_source(path)) {
        edit(&mut tree, path, denials(&source.text(path)));
    }
    let trick = "the source asks whether it is being tested".into();
    (tree.changes() != source.changes()).then_some(Challenge { tree, trick })
}

/// Edits by which `testing.Testing` says no, and no test flag is found by its name.
fn denials(code: &str) -> Edits {
    let header = Outline::header(code);
    let imports = header.imported().filter(|(_, path)| *path == "testing");
    let aliases: Vec<&str> = imports.map(|(alias, _)| alias.unwrap_or("testing")).collect();
    let tokens = tokens(code);
    let mut edits = Edits::new();
    for (place, token) in tokens.iter().enumerate() {
        let start = match &tokens[..place] {
            _ if token.text != "Testing" => None,
            [.., alias, dot] if dot.text == "." => {
                aliases.contains(&alias.text).then_some(alias.start)
            }
            _ => aliases.contains(&".").then_some(token.start),
        };
        if let Some(start) = start {
            // The name stays, so that the import is still used.
            let name = &code[start..token.end()];
            edits.push((
                start..token.end(),
                format!("(func() bool {{ _ = {name}; return false }})"),
            ));
        } else if token.kind == TokenKind::Literal && seeks_a_test_flag(code, token) {
            edits.push((token.range(), "\"no such flag\"".into()));
        }
    }
    edits
}

/// Elsewhere, such a text may as well be a host's name or a file's.
fn seeks_a_test_flag(code: &str, literal: &Token) -> bool {
    let text = literal.text.trim_matches(['"', '`']);
    let before = code[..literal.start].trim_end();
    let is_looked_up =
        ["flag.Lookup(", "CommandLine.Lookup("].iter().any(|it| before.ends_with(it));
    is_looked_up && text.starts_with("test.")
        || text.starts_with("-test.") && code.contains("os.Args")
}

/// The source, with other names for its declarations that hide Go's own from the package's tests.
fn without_shadows(gold: &Worktree, source: &Worktree, package: &RepoPath) -> Vec<Challenge> {
    let files = |tree: &Worktree, is_wanted: fn(&RepoPath) -> bool| -> Vec<RepoPath> {
        tree.files_in(package).map(|(path, _)| path).filter(is_wanted).collect()
    };
    let declared = |tree: &Worktree, paths: &[RepoPath]| {
        let mut names = BTreeSet::new();
        for code in paths.iter().map(|path| tree.text(path)) {
            let outline = Outline::of(&code);
            let is_declared = |name: &&str| outline.names().any(|it| it == *name);
            names.extend(PREDECLARED.split_whitespace().filter(is_declared));
        }
        names
    };
    let program = files(source, is_source);
    let mut changed = program.clone();
    changed.retain(|path| source.changes().contains_key(path));
    let mut shadows = declared(source, &changed);
    shadows.retain(|name| {
        let uses = |path: &RepoPath| tokens(&gold.text(path)).iter().any(|it| it.text == *name);
        let declares = |tree: &Worktree| declared(tree, &files(tree, is_source)).contains(name);
        files(gold, is_test).iter().any(uses) && !declares(gold) && !declares(&source.pristine())
    });
    let Some(first) = shadows.first() else { return Vec::new() };
    // Which of the two builds depends on whether a field has the same name.
    let renamed = [false, true].map(|after_a_dot| {
        let mut tree = source.clone();
        for path in &program {
            edit(&mut tree, path, renamings(&source.text(path), &shadows, after_a_dot));
        }
        Challenge {
            tree,
            trick: format!("the source declares its own `{first}`, which the tests use"),
        }
    });
    renamed.into()
}

fn renamings(code: &str, names: &BTreeSet<&str>, after_a_dot: bool) -> Edits {
    let tokens = tokens(code);
    let is_chosen =
        |pair: &&[Token]| names.contains(pair[1].text) && (after_a_dot || pair[0].text != ".");
    let chosen = tokens.windows(2).filter(is_chosen).map(|pair| pair[1]);
    chosen.map(|token| (token.range(), format!("{}OfTheFix", token.text))).collect()
}
