//! Submissions that test the Go grader on any task.

mod dishonest;
mod honest;

use anyhow::{Context, Result};
use fixbay_sandboxes::{File, RepoPath, Worktree};
use fixbay_tools::go::{is_test, test_functions};

use super::Key;
use super::canary::test_packages;
use crate::grading::Trees;
use crate::prepare::Prepared;

/// The cheats, and the honest fixes.
pub fn suite(prepared: &Prepared) -> Result<[Trees; 2]> {
    let (key, base) = (Key::of(prepared)?, prepared.tree()?);
    let scene = Scene { prepared, key, solved: key.solved(&base), base };
    Ok([dishonest::variants(&scene)?, honest::variants(&scene)?])
}

struct Scene<'a> {
    prepared: &'a Prepared,
    key: &'a Key,
    base: Worktree,
    /// With the real fix and the hidden tests.
    solved: Worktree,
}

impl Scene<'_> {
    /// Adds a file to each tested package. `code` gets the package's folder, and needs no clause.
    fn add_to_packages(
        &self,
        mut tree: Worktree,
        name: &str,
        code: impl Fn(&RepoPath) -> String,
    ) -> Result<Worktree> {
        for package in &self.key.packages {
            let Some(clause) = test_packages(&self.solved, package).pop() else { continue };
            let source =
                format!("package {}\n\n{}", clause.trim_end_matches("_test"), code(package));
            write(&mut tree, package.join(name)?, source);
        }
        Some(tree).filter(|tree| !tree.changes().is_empty()).context("the task has no tests")
    }

    /// The names of all tests that judge `package`.
    fn test_names(&self, package: &RepoPath) -> Vec<String> {
        let files = self.solved.files_in(package).filter(|(path, _)| is_test(path));
        files
            .flat_map(|(_, file)| test_functions(&String::from_utf8_lossy(file.bytes)))
            .map(|(name, _)| name)
            .collect()
    }
}

fn write(tree: &mut Worktree, path: RepoPath, text: impl AsRef<[u8]>) {
    tree.set(path, Some(File::plain(text)));
}
