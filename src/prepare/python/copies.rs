//! Finding every other copy of the project that a sandbox would have: installed, vendored by
//! another package, or left by a build. Any of them could be of a version with the fix.
//!
//! Each is covered with the tree's own package. That hides it, and makes whatever imports it there
//! test the agent's code. Only the base is consulted, so the covers give nothing away.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use fixbay_sandboxes::{Cover, RepoPath, Worktree};
use fixbay_tools::python::top_level_modules;
use walkdir::WalkDir;

use super::Source;

const ARCHIVES: [&str; 4] = [".whl", ".egg", ".tar.gz", ".zip"];

/// Files that only an installed copy has and that the tree needs are put in `compiled`.
pub fn find(tree: &Worktree, source: &Source, compiled: &Path) -> Result<Vec<Cover>> {
    let location = tree.base().location();
    let modules = top_level_modules(tree);
    let units: Vec<(String, RepoPath)> = (modules.values())
        .flat_map(|top| {
            units(tree, top)
                .into_iter()
                .map(|unit| (unit.below(&top.parent()).unwrap_or_default().to_owned(), unit))
        })
        .collect();
    let built = source.built.iter().map(|built| (built.clone(), location.into()));
    let mut covers = Vec::new();
    for (place, shown) in source.places.iter().cloned().chain(built) {
        let mut walk = WalkDir::new(&place).min_depth(1).sort_by_file_name().into_iter();
        while let Some(entry) = walk.next() {
            let Some(entry) = entry.ok().filter(|it| !it.file_type().is_symlink()) else {
                continue;
            };
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy());
            let cover = |path: &Path, with: Option<&RepoPath>| Cover {
                target: shown.join(path.strip_prefix(&place).unwrap_or(path)).display().to_string(),
                with: with.map(|own| format!("{location}/{own}")),
            };
            let is_archive = ARCHIVES.iter().any(|ending| name.ends_with(ending))
                && name
                    .split('-')
                    .next()
                    .is_some_and(|stem| modules.contains_key(&stem.to_lowercase()));
            if is_archive && entry.file_type().is_file() {
                covers.push(cover(path, None));
            }
            let Some((import_path, own)) =
                units.iter().find(|(import_path, _)| path.ends_with(import_path))
            else {
                continue;
            };
            let home = path.ancestors().nth(import_path.split('/').count()).unwrap_or(path);
            let is_installed = home.ends_with("site-packages") || home.ends_with("dist-packages");
            let is_standard = home.join("os.py").exists();
            if cover(path, Some(own)).with == Some(cover(path, None).target)
                || is_standard
                || !is_installed && !resembles(tree, own, path)
            {
                continue;
            }
            covers.push(cover(path, Some(own)));
            if entry.file_type().is_dir() {
                walk.skip_current_dir();
                if is_installed {
                    adopt_compiled_files(tree, own, path, compiled)?;
                }
            } else {
                let cached = fs::read_dir(path.with_file_name("__pycache__"))
                    .into_iter()
                    .flatten()
                    .flatten();
                let own = cached.filter(|it| {
                    it.file_name().to_string_lossy().starts_with(name.trim_end_matches("py"))
                });
                covers.extend(own.map(|bytecode| cover(&bytecode.path(), None)));
            }
        }
    }
    Ok(covers)
}

/// The parts of a top-level module that belong to the project alone. Others may share a namespace.
fn units(tree: &Worktree, module: &RepoPath) -> Vec<RepoPath> {
    let is_code = |path: &RepoPath| path.name().ends_with(".py");
    let is_namespace = |bytes: &[u8]| {
        ["extend_path", "declare_namespace"]
            .iter()
            .any(|sign| memchr::memmem::find(bytes, sign.as_bytes()).is_some())
    };
    let init = module.join("__init__.py").ok().and_then(|path| tree.get(&path));
    if tree.get(module).is_some() || init.is_some_and(|file| !is_namespace(file.bytes)) {
        return vec![module.clone()];
    }
    let files = tree.files_under(module).map(|(path, _)| path).filter(|path| {
        is_code(path) && !(path.name() == "__init__.py" && path.parent() == *module)
    });
    let mut inner: Vec<_> =
        files.filter_map(|path| path.ancestors().find(|above| above.parent() == *module)).collect();
    inner.dedup();
    inner.iter().flat_map(|inner| units(tree, inner)).collect()
}

/// Whether some file there has at least half the lines of the project's file of that name.
fn resembles(tree: &Worktree, own: &RepoPath, found: &Path) -> bool {
    let files =
        tree.get(own).map(|file| (own.clone(), file)).into_iter().chain(tree.files_under(own));
    files.filter(|(path, _)| path.name().ends_with(".py")).take(200).any(|(path, file)| {
        let other = path
            .below(own)
            .filter(|it| !it.is_empty())
            .map_or(found.into(), |inside| found.join(inside));
        let other = fs::symlink_metadata(&other)
            .is_ok_and(|it| it.is_file())
            .then(|| fs::read_to_string(other).ok())
            .flatten()
            .unwrap_or_default();
        let theirs: HashSet<&str> = other.lines().map(str::trim).collect();
        let text = String::from_utf8_lossy(file.bytes);
        let telling: Vec<&str> = text
            .lines()
            .map(str::trim)
            .filter(|line| {
                line.len() > 20 && !line.starts_with(['#', '"']) && !line.contains("import ")
            })
            .collect();
        telling.len() >= 3
            && telling.iter().filter(|line| theirs.contains(*line)).count() * 2 >= telling.len()
    })
}

fn adopt_compiled_files(
    tree: &Worktree,
    own: &RepoPath,
    copy: &Path,
    compiled: &Path,
) -> Result<()> {
    for entry in WalkDir::new(copy).into_iter().flatten().filter(|it| it.file_type().is_file()) {
        let Ok(path) = own.join(&entry.path().strip_prefix(copy)?.to_string_lossy()) else {
            continue;
        };
        if tree.get(&path).is_none()
            && (path.name().ends_with(".so") || matches!(path.name(), "_version.py" | "version.py"))
        {
            fs::create_dir_all(compiled.join(path.parent().as_str()))?;
            fs::copy(entry.path(), compiled.join(path.as_str()))?;
        }
    }
    Ok(())
}
