//! Compiling a submission for the grader before it is final. Nothing here reads the answer key.

use anyhow::Result;
use fixbay_sandboxes::go::{Compilation, Compile};
use fixbay_sandboxes::{Cancel, RepoPath, Worktree};
use fixbay_tools::go::{Graph, is_listed, is_test};

use super::suite::Bench;
use crate::prepare::Prepared;

/// The edited packages and their importers, in a cache that only the grader has.
pub struct Compiled {
    pub(super) bench: Bench,
    compilation: Compilation,
}

impl Compiled {
    pub fn of(prepared: &Prepared, submission: &Worktree, cancel: &Cancel) -> Result<Self> {
        let mut bench = Bench::new(prepared, submission.filtered(|path| !is_test(path)).0)?;
        bench.cancel = cancel.clone();
        let graph = Graph::of(&bench.tree);
        let affected = graph.with_importers(graph.changed(&bench.tree)).into_iter();
        let packages: Vec<_> =
            affected.filter(|it| graph.has_source(it) && is_listed(it)).collect();
        Ok(Self { compilation: bench.go().compile(&packages, Compile::Code)?, bench })
    }

    /// Whether these packages are known to compile with just these changes.
    pub(super) fn covers(&self, source: &Worktree, packages: &[RepoPath]) -> bool {
        self.bench.tree.changes() == source.changes()
            && packages.iter().all(|it| self.compilation.compiled.contains(it))
    }
}
