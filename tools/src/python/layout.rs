//! How Python projects lay out their files: what is a test, and what a file is imported as.

use std::collections::BTreeMap;

use fixbay_sandboxes::{RepoPath, Worktree};

const SOURCE_FOLDERS: [&str; 3] = ["src", "lib", "python"];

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

fn is_package(tree: &Worktree, folder: &RepoPath) -> bool {
    folder.join("__init__.py").is_ok_and(|path| tree.get(&path).is_some())
}

/// The folders that the project's own imports start from.
pub fn import_roots(tree: &Worktree) -> Vec<RepoPath> {
    let holds_modules = |folder: &RepoPath| {
        !is_package(tree, folder)
            && tree.files_under(folder).any(|(path, _)| path.name().ends_with(".py"))
    };
    let inner = SOURCE_FOLDERS.into_iter().flat_map(RepoPath::new).filter(holds_modules);
    inner.chain([RepoPath::root()]).collect()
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
pub fn module_name(tree: &Worktree, path: &RepoPath) -> Option<String> {
    let root = import_roots(tree).into_iter().find(|root| path.below(root).is_some())?;
    let name =
        path.below(&root)?.strip_suffix(".py")?.trim_end_matches("/__init__").replace('/', ".");
    let is_word = |part: &str| part.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    let is_library = (path.parent() == root || is_package(tree, &path.parent()))
        && !CHORES.contains(&name.split('.').next()?)
        && name.split('.').all(|part| is_word(part) && part != "__main__");
    (is_library && !is_test(path)).then_some(name)
}
