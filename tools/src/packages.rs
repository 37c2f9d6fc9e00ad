//! The `packages` argument that `go_build` and `go_test_visible` share.

use std::collections::BTreeSet;

use fixbay_sandboxes::RepoPath;
use fixbay_sandboxes::go::Go;

use crate::go::{Graph, is_listed};
use crate::reply::{did_you_mean, list, shorten};
use crate::{ToolError, refuse};

/// The packages that were named or, if none was, those that the agent changed, through `widen`.
pub fn select(
    go: Go,
    graph: &Graph,
    named: &[String],
    widen: impl Fn(BTreeSet<RepoPath>) -> BTreeSet<RepoPath>,
) -> Result<Vec<RepoPath>, ToolError> {
    let mut selected = BTreeSet::new();
    for pattern in
        named.iter().flat_map(|patterns| patterns.split([' ', ','])).filter(|it| !it.is_empty())
    {
        selected.extend(matching(go, graph, pattern)?);
    }
    let is_buildable =
        |package: &RepoPath| graph.contains(package) && go.env.module_of(package).is_some();
    if selected.is_empty() {
        let changed = graph.changed(go.tree);
        selected = widen(changed.clone());
        selected.retain(|package| {
            is_buildable(package) && (is_listed(package) || changed.contains(package))
        });
    }
    if selected.is_empty() {
        selected = graph
            .packages()
            .filter(|package| is_listed(package) && is_buildable(package))
            .cloned()
            .collect();
        if selected.len() != 1 {
            return refuse(
                "no package has changed yet; give `packages`, such as [\"./some/folder\"] or [\"./...\"]",
            );
        }
    }
    Ok(selected.into_iter().collect())
}

/// A pattern is a folder, a file in it or an import path, with `/...` for everything below.
fn matching(go: Go, graph: &Graph, pattern: &str) -> Result<Vec<RepoPath>, ToolError> {
    let (stem, recursive) =
        pattern.strip_suffix("...").map_or((pattern, false), |stem| (stem, true));
    let mut folder = go.tree.resolve(stem)?;
    if go.tree.get(&folder).is_some() {
        folder = folder.parent();
    } else if !go.tree.is_folder(&folder) {
        folder = graph.folder_of(stem.trim_end_matches('/')).unwrap_or(folder);
    }
    // As in Go, `...` stops at another module, unless it starts outside any.
    let module = |path: &RepoPath| go.env.module_of(path).map(|module| &module.folder);
    let is_match = |package: &&RepoPath| match package.below(&folder).map(RepoPath::new) {
        Some(Ok(rest)) if module(package).is_some() => {
            rest.is_root()
                || recursive
                    && is_listed(&rest)
                    && (module(&folder).is_none() || module(package) == module(&folder))
        }
        _ => false,
    };
    let found: Vec<RepoPath> = graph.packages().filter(is_match).cloned().collect();
    if !found.is_empty() {
        return Ok(found);
    }
    let listed = || graph.packages().filter(|package| is_listed(package));
    let hint = match did_you_mean(folder.as_str(), listed().map(RepoPath::as_str)) {
        _ if graph.contains(&folder) => "; it belongs to no module that can be built here".into(),
        hint if hint.is_empty() => format!("; there are {}", list(listed(), 10)),
        hint => hint,
    };
    refuse(format!("no Go package at `{}`{hint}", shorten(pattern, 200)))
}
