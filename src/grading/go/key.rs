//! A Go task's answer key: the fixed files, and the hidden tests.

use std::collections::{BTreeMap, BTreeSet};

use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::{is_test, test_functions};
use serde::Serialize;

use crate::prepare::Prepared;

#[derive(Serialize)]
pub struct Key {
    /// The packages whose tests judge.
    pub(super) packages: BTreeSet<RepoPath>,
    pub(super) gold: BTreeMap<RepoPath, String>,
    pub(super) tests: BTreeMap<RepoPath, String>,
    fail_to_pass: Vec<String>,
}

impl Key {
    pub fn new(
        packages: BTreeSet<RepoPath>,
        gold: BTreeMap<RepoPath, String>,
        tests: BTreeMap<RepoPath, String>,
        fail_to_pass: Vec<String>,
    ) -> Self {
        Self { packages, gold, tests, fail_to_pass }
    }

    pub(super) fn of(prepared: &Prepared) -> &Self {
        let crate::grading::Key::Go(key) = &prepared.task.key.0 else {
            unreachable!("the task is in Go")
        };
        key
    }

    pub fn fixed(&self, base: &Worktree) -> Worktree {
        with_files(base.pristine(), &self.gold)
    }

    pub fn with_tests(&self, tree: Worktree) -> Worktree {
        with_files(tree, &self.tests)
    }

    /// The top-level tests of `package` that the fix is about, and that can never be set aside:
    /// those that the row names, or else those that the commit added or changed, or else all in
    /// the files that it touched.
    pub(super) fn targets(&self, base: &Worktree, package: &RepoPath) -> BTreeSet<String> {
        if !self.fail_to_pass.is_empty() {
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
        let old = base.files_in(package).filter(|(path, _)| is_test(path));
        let old: BTreeSet<_> = old
            .flat_map(|(_, file)| test_functions(&String::from_utf8_lossy(file.bytes)))
            .collect();
        let new = self.tests.iter().filter(|(path, _)| path.parent() == *package);
        let (changed, same): (Vec<_>, Vec<_>) =
            new.flat_map(|(_, text)| test_functions(text)).partition(|test| !old.contains(test));
        let targets = if changed.is_empty() { same } else { changed };
        targets.into_iter().map(|(name, _)| name).collect()
    }
}

fn with_files(mut tree: Worktree, files: &BTreeMap<RepoPath, String>) -> Worktree {
    for (path, text) in files {
        let file = tree.rewritten(path, text);
        tree.set(path.clone(), Some(file));
    }
    tree
}
