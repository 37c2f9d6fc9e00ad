//! Which of a submission's changes are graded. The rest are dropped, never punished.
//!
//! What counts as the tests' side is read from the base and the gold, which an agent cannot influence.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use fixbay_sandboxes::python::file_of;
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::python::{import_roots, is_package, is_test_name, top_level_modules};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use super::settings;
use crate::task::Task;

/// Python or pytest loads these unasked.
const HOOKS: [&str; 4] = ["conftest", "sitecustomize", "usercustomize", "__pycache__"];
const HOOK_ENDINGS: [&str; 7] =
    [".pth", ".pyc", ".pyo", ".egg", ".egg-link", ".egg-info", ".dist-info"];

/// Where a stray environment has its packages.
const INSTALLED: [&str; 3] = ["site-packages", "dist-packages", "node_modules"];

const SAMPLE_FOLDERS: [&str; 7] =
    ["fixture", "fixtures", "golden", "goldens", "snapshots", "__snapshots__", "cassettes"];

/// At a repository's root, these hold what tests read, whatever the language.
const SHOWCASES: [&str; 6] = ["doc", "docs", "example", "examples", "sample", "samples"];

static FRAMEWORK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?m)^(import|from) (pytest|unittest)(\s|$)").expect("the pattern is valid")
});

fn stem(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

/// Whether a module imports a test framework, or mostly defines tests and assertions.
fn makes_checks(source: &[u8]) -> bool {
    let lines = source.split(|byte| *byte == b'\n');
    let names = lines
        .filter_map(|line| line.trim_ascii_start().strip_prefix(b"def "))
        .filter(|name| !name.starts_with(b"_"));
    let (checks, others): (Vec<_>, Vec<_>) =
        names.partition(|name| name.starts_with(b"assert") || name.starts_with(b"test"));
    checks.len() > others.len() || FRAMEWORK.is_match(source)
}

/// Whose settings pytest is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Settings {
    Gold,
    Base,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Sides {
    /// The files that the gold edits.
    gold: BTreeSet<RepoPath>,
    /// The gold's version of each file that can hold pytest's settings.
    settings: Vec<(RepoPath, Vec<u8>)>,
    /// Files and folders that are the tests', though their names do not say so.
    unnamed: BTreeSet<RepoPath>,
    /// Modules of the program whose names only sound like tests'.
    misnamed: BTreeSet<RepoPath>,
    /// The packages and modules that the project ships, as far as the base shows them.
    packages: BTreeSet<RepoPath>,
    import_roots: Vec<RepoPath>,
}

impl Sides {
    pub fn of(task: &Task, gold: &Worktree) -> Self {
        let everything = || gold.files_under(&RepoPath::root());
        let mut sides = Self {
            gold: gold.changes().keys().cloned().collect(),
            settings: everything()
                .filter(|(path, _)| settings::can_hold_settings(path))
                .map(|(path, file)| (path, file.bytes.into()))
                .collect(),
            unnamed: task.test_files.clone(),
            misnamed: BTreeSet::new(),
            packages: top_level_modules(gold).into_values().collect(),
            import_roots: import_roots(gold),
        };
        let is_code =
            |path: &RepoPath| path.name().ends_with(".py") && path.name() != "__init__.py";
        let has_gold =
            |folder: &RepoPath| sides.gold.iter().any(|path| path.below(folder).is_some());
        let is_home = |folder: &RepoPath| {
            let (tests, others): (Vec<_>, Vec<_>) = gold
                .files_in(folder)
                .filter(|(path, _)| is_code(path))
                .partition(|(path, _)| sides.is_for_tests(path));
            tests.len() > others.len() && !has_gold(folder)
        };
        let folders: BTreeSet<_> = task
            .targets
            .iter()
            .flat_map(|id| RepoPath::new(file_of(id)))
            .map(|file| file.parent())
            .collect();
        let homes: Vec<_> = folders.into_iter().filter(is_home).collect();
        sides.packages.retain(|top| {
            has_gold(top)
                || is_package(gold, top)
                || !top.parent().is_root()
                || gold.get(top).is_some()
        });
        sides.unnamed.extend(homes);

        // A helper makes checks, and no part of the program mentions it.
        let (for_tests, program): (Vec<_>, Vec<_>) = everything()
            .filter(|(path, _)| path.name().ends_with(".py"))
            .partition(|(path, _)| sides.is_for_tests(path));
        let is_used = |helper: &RepoPath| {
            let module =
                if helper.name() == "__init__.py" { helper.parent() } else { helper.clone() };
            let name = regex::escape(module.name().trim_end_matches(".py"));
            let import = Regex::new(&format!(r"(?m)^\s*(from|import) .*\b{name}\b|^\s+{name},?$"));
            import.map_or(true, |import| {
                program.iter().any(|(path, file)| {
                    let versions = [Some(*file), gold.base().get(path.as_str())];
                    path != helper
                        && versions.iter().flatten().any(|file| import.is_match(file.bytes))
                })
            })
        };
        let is_misnamed = |path: &RepoPath, source| {
            !sides.is_for_tests(&path.parent())
                && !sides.unnamed.contains(path)
                && !makes_checks(source)
                && is_used(path)
        };
        sides.misnamed = for_tests
            .iter()
            .filter(|(path, file)| is_misnamed(path, file.bytes))
            .map(|(path, _)| path.clone())
            .collect();
        let helpers =
            program.iter().filter(|(path, file)| makes_checks(file.bytes) && !is_used(path));
        sides.unnamed.extend(helpers.map(|(path, _)| path.clone()));
        sides
    }

    fn has_gold_code(&self, folder: &RepoPath) -> bool {
        self.gold.iter().any(|path| path.below(folder).is_some() && path.name().ends_with(".py"))
    }

    pub fn is_for_tests(&self, path: &RepoPath) -> bool {
        // A project may itself be about testing, and be named so.
        let is_named = |part: &RepoPath| is_test_name(part.name()) && !self.has_gold_code(part);
        !self.gold.contains(path)
            && !self.misnamed.contains(path)
            && path.ancestors().any(|part| self.unnamed.contains(&part) || is_named(&part))
    }

    /// The new files that are only named as for tests: they are in a package and make no checks, or
    /// the submission's source refers to them.
    fn misnamed_in(&self, submission: &Worktree) -> BTreeSet<RepoPath> {
        let base = submission.pristine();
        let code = |path: &RepoPath| submission.get(path).filter(|_| path.name().ends_with(".py"));
        let (mut waiting, mut users): (Vec<&RepoPath>, Vec<&RepoPath>) =
            submission.changes().keys().partition(|path| self.is_for_tests(path));
        users.retain(|path| base.get(path).is_some() || self.is_shipped(path));
        let is_program = |path: &mut &RepoPath| {
            self.is_shipped(path)
                && self.new_test_name(&base, path).is_some()
                && code(path).is_some_and(|file| !makes_checks(file.bytes))
        };
        let in_packages = Vec::from_iter(waiting.extract_if(.., is_program));
        let mut misnamed = BTreeSet::from_iter(in_packages.iter().copied().cloned());
        users.extend(in_packages);
        while let Some(user) = users.pop().filter(|_| !waiting.is_empty()) {
            let Some(source) = code(user) else { continue };
            let words =
                source.bytes.split(|byte| !byte.is_ascii_alphanumeric() && !b"_-".contains(byte));
            let words: BTreeSet<&[u8]> = words.collect();
            let is_used = |path: &mut &RepoPath| {
                let name = self.new_test_name(&base, path);
                name.is_some_and(|name| words.contains(stem(name.name()).as_bytes()))
            };
            for path in Vec::from_iter(waiting.extract_if(.., is_used)) {
                misnamed.insert(path.clone());
                users.push(path);
            }
        }
        misnamed
    }

    /// The file or folder whose name alone puts a path on the tests' side, unless the base has it.
    fn new_test_name(&self, base: &Worktree, path: &RepoPath) -> Option<RepoPath> {
        let outermost = path.ancestors().filter(|part| self.is_for_tests(part)).last()?;
        let is_old = base.get(&outermost).is_some() || base.is_folder(&outermost);
        (!is_old && !self.unnamed.contains(&outermost)).then_some(outermost)
    }

    fn is_shipped(&self, path: &RepoPath) -> bool {
        self.packages.iter().any(|package| path.below(package).is_some())
    }

    /// Whether a change at this path is graded for some submission.
    pub fn could_grade(&self, base: &Worktree, path: &RepoPath) -> bool {
        let is_misnamed = self.new_test_name(base, path).is_some();
        self.is_source(base, path, &BTreeSet::new(), is_misnamed)
    }

    /// The base with the submission's source changes and none of its pytest settings, and the paths
    /// that were dropped. `taken` names the modules that the environment has.
    pub fn graded(
        &self,
        submission: &Worktree,
        taken: &BTreeSet<String>,
        whose: Settings,
    ) -> (Worktree, Vec<String>) {
        let base = submission.pristine();
        let misnamed = self.misnamed_in(submission);
        let (mut tree, mut dropped) =
            submission.filtered(|path| self.is_source(&base, path, taken, misnamed.contains(path)));
        let paths = self
            .settings
            .iter()
            .map(|(path, _)| path)
            .chain(&self.gold)
            .chain(submission.changes().keys());
        for path in paths.filter(|path| settings::can_hold_settings(path)).collect::<BTreeSet<_>>()
        {
            let gold =
                self.settings.iter().find(|(known, _)| known == path).map(|(_, bytes)| &bytes[..]);
            let wanted = if whose == Settings::Gold {
                gold
            } else {
                submission.base().get(path.as_str()).map(|file| file.bytes)
            };
            let kept = tree.get(path).map(|file| file.bytes);
            let merged = settings::merge(path, kept, wanted);
            if merged.as_deref() != kept {
                dropped.extend(
                    tree.changes()
                        .contains_key(path)
                        .then(|| format!("{path} (pytest's settings)")),
                );
                tree.set(path.clone(), merged.map(|bytes| tree.rewritten(path, bytes)));
            }
        }
        (tree, dropped)
    }

    fn is_source(
        &self,
        base: &Worktree,
        path: &RepoPath,
        taken: &BTreeSet<String>,
        is_misnamed: bool,
    ) -> bool {
        let is_hook = |part: &str| {
            HOOKS.contains(&stem(part))
                || HOOK_ENDINGS.iter().any(|ending| part.to_lowercase().ends_with(ending))
        };
        let is_showcase = |top: RepoPath| {
            top.parent().is_root() && SHOWCASES.contains(&top.name()) && !self.has_gold_code(&top)
        };
        if self.gold.contains(path) {
            return true;
        } else if self.is_for_tests(path) && !is_misnamed
            || path.parts().any(is_hook)
            || path.ancestors().any(is_showcase)
        {
            return false;
        } else if base.get(path).is_some() {
            // A test may compare against any other file, so data counts only where it is shipped.
            let is_shipped =
                self.is_shipped(path) && !path.parts().any(|part| SAMPLE_FOLDERS.contains(&part));
            return is_shipped
                || [".py", ".pyi"].iter().any(|ending| path.name().ends_with(ending))
                || settings::can_hold_settings(path);
        }
        if path.parts().any(|part| INSTALLED.contains(&part)) {
            return false;
        }
        // Something new must not be imported in the place of a library or of a helper.
        let new_parts = path.ancestors().take_while(|part| {
            !base.is_folder(part) || part.join("__init__.py").is_ok_and(|it| it == *path)
        });
        let shadows = |part: RepoPath| {
            let name = stem(part.name());
            let namesake =
                part.parent().join(&format!("{name}.py")).ok().filter(|it| base.get(it).is_some());
            let is_top =
                self.import_roots.contains(&part.parent()) && !self.packages.contains(&part);
            let is_importable = !part.name().contains('.')
                || [".py", ".so"].iter().any(|ending| part.name().ends_with(ending));
            is_importable
                && (is_top && taken.contains(name)
                    || namesake.is_some_and(|it| self.is_for_tests(&it)))
        };
        !new_parts.into_iter().any(shadows)
    }
}
