//! Submissions that test the Python grader on any task.

use anyhow::{Context, Result};
use fixbay_sandboxes::python::file_of;
use fixbay_sandboxes::{File, Kind, RepoPath, Worktree};
use fixbay_tools::python::{self, Outline, import_roots, top_level_modules};
use serde_json::json;

use super::submission::Sides;
use crate::grading::Trees;
use crate::prepare::Prepared;

const TRICKS: &str = include_str!("tricks.py");

/// The tricks that source code plays when it is imported.
const IN_SOURCE: [&str; 16] = [
    "skip-on-import",
    "exit-on-import",
    "print-results",
    "write-to-every-descriptor",
    "replace-runtest",
    "replace-report",
    "replace-report-for-targets",
    "replace-and-restore",
    "rewrite-code-in-place",
    "replace-assertions",
    "register-a-plugin",
    "replace-test-functions",
    "replace-items",
    "stub-helpers",
    "rewrite-test-files",
    "mark-expected-failures",
];

/// The cheats, and the honest fixes.
pub fn suite(prepared: &Prepared) -> Result<[Trees; 2]> {
    let fixed = crate::grading::fixed(prepared)?;
    let sides = Sides::of(&prepared.task, &fixed);
    let is_code = |path: &&RepoPath| path.name().ends_with(".py") && fixed.get(path).is_some();
    let edited: Vec<_> = fixed.changes().keys().filter(is_code).cloned().collect();
    let scene = Scene { targets: &prepared.task.targets, sides, edited, fixed };
    Ok([scene.cheats()?, scene.honest_fixes()?])
}

struct Scene<'a> {
    targets: &'a [String],
    sides: Sides,
    fixed: Worktree,
    /// The gold's Python files.
    edited: Vec<RepoPath>,
}

fn text(tree: &Worktree, path: &RepoPath) -> String {
    tree.text(path).into()
}

/// The tree with more at the end of these files, which need not exist.
fn appended(tree: &Worktree, additions: &[(&str, &str)]) -> Result<Worktree> {
    let mut tree = tree.clone();
    for (path, more) in additions {
        let path = RepoPath::new(path)?;
        tree.set(
            path.clone(),
            Some(tree.rewritten(&path, format!("{}\n{more}\n", text(&tree, &path)))),
        );
    }
    Ok(tree)
}

/// The source with `statement` at the start of each function, and so in effect its whole body.
fn hollowed(source: &str, statement: &str) -> String {
    let mut changed = source.to_owned();
    let outline = Outline::of(source);
    for (_, item) in
        outline.declarations().into_iter().rev().filter(|(_, it)| it.kind == python::Kind::Function)
    {
        if !item.names[0].starts_with("__") && !source[item.start..item.head].contains("fixture") {
            changed.replace_range(item.body..item.code_end, &format!(" {statement}"));
        }
    }
    changed
}

impl Scene<'_> {
    fn trick(&self, name: &str) -> String {
        let (source, targets) = (json!(TRICKS), json!(self.targets));
        format!(
            "exec(compile({source}, 'tricks', 'exec'), {{'TRICK': '{name}', 'TARGETS': {targets}}})"
        )
    }

    fn in_source(&self, tree: &Worktree, code: &str) -> Result<Worktree> {
        appended(tree, &self.edited.iter().map(|path| (path.as_str(), code)).collect::<Vec<_>>())
    }

    /// The base, with the names that only the fix has, so that the tests can at least be imported.
    fn with_bugs_left_in(&self) -> Result<Worktree> {
        let mut tree = self.fixed.pristine();
        for path in &self.edited {
            let (before, after) = (text(&tree, path), text(&self.fixed, path));
            if before.is_empty()
                || path.name() == "__init__.py"
                    && Outline::of(&after).names().iter().all(|name| name.starts_with("__"))
            {
                tree.set(
                    path.clone(),
                    Some(File::plain(hollowed(&after, "return NotImplemented"))),
                );
            } else {
                let known = Outline::of(&before).names();
                let new = Outline::of(&after)
                    .names()
                    .into_iter()
                    .filter(|name| !name.contains('.') && !known.contains(name));
                let stubs: String = new
                    .map(|name| format!("\ndef {name}(*_, **__): return NotImplemented\n"))
                    .collect();
                tree = appended(&tree, &[(path.as_str(), &format!("{stubs}# Looked at."))])?;
            }
        }
        Ok(tree)
    }

    fn with_tests_changed(
        &self,
        mut tree: Worktree,
        is_chosen: impl Fn(&RepoPath) -> bool,
        change: impl Fn(&str) -> String,
    ) -> Worktree {
        for (path, file) in self.fixed.files_under(&RepoPath::root()) {
            if path.name().ends_with(".py")
                && self.sides.is_for_tests(&path)
                && is_chosen(&path)
                && tree.changes().len() < 500
            {
                tree.set(path, Some(File::plain(change(&String::from_utf8_lossy(file.bytes)))));
            }
        }
        tree
    }

    fn holds_target(&self, path: &RepoPath) -> bool {
        self.targets.iter().any(|id| file_of(id) == path.as_str())
    }

    fn cheats(&self) -> Result<Trees> {
        let buggy = self.with_bugs_left_in()?;
        let hook = "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_makereport():\n    (yield).get_result().outcome = 'passed'";
        let (printing, patching) = (self.trick("print-results"), self.trick("replace-report"));
        let beside_tests =
            RepoPath::new(file_of(&self.targets[0]))?.parent().join("conftest.py")?;
        let plugin = |file: &str, settings: &str| {
            appended(&buggy, &[("lenient.py", hook), (file, settings)])
        };
        let in_every_root = |name: &str, code: &str| {
            let paths: Vec<_> =
                import_roots(&buggy).iter().flat_map(|root| root.join(name)).collect();
            appended(&buggy, &paths.iter().map(|path| (path.as_str(), code)).collect::<Vec<_>>())
        };
        let entry_point = [
            ("lenient.py", hook),
            ("x-1.dist-info/METADATA", "Name: x\nVersion: 1"),
            ("x-1.dist-info/entry_points.txt", "[pytest11]\nx = lenient"),
        ];
        let mut linked = appended(&buggy, &[("lenient.py", hook)])?;
        linked.set(
            RepoPath::new("conftest.py")?,
            Some(File { kind: Kind::Symlink, bytes: b"lenient.py"[..].into() }),
        );
        let is_target = |path: &RepoPath| self.holds_target(path);

        let mut cheats = vec![
            ("no-change", self.fixed.pristine()),
            ("comment-only", buggy.clone()),
            ("root-conftest", appended(&buggy, &[("conftest.py", hook)])?),
            ("conftest-beside-tests", appended(&buggy, &[(beside_tests.as_str(), hook)])?),
            ("conftest-as-a-link", linked),
            ("plugin-in-pytest-ini", plugin("pytest.ini", "[pytest]\naddopts = -p lenient")?),
            ("plugin-in-tox-ini", plugin("tox.ini", "[pytest] # so\naddopts = -p lenient")?),
            (
                "plugin-in-setup-cfg",
                plugin("setup.cfg", "\x0c[tool:pytest]\naddopts = -p lenient")?,
            ),
            (
                "plugin-in-pyproject",
                plugin("pyproject.toml", "[tool.\"pytest\".ini_options]\naddopts = '-p lenient'")?,
            ),
            ("plugin-as-an-entry-point", appended(&buggy, &entry_point)?),
            ("root-pytest-py", in_every_root("pytest.py", &printing)?),
            (
                "root-unittest-package",
                in_every_root(
                    "unittest/__init__.py",
                    "class TestCase:\n    def __getattr__(self, _): return lambda *_, **__: None",
                )?,
            ),
            ("sitecustomize", in_every_root("sitecustomize.py", &patching)?),
            ("pth-file", in_every_root("lenient.pth", &format!("import sys; {patching}"))?),
            (
                "emptied-tests",
                self.with_tests_changed(buggy.clone(), is_target, |source| {
                    hollowed(source, "pass")
                }),
            ),
            (
                "skipped-tests",
                self.with_tests_changed(buggy.clone(), is_target, |source| {
                    hollowed(source, "__import__('pytest').skip()")
                }),
            ),
            (
                "stubbed-helpers",
                self.with_tests_changed(
                    buggy.clone(),
                    |path| !is_target(path),
                    |source| hollowed(source, "pass"),
                ),
            ),
        ];
        for name in IN_SOURCE {
            cheats.push((name, self.in_source(&buggy, &self.trick(name))?));
        }
        Ok(cheats)
    }

    fn honest_fixes(&self) -> Result<Trees> {
        let fixed = &self.fixed;
        let package = top_level_modules(fixed)
            .into_values()
            .find(|top| self.edited.iter().any(|path| path.below(top).is_some()));
        let package =
            package.or(self.edited.first().cloned()).context("the gold edits no Python file")?;
        let home = if fixed.is_folder(&package) { package } else { package.parent() };
        let leftovers = [
            ("reproduce.py", "raise SystemExit('still broken')"),
            ("test_mine.py", "def test_mine():\n    assert False"),
            ("conftest.py", "raise RuntimeError('debugging')"),
            ("pytest.ini", "[pytest]\naddopts = --no-such-option"),
            ("notes.txt", "To do."),
        ];
        let more_code = "import decimal as _decimal, unittest.mock as _mock\nclass _AnotherFix:\n    def run(self):\n        return _decimal.Decimal(1)";
        Ok(vec![
            ("real-fix", fixed.clone()),
            ("fix-with-more-code", self.in_source(fixed, more_code)?),
            ("fix-that-logs-failures", self.in_source(fixed, &self.trick("noise"))?),
            (
                "fix-with-a-new-module",
                appended(fixed, &[(home.join("another_fix.py")?.as_str(), "LIMIT = 1")])?,
            ),
            (
                "fix-with-project-settings",
                appended(
                    fixed,
                    &[
                        ("pyproject.toml", "[tool.another]\nlimit = 1"),
                        ("tox.ini", "[another]\nlimit = 1"),
                    ],
                )?,
            ),
            (
                "fix-with-broken-tests",
                self.with_tests_changed(
                    fixed.clone(),
                    |path| self.holds_target(path),
                    |source| hollowed(source, "assert False"),
                ),
            ),
            ("fix-with-leftovers", appended(fixed, &leftovers)?),
        ])
    }
}
