//! How Python projects lay out their files: what is a test, and what a file is imported as.

use std::collections::{BTreeMap, BTreeSet};

use fixbay_sandboxes::{RepoPath, Worktree};

const SOURCE_FOLDERS: [&str; 3] = ["src", "lib", "python"];

/// As in `packages/name/src`.
const MAX_ROOT_DEPTH: usize = 3;

/// Modules at a project's root that are about the project, and no part of it.
const CHORES: [&str; 14] = [
    "setup",
    "noxfile",
    "tasks",
    "fabfile",
    "manage",
    "versioneer",
    "build",
    "doc",
    "docs",
    "example",
    "examples",
    "scripts",
    "tools",
    "benchmarks",
];

/// Whether a file's or folder's name says that it is for tests.
pub fn is_test_name(name: &str) -> bool {
    let stem = name.split('.').find(|part| !part.is_empty()).unwrap_or_default().to_lowercase();
    let is_sign = |word: &str| {
        let rest = word.strip_prefix("unit").unwrap_or(word).strip_prefix("test");
        let endings = [
            "", "s", "ing", "case", "cases", "data", "helper", "helpers", "lib", "suite",
            "support", "tools", "util", "utils",
        ];
        matches!(word, "conftest" | "e2e") || rest.is_some_and(|rest| endings.contains(&rest))
    };
    stem.split(['_', '-']).any(is_sign)
}

pub fn is_test(path: &RepoPath) -> bool {
    path.parts().any(is_test_name)
}

pub fn is_package(tree: &Worktree, folder: &RepoPath) -> bool {
    folder.join("__init__.py").is_ok_and(|path| tree.get(&path).is_some())
}

/// The folders that the project's own imports start from, the innermost first.
pub fn import_roots(tree: &Worktree) -> Vec<RepoPath> {
    let code = tree.files_under(&RepoPath::root()).filter(|(path, _)| path.name().ends_with(".py"));
    let near_the_top = |folder: &RepoPath| (1..=MAX_ROOT_DEPTH).contains(&folder.parts().count());
    let folders: BTreeSet<RepoPath> =
        code.flat_map(|(path, _)| path.parent().ancestors()).filter(near_the_top).collect();
    let is_root = |folder: &RepoPath| {
        let has = |name: &str| folder.join(name).is_ok_and(|path| tree.get(&path).is_some());
        (SOURCE_FOLDERS.contains(&&*folder.name().to_lowercase())
            || has("setup.py")
            || has("pyproject.toml"))
            && !folder
                .parts()
                .any(|part| is_test_name(part) || CHORES.contains(&part) || part.starts_with('.'))
            && !folder.ancestors().any(|above| !above.is_root() && is_package(tree, &above))
    };
    folders.into_iter().rev().filter(is_root).chain([RepoPath::root()]).collect()
}

/// The project's packages and modules by name, each with its folder or file.
pub fn top_level_modules(tree: &Worktree) -> BTreeMap<String, RepoPath> {
    let roots = import_roots(tree);
    let mut modules = BTreeMap::new();
    for (path, _) in
        tree.files_under(&RepoPath::root()).filter(|(path, _)| path.name().ends_with(".py"))
    {
        let Some(root) = roots.iter().find(|root| path.below(root).is_some()) else { continue };
        let Some(top) = path.ancestors().find(|above| above.parent() == *root) else { continue };
        let name = top.name().trim_end_matches(".py");
        if !is_test_name(name) && !CHORES.contains(&name) && !name.starts_with("__") {
            modules.entry(name.to_owned()).or_insert(top);
        }
    }
    modules
}

/// What a file is imported as, if importing it is safe: a script or a test would start to run.
pub fn module_name(tree: &Worktree, roots: &[RepoPath], path: &RepoPath) -> Option<String> {
    let root = roots.iter().find(|root| path.below(root).is_some())?;
    let name =
        path.below(root)?.strip_suffix(".py")?.trim_end_matches("/__init__").replace('/', ".");
    let is_word = |part: &str| part.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    let is_library = (path.parent() == *root || is_package(tree, &path.parent()))
        && !CHORES.contains(&name.split('.').next()?)
        && name.split('.').all(|part| is_word(part) && part != "__main__");
    (is_library && !is_test(path)).then_some(name)
}
