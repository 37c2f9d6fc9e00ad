//! Finds the package that a name such as `rand` means, and the name that an import path has.
//!
//! It looks at the file's neighbours, then the standard library, the repository and its
//! dependencies, and takes the first package that exports everything the file selects from it.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::Path;

use fixbay_sandboxes::{RepoPath, Worktree};

use super::imports::{Import, is_standard};
use super::{Outline, is_listed, is_source, is_test};

pub struct Resolver<'a> {
    pub tree: &'a Worktree,
    /// The file being edited.
    pub path: &'a RepoPath,
    /// Each module's folder and import path.
    pub modules: &'a [(RepoPath, String)],
    /// Lines from [`index_packages`], the standard library's first.
    pub index: &'a str,
    /// What the index's relative folders are relative to.
    pub module_cache: &'a Path,
}

pub struct PackageName {
    pub text: String,
    /// False if it was only guessed from the path.
    pub is_certain: bool,
}

/// Lists the importable packages under a folder of the host, one a line: name, import path, folder.
pub fn index_packages(folder: &Path, import_path: &str, index: &mut String) {
    let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().collect();
    entries.sort_by_key(fs::DirEntry::file_name);
    if let Some(name) = package_name(sources_on_host(folder)).filter(|name| name != "main") {
        *index += &format!("\n{name}\t{import_path}\t{}", folder.display());
    }
    for entry in entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        let name = entry.file_name().to_string_lossy().into_owned();
        let path = format!("{import_path}/{name}").trim_start_matches('/').to_owned();
        if RepoPath::new(&name).is_ok_and(|name| is_listed(&name))
            && name != "internal"
            && path != "cmd"
            && path != "builtin"
        {
            index_packages(&entry.path(), &path, index);
        }
    }
}

fn sources_on_host(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let paths: BTreeSet<_> = paths
        .filter(|path| {
            path.to_str().is_some_and(|it| it.ends_with(".go") && !it.ends_with("_test.go"))
        })
        .collect();
    paths.into_iter().flat_map(fs::read_to_string)
}

/// A generator in `package main` often sits among a library's files.
fn package_name(sources: impl Iterator<Item = impl AsRef<str>>) -> Option<String> {
    let mut name = None;
    for source in sources {
        match Outline::header(source.as_ref()).package {
            "" => {}
            "main" => name = Some("main".into()),
            other => return Some(other.into()),
        }
    }
    name
}

fn exports_all(sources: impl Iterator<Item = impl AsRef<str>>, selected: &BTreeSet<&str>) -> bool {
    let mut wanted = selected.clone();
    for source in sources {
        if wanted.iter().any(|name| source.as_ref().contains(name)) {
            let outline = Outline::of(source.as_ref());
            wanted.retain(|name| !outline.names().any(|declared| declared == *name));
        }
        if wanted.is_empty() {
            return true;
        }
    }
    false
}

/// The name that a path suggests: `yaml` for `gopkg.in/yaml.v3`, `redis` for `…/go-redis/v9`.
fn guessed_name(path: &str) -> &str {
    let is_version =
        |part: &&str| part.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
    let last = path.rsplit('/').find(|part| !is_version(part)).unwrap_or(path);
    last.trim_start_matches("go-").split(['.', '-']).next().unwrap_or(last)
}

impl<'a> Resolver<'a> {
    fn sources_in(&self, folder: &RepoPath) -> impl Iterator<Item = &'a str> + use<'a> {
        self.tree
            .files_in(folder)
            .filter(|(path, _)| is_source(path))
            .flat_map(|(_, file)| str::from_utf8(file.bytes))
    }

    /// The other files that are compiled together with this one.
    fn neighbours(&self, package: &str) -> impl Iterator<Item = (RepoPath, &'a str)> {
        (self.tree.files_in(&self.path.parent()))
            .filter(|(path, _)| {
                path != self.path && (is_source(path) || is_test(path) && is_test(self.path))
            })
            .filter_map(|(path, file)| Some((path, str::from_utf8(file.bytes).ok()?)))
            .filter(move |(_, source)| Outline::header(source).package == package)
    }

    /// Index entries as name, import path and folder, for the lines that hold `needle`.
    fn indexed(&self, needle: &str) -> Vec<[&'a str; 3]> {
        let lines = memchr::memmem::find_iter(self.index.as_bytes(), needle).filter_map(|at| {
            let line = self.index[self.index[..=at].rfind('\n')? + 1..].lines().next()?;
            line.splitn(3, '\t').collect::<Vec<_>>().try_into().ok()
        });
        lines.collect()
    }

    /// The folder of the tree that an import path names, vendored or not.
    pub(super) fn folder_of(&self, import_path: &str) -> Option<RepoPath> {
        let vendored = self
            .modules
            .iter()
            .filter_map(|(folder, _)| folder.join(&format!("vendor/{import_path}")).ok());
        let mut folders =
            super::graph::folder_of(self.modules, import_path).into_iter().chain(vendored);
        folders.find(|folder| self.tree.is_folder(folder))
    }

    /// The package clause for a new file.
    pub(super) fn package_name(&self) -> String {
        let folder = self.path.parent();
        package_name(self.sources_in(&folder)).unwrap_or_else(|| {
            match guessed_name(folder.name()) {
                name if name.starts_with(char::is_alphabetic) => name.into(),
                _ => "main".into(),
            }
        })
    }

    pub(super) fn name_of(&self, import: &Import) -> PackageName {
        let in_tree = || package_name(self.sources_in(&self.folder_of(&import.path)?));
        let indexed = || Some(self.indexed(&format!("\t{}\t", import.path)).first()?[0].into());
        let known = import.alias.clone().or_else(indexed).or_else(in_tree);
        PackageName {
            is_certain: known.is_some(),
            text: known.unwrap_or_else(|| guessed_name(&import.path).into()),
        }
    }

    /// The import that `qualifier` lacks, unless a neighbour declares that name itself.
    pub(super) fn find(
        &self,
        package: &str,
        qualifier: &str,
        selected: &BTreeSet<&str>,
    ) -> Option<Import> {
        if !selected.iter().all(|name| name.starts_with(char::is_uppercase)) {
            return None;
        }
        let neighbours: Vec<_> =
            self.neighbours(package).filter(|(_, source)| source.contains(qualifier)).collect();
        let mut seen = HashSet::new();
        let nearby =
            neighbours.iter().flat_map(|(_, source)| Import::all_in(&Outline::header(source)));
        let nearby =
            nearby.filter(|import| seen.insert((import.alias.clone(), import.path.clone())));
        let mut indexed: Vec<_> =
            self.indexed(&format!("\n{qualifier}\t")).into_iter().map(|entry| entry[1]).collect();
        indexed.sort_by_key(|path| (path.matches('/').count(), path.len()));
        let (standard, dependencies): (Vec<_>, Vec<_>) =
            indexed.into_iter().map(String::from).partition(|it| is_standard(it));
        let in_tree = std::iter::once_with(|| self.import_paths_like(qualifier)).flatten();
        let others = standard
            .into_iter()
            .chain(in_tree)
            .chain(dependencies)
            .map(|path| Import { alias: None, path });
        let found = nearby
            .chain(others)
            .find(|it| self.name_of(it).text == qualifier && self.provides(&it.path, selected))?;
        let is_declared = neighbours
            .iter()
            .any(|(_, source)| Outline::of(source).names().any(|name| name == qualifier));
        // A neighbour may spell out the name that the package has anyway.
        let plain = Import { alias: None, ..found.clone() };
        let own_name = self.name_of(&plain);
        (!is_declared).then_some(if own_name.is_certain && own_name.text == qualifier {
            plain
        } else {
            found
        })
    }

    fn provides(&self, import_path: &str, selected: &BTreeSet<&str>) -> bool {
        match (self.indexed(&format!("\t{import_path}\t")).first(), self.folder_of(import_path)) {
            (_, Some(folder)) => exports_all(self.sources_in(&folder), selected),
            (Some([_, _, folder]), None) => {
                exports_all(sources_on_host(&self.module_cache.join(folder)), selected)
            }
            // Only a neighbour can have named it, and the neighbour compiles.
            (None, None) => true,
        }
    }

    /// The tree's packages that may be called `name` and that this file may import, shortest first.
    fn import_paths_like(&self, name: &str) -> Vec<String> {
        let own = self.path.parent();
        let sources = self.tree.files_under(&RepoPath::root()).filter(|(path, _)| is_source(path));
        let folders: BTreeSet<RepoPath> = sources.map(|(path, _)| path.parent()).collect();
        let is_reachable = |folder: &RepoPath| {
            let mut internals = folder.ancestors().filter(|it| it.name() == "internal");
            internals.all(|internal| own.below(&internal.parent()).is_some())
        };
        let paths = folders
            .iter()
            .filter(|folder| (**folder != own || is_test(self.path)) && is_reachable(folder))
            .filter_map(|folder| {
                let (rest, module) = self
                    .modules
                    .iter()
                    .filter_map(|(at, path)| Some((folder.below(at)?, path)))
                    .min_by_key(|it| it.0.len())?;
                Some(rest.strip_prefix("vendor/").map_or_else(
                    || format!("{module}/{rest}").trim_end_matches('/').into(),
                    String::from,
                ))
            });
        let mut paths: Vec<String> =
            paths.filter(|path| path.replace('-', "").contains(name)).collect();
        paths.sort_by_key(String::len);
        paths
    }

    /// A note for each neighbour that declares one of `names` too.
    pub(super) fn declared_elsewhere(&self, package: &str, names: &[&str]) -> Vec<String> {
        if names.is_empty() {
            return Vec::new();
        }
        let wanted: HashSet<&str> = names.iter().copied().collect();
        let clashes = self.neighbours(package).filter_map(|(path, source)| {
            let outline = Outline::of(source);
            let shared: Vec<&str> = outline.names().filter(|name| wanted.contains(name)).collect();
            (!shared.is_empty())
                .then(|| format!("{path} also declares {}.", crate::reply::list(shared, 8)))
        });
        clashes.collect()
    }
}
