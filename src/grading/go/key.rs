//! A Go task's answer key: the fixed files, and the hidden tests.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::{is_test, target, test_functions};
use serde::Serialize;

use super::bugs::Targets;
use crate::grading::{self, Bug};
use crate::prepare::{NotNow, Prepared};

#[derive(Serialize)]
pub struct Key {
    /// The packages whose tests judge.
    pub(in crate::grading) packages: BTreeSet<RepoPath>,
    pub(in crate::grading) gold: BTreeMap<RepoPath, String>,
    pub(super) tests: BTreeMap<RepoPath, String>,
    fail_to_pass: Vec<String>,
    /// Empty unless the task is in CodeWalk's style.
    pub(super) bugs: Vec<Targets>,
}

impl Key {
    pub fn new(
        packages: BTreeSet<RepoPath>,
        gold: BTreeMap<RepoPath, String>,
        tests: BTreeMap<RepoPath, String>,
        fail_to_pass: Vec<String>,
    ) -> Self {
        Self { packages, gold, tests, fail_to_pass, bugs: Vec::new() }
    }

    pub fn of(prepared: &Prepared) -> Result<&Self> {
        match &prepared.task.key.0 {
            grading::Key::Go(key) => Ok(key),
            grading::Key::GoBugs(_, read) if let Some(key) = read.get() => Ok(key),
            grading::Key::GoBugs(bugs, read) => {
                Self::of_bugs(prepared, bugs).map(|key| read.get_or_init(|| key))
            }
            grading::Key::Python(_) => unreachable!("the task is in Go"),
        }
    }

    /// Its tests are in the base too.
    fn of_bugs(prepared: &Prepared, bugs: &[Bug]) -> Result<Self> {
        let fixed = grading::fixed(prepared)?;
        let text = |path: &RepoPath| match fixed.get(path).map(|file| str::from_utf8(file.bytes)) {
            Some(Ok(text)) => Ok((path.clone(), text.to_owned())),
            _ => Err(NotNow(format!("with the gold, {path} is missing or is not text"))),
        };
        let by_package = |bug: &Bug| {
            let mut targets = Targets::new();
            for (package, test) in bug.targets.iter().filter_map(|id| target(id)) {
                targets.entry(package).or_default().push(test.into());
            }
            targets
        };
        let bugs: Vec<Targets> = bugs.iter().map(by_package).collect();
        Ok(Self {
            packages: bugs.iter().flat_map(Targets::keys).cloned().collect(),
            gold: fixed.changes().keys().map(text).collect::<Result<_, _>>()?,
            tests: prepared
                .task
                .test_files
                .iter()
                .filter(|path| is_test(path))
                .flat_map(text)
                .collect(),
            fail_to_pass: Vec::new(),
            bugs,
        })
    }

    pub fn target_ids(&self, base: &Worktree) -> Vec<String> {
        let (tree, mut ids) = (self.with_tests(base.clone()), Vec::new());
        for package in &self.packages {
            let targets = self.targets(base, package);
            for (path, file) in tree.files_in(package).filter(|(path, _)| is_test(path)) {
                let tests = test_functions(&String::from_utf8_lossy(file.bytes)).into_iter();
                ids.extend(
                    tests
                        .filter(|(name, _)| targets.contains(name))
                        .map(|(name, _)| format!("{path}::{name}")),
                );
            }
        }
        ids
    }

    pub fn fixed(&self, base: &Worktree) -> Worktree {
        with_files(base.pristine(), &self.gold)
    }

    /// The base with the real fix and the hidden tests.
    pub fn solved(&self, base: &Worktree) -> Worktree {
        self.with_tests(self.fixed(base))
    }

    pub fn with_tests(&self, tree: Worktree) -> Worktree {
        with_files(tree, &self.tests)
    }

    /// The top-level tests of `package` that the fix is about, and that can never be set aside:
    /// those that the row names, or else those that the commit added or changed, or else all in
    /// the files that it touched.
    pub(super) fn targets(&self, base: &Worktree, package: &RepoPath) -> BTreeSet<String> {
        if !self.bugs.is_empty() {
            return self
                .bugs
                .iter()
                .filter_map(|bug| bug.get(package))
                .flatten()
                .cloned()
                .collect();
        } else if !self.fail_to_pass.is_empty() {
            // The row gives no packages, so a name belongs to those whose hidden files declare it.
            let declared: Vec<_> = self
                .tests
                .iter()
                .flat_map(|(path, text)| {
                    test_functions(text).into_iter().map(|(name, _)| (name, path.parent()))
                })
                .collect();
            let is_here = |name: &&str| {
                let mut homes = declared.iter().filter(|(other, _)| other == name).peekable();
                homes.peek().is_none() || homes.any(|(_, home)| home == package)
            };
            let names = self.fail_to_pass.iter().filter_map(|name| name.split('/').next());
            return names.filter(is_here).map(String::from).collect();
        }
        let own = self.tests.iter().filter(|(path, _)| path.parent() == *package);
        tests_added(base, package, own.map(|(_, text)| text.as_str()))
    }
}

/// The tests that these new files of `package` add or change, or else all that they hold.
pub(super) fn tests_added<'a>(
    base: &Worktree,
    package: &RepoPath,
    sources: impl Iterator<Item = &'a str>,
) -> BTreeSet<String> {
    let old = base.files_in(package).filter(|(path, _)| is_test(path));
    let old: BTreeSet<_> =
        old.flat_map(|(_, file)| test_functions(&String::from_utf8_lossy(file.bytes))).collect();
    let (changed, same): (Vec<_>, Vec<_>) =
        sources.flat_map(test_functions).partition(|test| !old.contains(test));
    let tests = if changed.is_empty() { same } else { changed };
    tests.into_iter().map(|(name, _)| name).collect()
}

fn with_files(mut tree: Worktree, files: &BTreeMap<RepoPath, String>) -> Worktree {
    for (path, text) in files {
        let file = tree.rewritten(path, text);
        tree.set(path.clone(), Some(file));
    }
    tree
}
