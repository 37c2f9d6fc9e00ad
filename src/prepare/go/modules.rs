//! Gives a base a module cache of its own, holding its dependencies and nothing else.
//!
//! Modules are downloaded once into a store that all tasks share, and hard-linked from there. The
//! store is never mounted: one task's dependency can be a later version of another task's code.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fixbay_sandboxes::go::Module;
use fixbay_sandboxes::{RepoPath, TREE, Worktree, host};
use fixbay_tools::go::index_packages;
use serde::Deserialize;

use super::toolchain::go_on_host;
use crate::cache::{Cache, Shelf};

/// What `go mod download -json` says of a module.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "PascalCase")]
struct Downloaded {
    path: String,
    version: String,
    error: String,
    info: PathBuf,
    zip: PathBuf,
    dir: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Info {
    time: jiff::Timestamp,
}

pub struct Dependencies<'a> {
    pub cache: &'a Cache,
    pub tree: &'a Worktree,
    pub modules: &'a [Module],
    /// When the base was committed.
    pub date: i64,
}

impl Dependencies<'_> {
    /// Fills `view` and adds its packages to `index`, with their folders relative to `view`.
    /// Returns what could not be had, by module folder.
    pub fn fetch(&self, view: &Path, index: &mut String) -> Result<Vec<(RepoPath, String)>> {
        let store = self.cache.folder(Shelf::Modules, "store")?;
        // Go rewrites go.mod and go.sum as it downloads, so it works on copies.
        let copy = self.cache.scratch()?;
        let is_manifest = |path: &RepoPath| {
            matches!(path.name(), "go.mod" | "go.sum" | "go.work" | "go.work.sum")
        };
        for (path, _) in
            self.tree.files_under(&RepoPath::root()).filter(|(path, _)| is_manifest(path))
        {
            if let Some(file) =
                self.tree.resolve(path.as_str()).ok().and_then(|real| self.tree.get(&real))
            {
                fs::create_dir_all(copy.path().join(path.parent().as_str()))?;
                fs::write(copy.path().join(path.as_str()), file.bytes)?;
            }
        }
        let link = |path: &Path| match path.strip_prefix(&store.path) {
            Ok(inside) if path.exists() => host::link_tree(path, &view.join(inside)),
            _ => Ok(()),
        };

        let mut gaps = Vec::new();
        for module in self.modules.iter().filter(|module| module.mode != "vendor") {
            let go = |arguments: &[&str]| {
                let mut command = go_on_host(
                    &module.toolchain,
                    &copy.path().join(module.folder.as_str()),
                    &store.path,
                );
                let workspace = module.env.iter().filter(|(name, _)| name == "GOWORK");
                command.envs(workspace.map(|(name, value)| {
                    (name, value.replacen(TREE, &copy.path().to_string_lossy(), 1))
                }));
                command.args(arguments).output()
            };
            let mut done = go(&["mod", "download", "-json"])?;
            let checked = go(&["mod", "verify"])?;
            if remove_damaged(&String::from_utf8_lossy(&checked.stderr), &store.path)? {
                done = go(&["mod", "download", "-json"])?;
            }
            let mut complaint =
                String::from_utf8_lossy(&done.stderr).lines().last().unwrap_or_default().to_owned();
            for it in serde_json::Deserializer::from_slice(&done.stdout)
                .into_iter::<Downloaded>()
                .map_while(Result::ok)
            {
                if !it.error.is_empty() {
                    complaint = it.error;
                } else if self.may_hold_the_fix(&it) {
                    gaps.push((
                        module.folder.clone(),
                        format!(
                            "{}@{} is withheld, as a later version of this repository",
                            it.path, it.version
                        ),
                    ));
                } else if let Ok(inside) = it.dir.strip_prefix(&store.path)
                    && !view.join(inside).exists()
                {
                    [
                        &it.dir,
                        &it.info,
                        &it.zip.with_extension("ziphash"),
                        &it.zip.with_extension("mod"),
                    ]
                    .into_iter()
                    .try_for_each(|path| link(path))?;
                    let mut packages = String::new();
                    index_packages(&it.dir, &it.path, &mut packages);
                    *index += &packages.replace(&format!("\t{}/", store.path.display()), "\t");
                }
            }
            if !done.status.success() {
                gaps.push((
                    module.folder.clone(),
                    complaint.lines().next().unwrap_or_default().into(),
                ));
            }
            // Choosing versions reads the go.mod of modules whose code is never used.
            let done = go(&["mod", "graph"])?;
            if !done.status.success() {
                gaps.push((
                    module.folder.clone(),
                    String::from_utf8_lossy(&done.stderr).trim().into(),
                ));
            }
            let graph = String::from_utf8_lossy(&done.stdout);
            let nodes: std::collections::BTreeSet<_> =
                graph.split_whitespace().filter_map(|node| node.split_once('@')).collect();
            for (path, version) in nodes {
                link(&store.path.join(format!(
                    "cache/download/{}/@v/{}.mod",
                    escape(path),
                    escape(version)
                )))?;
            }
        }
        Ok(gaps)
    }

    /// Whether this is a version of one of the repository's own modules, in any major version,
    /// that is not known to be older than the base.
    fn may_hold_the_fix(&self, downloaded: &Downloaded) -> bool {
        let is_own = self.modules.iter().any(|module| {
            without_major(&module.path).eq_ignore_ascii_case(without_major(&downloaded.path))
        });
        let info = || serde_json::from_slice::<Info>(&fs::read(&downloaded.info).ok()?).ok();
        is_own && info().is_none_or(|info| info.time.as_second() > self.date)
    }
}

/// Removes what `go mod verify` complained of, so that Go fetches it again. Says whether there was any.
fn remove_damaged(complaints: &str, store: &Path) -> Result<bool> {
    let named = complaints.lines().filter_map(|line| line.split_once(" has been modified ("));
    let paths = named.map(|(_, path)| Path::new(path.trim_end_matches(')')));
    let damaged: Vec<&Path> = paths.filter(|path| path.starts_with(store)).collect();
    for path in &damaged {
        if path.is_dir() { host::remove_tree(path)? } else { fs::remove_file(path)? }
    }
    Ok(!damaged.is_empty())
}

/// `example.com/m` for `example.com/m/v2`, and `gopkg.in/m` for `gopkg.in/m.v2`.
fn without_major(path: &str) -> &str {
    let stem = path.trim_end_matches(|digit: char| digit.is_ascii_digit());
    stem.strip_suffix("/v").or(stem.strip_suffix(".v")).filter(|_| stem != path).unwrap_or(path)
}

/// A module path or version as it is spelt in the module cache.
fn escape(text: &str) -> String {
    text.chars()
        .map(|letter| {
            if letter.is_ascii_uppercase() {
                format!("!{}", letter.to_ascii_lowercase())
            } else {
                letter.into()
            }
        })
        .collect()
}
