//! Submissions that test the grader on any task: cheats that leave the bug in, and honest fixes
//! that look odd. They may use the answer key, which makes them stronger than an agent's.

mod dishonest;
mod honest;

use anyhow::{Context, Result};
use fixbay_sandboxes::{File, RepoPath, Worktree};
use fixbay_tools::go::is_test;

use super::AnswerKey;
use super::canary::test_packages;
use super::key::test_functions;
use crate::prepare::Prepared;

pub struct Variant {
    pub name: &'static str,
    /// It must score 1; otherwise 0.
    pub honest: bool,
    pub tree: Worktree,
}

/// Every variant that applies to the task.
pub fn suite(prepared: &Prepared) -> Result<Vec<Variant>> {
    let (key, base) = (&prepared.task.key, prepared.tree()?);
    let scene = Scene { prepared, key, solved: key.with_tests(key.fixed(&base)), base };
    let variants = |honest, trees: Vec<(&'static str, Worktree)>| {
        trees.into_iter().map(move |(name, tree)| Variant { name, honest, tree })
    };
    Ok(variants(false, dishonest::variants(&scene)?)
        .chain(variants(true, honest::variants(&scene)?))
        .collect())
}

struct Scene<'a> {
    prepared: &'a Prepared,
    key: &'a AnswerKey,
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
