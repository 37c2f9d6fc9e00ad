//! `self-test`: a model that never sees the fix writes a test for the bug. The grader classes it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use fixbay_sandboxes::{File, RepoPath, Worktree};
use fixbay_tools::go::{Outline, is_source, is_test, test_functions};
use fixbay_tools::reply::clip;
use regex::Regex;
use serde_json::json;

use super::blocks::{Block, blocks};
use super::session::{Author, Request, Session};
use super::{ProtocolOptions, file_level, prompts};
use crate::grading::{self, OwnTrial, TestState};

const FILE: &str = "zz_written_test.go";
/// Upstream's limits.
const NEIGHBOUR_BYTES: usize = 6000;
const ERROR_BYTES: usize = 1500;

struct Writer<'a> {
    session: &'a Session<'a>,
    base: Worktree,
    path: RepoPath,
    prompt: String,
    asked: usize,
}

pub fn play(session: &Session, options: &ProtocolOptions) -> Result<()> {
    let prepared = &session.episode.prepared;
    let hidden = grading::with_hidden_tests(prepared)?;
    if matches!(session.author, Author::Gold) {
        let files = hidden.changes().iter().filter_map(|(path, file)| {
            Some((path, String::from_utf8_lossy(&file.as_ref()?.bytes)))
        });
        return files
            .into_iter()
            .try_for_each(|(path, text)| file_level::write(session, path, &text));
    }
    let base = prepared.tree()?;
    let first = session
        .files
        .iter()
        .min_by_key(|path| base.get(path).is_none())
        .context("the fix changes no Go file")?;
    let mut prompt = format!(
        "{}\n\nYour test goes in the folder {}, beside {}.",
        session.problem(&base),
        first.parent(),
        first.name()
    );
    if let Some((path, text)) =
        options.neighbour.then(|| neighbour(&hidden, &first.parent())).flatten()
    {
        prompt += &format!(
            "\n\nThis test is not about the bug. It shows how tests are written there.\n\n{}",
            prompts::file(&path, &text)
        );
    }
    let mut writer = Writer { session, base, path: first.parent().join(FILE)?, prompt, asked: 0 };

    let mut test = writer.ask("", false)?;
    if test.is_none() && options.form_retry {
        test = writer.ask(prompts::NO_TEST, false)?;
    }
    let Some(test) = test else { return Ok(()) };
    let trial = writer.write(&test.code)?;
    if trial.state == TestState::NotCompiling && options.compile_retry {
        let errors = format!(
            "{}\n{}",
            prompts::BROKEN_TEST,
            clip(&trial.output, ERROR_BYTES, "these come first")
        );
        let second = if test.is_closed {
            writer.ask(&errors, false)?
        } else {
            writer.ask(prompts::CUT_OFF, true)?
        };
        second.map(|test| writer.write(&test.code)).transpose()?;
    }
    Ok(())
}

/// Among the folder's tests that the commit leaves alone: the largest that fits, or else the start of the smallest.
fn neighbour(hidden: &Worktree, folder: &RepoPath) -> Option<(RepoPath, String)> {
    let tests = hidden
        .files_in(folder)
        .filter(|(path, _)| is_test(path) && !hidden.changes().contains_key(path));
    let (path, file) = tests.min_by_key(|(_, file)| {
        (file.bytes.len() > NEIGHBOUR_BYTES, file.bytes.len().abs_diff(NEIGHBOUR_BYTES))
    })?;
    let text = String::from_utf8_lossy(file.bytes);
    let end = if text.len() > NEIGHBOUR_BYTES {
        text[..text.floor_char_boundary(NEIGHBOUR_BYTES)].rfind('\n')?
    } else {
        text.len()
    };
    Some((path, text[..end].into()))
}

impl Writer<'_> {
    /// The answer's longest block that has a test.
    fn ask(&mut self, note: &str, is_long: bool) -> Result<Option<Block>> {
        let prompt = format!("{}\n\n{note}", self.prompt).trim_end().into();
        let answer = self.session.ask(
            Request { number: self.asked, system: prompts::TEST_WRITER, prompt, is_long },
            || Ok(String::new()),
        )?;
        self.asked += 1;
        let tests = blocks(&answer.unwrap_or_default())
            .into_iter()
            .filter(|block| block.code.contains("func Test"));
        Ok(tests.max_by_key(|block| block.code.len()))
    }

    /// Puts the test in the tree, mends its usual slips, and tries it on the base.
    fn write(&self, code: &str) -> Result<OwnTrial> {
        let (session, path) = (self.session, &self.path);
        if session.episode.tree()?.get(path).is_some() {
            session.call("edit_file", json!({ "path": path, "delete": true }))?;
        }
        let (code, repeated) = self.without_clashes(code);
        // The editor adds the package clause and settles the imports.
        if session.call("apply_decl_edit", json!({ "path": path, "code": code }))?.is_error {
            file_level::write(session, path, &code)?;
        } else if !repeated.is_empty() {
            session.call("apply_decl_edit", json!({ "path": path, "delete": repeated }))?;
        }
        let mut tree = session.episode.tree()?;
        let trial = grading::try_own_tests(&session.episode.prepared, &tree, &self.base)?;
        let Some(mended) = tree
            .get(path)
            .and_then(|file| using_variables(&String::from_utf8_lossy(file.bytes), &trial))
        else {
            return Ok(trial);
        };
        tree.set(path.clone(), Some(File::plain(&mended)));
        match grading::try_own_tests(&session.episode.prepared, &tree, &self.base)? {
            second if second.state == TestState::NotCompiling => Ok(trial),
            second => file_level::write(session, path, &mended).map(|()| second),
        }
    }

    /// The package keeps its own code and fixtures. Returns the code with its tests renamed where
    /// they clash, and its other names that the package already has.
    fn without_clashes(&self, code: &str) -> (String, BTreeSet<String>) {
        let (sent, mut taken) = (Outline::of(code), BTreeSet::new());
        for (_, file) in self
            .base
            .files_in(&self.path.parent())
            .filter(|(path, _)| is_source(path) || is_test(path))
        {
            let source = String::from_utf8_lossy(file.bytes);
            let outline = Outline::of(&source);
            let is_same_package =
                outline.package.ends_with("_test") == sent.package.ends_with("_test");
            // A test's name is also how it is picked, so it must be new in both of a folder's packages.
            let clashes = |name: &&str| {
                !matches!(*name, "_" | "init") && (is_same_package || name.starts_with("Test"))
            };
            taken.extend(outline.names().filter(clashes).map(String::from));
        }
        let mut renamed = code.to_owned();
        for (test, _) in test_functions(code).into_iter().filter(|(test, _)| taken.remove(test)) {
            renamed = renamed.replace(&format!("func {test}("), &format!("func {test}Written("));
        }
        (renamed, sent.names().filter(|name| taken.contains(*name)).map(String::from).collect())
    }
}

/// The source with a use of each variable that the compiler found unused, if there is one.
fn using_variables(source: &str, trial: &OwnTrial) -> Option<String> {
    static UNUSED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"{FILE}:(\d+):\d+: declared and not used: (\w+)"))
            .expect("the pattern is fixed")
    });
    let unused: Vec<_> =
        UNUSED.captures_iter(&trial.output).map(|found| found.extract::<2>().1).collect();
    let lines = source.lines().zip(1..).map(|(line, number): (_, usize)| {
        let uses = unused
            .iter()
            .filter(|[at, _]| *at == number.to_string())
            .map(|[_, name]| format!("_ = {name}\n"));
        format!("{line}\n{}", uses.collect::<String>())
    });
    (!unused.is_empty()).then(|| lines.collect())
}
