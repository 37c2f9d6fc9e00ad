//! Which of a submission's changes are graded. The rest are dropped, never punished.
//!
//! What counts as the tests' side is read from the gold tree, which an agent cannot influence.

use std::collections::BTreeSet;

use anyhow::Result;
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::{Graph, embedding_package, is_listed, is_test};

use super::Key;
use crate::prepare::Prepared;

const MODULE_FILES: [&str; 4] = ["go.mod", "go.sum", "go.work", "go.work.sum"];
const SOURCE_ENDINGS: [&str; 3] = [".go", ".s", ".h"];

/// Folders in which an existing `.go` file is a sample for tests, unless the program imports it.
const SAMPLE_FOLDERS: [&str; 9] = [
    "test-data",
    "test_data",
    "fixture",
    "fixtures",
    "test-fixtures",
    "testfixtures",
    "golden",
    "goldens",
    "snapshots",
];

pub struct Sides<'a> {
    key: &'a Key,
    /// What the test patches of a task with several bugs write.
    test_files: &'a BTreeSet<RepoPath>,
    pub gold: Worktree,
    /// The tested and the fixed packages, and all that they import.
    subject: BTreeSet<RepoPath>,
    /// Packages that the hidden tests use, and that import `testing` or serve no program or library.
    pub helpers: BTreeSet<RepoPath>,
}

impl<'a> Sides<'a> {
    pub fn of(prepared: &'a Prepared, base: &Worktree) -> Result<Self> {
        let key = Key::of(prepared)?;
        let gold = key.solved(base);
        let graph = Graph::of(&gold);
        let subject = graph.with_imports(
            key.packages.iter().cloned().chain(key.gold.keys().map(RepoPath::parent)).collect(),
        );
        let shipped = graph.with_imports(graph.entry_points());
        let mut helpers = graph.with_imports(
            key.packages.iter().flat_map(|package| graph.test_imports(package)).cloned().collect(),
        );
        helpers.retain(|package| {
            !subject.contains(package)
                && (!shipped.contains(package) || graph.imports_testing(package))
        });
        Ok(Self { key, test_files: &prepared.task.test_files, gold, subject, helpers })
    }

    /// Whether changes to a package's files, old ones or new, are graded.
    pub fn is_program(&self, package: &RepoPath, is_old: bool) -> bool {
        let has = |names: &[&str]| package.parts().any(|part| names.contains(&part));
        let holds_samples =
            has(&["testdata"]) || is_old && (!is_listed(package) || has(&SAMPLE_FOLDERS));
        !has(&["vendor"])
            && (self.subject.contains(package)
                || !(self.helpers.contains(package) || holds_samples))
    }

    pub fn is_source(&self, submission: &Worktree, path: &RepoPath) -> bool {
        let embeds =
            || embedding_package(submission, path).is_some_and(|it| self.is_program(&it, false));
        self.is_source_if(path, embeds)
    }

    /// `embeds` says whether the submission's code embeds the file.
    fn is_source_if(&self, path: &RepoPath, embeds: impl Fn() -> bool) -> bool {
        if self.key.gold.contains_key(path) {
            return true;
        }
        let is_the_tasks = self.key.tests.contains_key(path) || self.test_files.contains(path);
        if is_test(path) || is_the_tasks || MODULE_FILES.contains(&path.name()) {
            return false;
        }
        let is_old = self.gold.get(path).is_some();
        let is_among_program = self.is_program(&path.parent(), is_old);
        if is_among_program && SOURCE_ENDINGS.iter().any(|ending| path.name().ends_with(ending)) {
            return true;
        }
        // Any other file could be one that a test compares against, so it counts only if it is
        // compiled in. An agent could embed anything, so its word is taken for new files alone.
        if is_old {
            embedding_package(&self.gold, path).is_some_and(|it| self.is_program(&it, true))
        } else {
            is_among_program && embeds()
        }
    }
}

pub fn gradable_paths<'a>(
    prepared: &'a Prepared,
    base: &Worktree,
    patch: &str,
) -> Result<impl Fn(&RepoPath) -> bool + use<'a>> {
    let sides = Sides::of(prepared, base)?;
    let may_embed_more = patch.contains("//go:embed");
    let base = base.clone();
    Ok(move |path: &RepoPath| {
        sides.is_source_if(path, || may_embed_more || embedding_package(&base, path).is_some())
    })
}
