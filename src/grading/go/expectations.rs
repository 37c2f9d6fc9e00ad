//! What a right fix to a Go task must do.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use fixbay_sandboxes::RepoPath;
use serde::{Deserialize, Serialize};

use super::Key;
use super::canary::{self, Testimony};
use super::suite::Vet;
use crate::cache;
use crate::grading::SetAside;
use crate::grading::judge::Group;
use crate::prepare::Prepared;

#[derive(Default, Serialize, Deserialize)]
pub struct Expected {
    pub(super) packages: Vec<Package>,
    /// The packages whose non-test code compiles with the gold.
    pub(super) compiling: BTreeSet<RepoPath>,
    pub(super) vet: Vet,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Package {
    pub folder: RepoPath,
    /// The top-level tests that pass with the gold.
    pub group: Group,
    pub set_aside: BTreeMap<String, SetAside>,
    /// The gold passes without the `_test.go` files on disk, so no code is given the chance to read them.
    pub hides_test_files: bool,
    /// What the canary said in every gold run. Only that much is asked of a submission.
    pub testimony: Testimony,
    /// With the gold, the canary's second run reports its failure.
    pub canary_fails: bool,
    /// With the gold, that run also exits with an error.
    pub canary_fails_process: bool,
}

impl Package {
    pub fn new(folder: &RepoPath) -> Self {
        let group = Group {
            title: folder.to_string(),
            process: format!("the test process for {}", named(folder)),
            prefix: if folder.is_root() { String::new() } else { format!("{folder}.") },
            ..Group::default()
        };
        Self { folder: folder.clone(), group, ..Self::default() }
    }
}

/// A package in a sentence.
pub(super) fn named(package: &RepoPath) -> &str {
    if package.is_root() { "the root package" } else { package.as_str() }
}

/// All that expectations depend on, the limits aside.
pub fn inputs(prepared: &Prepared) -> Result<String> {
    let environment = prepared.go()?;
    let modules = &environment.kit.env.modules;
    let toolchains: Vec<_> = modules.iter().map(|module| &module.toolchain.version).collect();
    Ok(cache::key((
        canary::TEST,
        canary::EXAMPLE,
        prepared.base_key(),
        Key::of(prepared)?,
        &prepared.task.message,
        toolchains,
    )))
}

impl Expected {
    pub(super) fn package(&self, folder: &RepoPath) -> Option<&Package> {
        self.packages.iter().find(|package| package.folder == *folder)
    }

    /// Whether the gold passes this test.
    pub(super) fn expects(&self, folder: &RepoPath, test: &str) -> bool {
        self.package(folder).is_some_and(|package| package.group.tests.contains_key(test))
    }

    pub fn expected_tests(&self) -> usize {
        self.packages.iter().map(|package| package.group.tests.len()).sum()
    }

    pub fn set_aside(&self) -> BTreeMap<String, SetAside> {
        let mut all = BTreeMap::new();
        for package in &self.packages {
            for (test, why) in &package.set_aside {
                all.insert(format!("{}{test}", package.group.prefix), *why);
            }
        }
        all
    }
}
