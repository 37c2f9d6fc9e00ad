//! The hidden tests of one tree: built once, and run as often as a steady answer takes.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use fixbay_sandboxes::go::{BuildOptions, BuiltTests, Go, TestBinary, TestOptions, TestReport, names_pattern};
use fixbay_sandboxes::{Cancel, RepoPath, Worktree, host};

use super::Key;
use super::canary::Canary;
use crate::cache::Scratch;
use crate::grading::majority;
use crate::prepare::{GoEnvironment, Prepared};

/// A tree with a throwaway cache layer.
pub struct Bench {
    environment: Arc<GoEnvironment>,
    pub tree: Worktree,
    cache: PathBuf,
    pub cancel: Cancel,
    _scratch: Scratch,
}

impl Bench {
    pub fn new(prepared: &Prepared, tree: Worktree) -> Result<Self> {
        let scratch = prepared.cache.scratch()?;
        let cache = scratch.path().join("build");
        host::create_task_folder(&cache)?;
        Ok(Self {
            environment: prepared.go()?,
            tree,
            cache,
            cancel: Cancel::default(),
            _scratch: scratch,
        })
    }

    pub fn go(&self) -> Go<'_> {
        Go {
            env: &self.environment.kit.env,
            tree: &self.tree,
            own_cache: &self.cache,
            cancel: &self.cancel,
        }
    }
}

pub struct Suite {
    pub bench: Bench,
    pub canary: Canary,
    pub built: BuiltTests,
}

impl Suite {
    pub fn build(bench: Bench, key: &Key, packages: &BTreeSet<RepoPath>) -> Result<Self> {
        let (go, canary) = (bench.go(), Canary::new());
        let unseen: Vec<_> = packages
            .iter()
            .flat_map(|package| {
                canary.files(go.tree, package, &key.targets(&go.tree.pristine(), package))
            })
            .collect();
        let built = go.build_tests(&Vec::from_iter(packages.iter().cloned()), BuildOptions { unseen: &unseen, without_vet: false })?;
        Ok(Self { bench, canary, built })
    }

    pub fn binary(&self, package: &RepoPath) -> Option<&TestBinary> {
        self.built.binaries.iter().find(|binary| binary.package == *package)
    }

    /// Why the tests cannot all be run, to follow "the tests".
    pub fn build_failure(&self) -> Option<String> {
        match self.built.stopped {
            Some(end) => Some(format!(
                "did not build: the compiler {}",
                end.describe(&self.bench.go().env.limits)
            )),
            None if self.built.broken.is_empty() => None,
            None => Some(format!(
                "do not build: {}",
                self.built.messages.lines().next().unwrap_or("no module holds them")
            )),
        }
    }

    /// Runs a package's tests. The deciding run is last.
    pub fn run(
        &self,
        binary: &TestBinary,
        skip: Option<String>,
        passes: impl Fn(&TestReport) -> bool,
    ) -> Result<Vec<TestReport>> {
        let is_doubtful = |run: &TestReport| majority::is_doubtful(run.starved, run.end);
        majority::runs(|| self.run_once(binary, skip.clone()), passes, is_doubtful)
    }

    pub fn run_once(&self, binary: &TestBinary, skip: Option<String>) -> Result<TestReport> {
        Ok(self.bench.go().run_tests(binary, &self.canary.options(skip, false))?)
    }

    pub fn run_only(&self, binary: &TestBinary, tests: &[&String]) -> Result<TestReport> {
        Ok(self.bench.go().run_tests(
            binary,
            &TestOptions { run: names_pattern(tests.iter().copied()), ..TestOptions::default() },
        )?)
    }

    /// The run in which the canary must fail.
    pub fn run_canary(&self, binary: &TestBinary, skip: Option<String>) -> Result<TestReport> {
        Ok(self.bench.go().run_tests(binary, &self.canary.options(skip, true))?)
    }
}
