//! Which packages of a tree import which, read from the source without running Go.
//! Build constraints are not evaluated, so an import counts if any platform has it.

use std::collections::{BTreeMap, BTreeSet};

use fixbay_sandboxes::{RepoPath, Worktree};
use globset::{GlobBuilder, GlobSet};

use super::Outline;

/// Bounds the work that a submission can cause.
const MAX_EMBED_PATTERNS: usize = 200;
const MAX_EMBED_PATTERN_BYTES: usize = 300;

pub fn is_test(path: &RepoPath) -> bool {
    path.name().ends_with("_test.go")
}

/// A Go file that is no test and that Go does not pass over for its name.
pub fn is_source(path: &RepoPath) -> bool {
    path.name().ends_with(".go") && !is_test(path) && !path.name().starts_with(['_', '.'])
}

/// Whether `./...` looks in this folder.
pub fn is_listed(folder: &RepoPath) -> bool {
    folder
        .parts()
        .all(|part| !part.starts_with(['_', '.']) && !matches!(part, "testdata" | "vendor"))
}

/// The value of a one-line directive of go.mod or go.work, such as `module` or `go`.
pub fn module_directive(file: &[u8], name: &str) -> Option<String> {
    String::from_utf8_lossy(file).lines().find_map(|line| {
        let mut words = line.split("//").next()?.split_whitespace();
        words.next().filter(|first| *first == name)?;
        Some(words.next()?.trim_matches(['"', '`']).into())
    })
}

/// Each go.mod's folder and module path.
pub fn modules(tree: &Worktree) -> Vec<(RepoPath, String)> {
    let files = tree.files_under(&RepoPath::root()).filter(|(path, _)| path.name() == "go.mod");
    files
        .filter_map(|(path, file)| Some((path.parent(), module_directive(file.bytes, "module")?)))
        .collect()
}

pub(super) fn folder_of(modules: &[(RepoPath, String)], import_path: &str) -> Option<RepoPath> {
    let candidates = modules.iter().filter_map(|(folder, module)| {
        let rest = import_path.strip_prefix(module.as_str())?;
        Some((if rest.is_empty() { rest } else { rest.strip_prefix('/')? }, folder))
    });
    let (rest, folder) =
        candidates.min_by_key(|(rest, folder)| (rest.len(), folder.as_str().len()))?;
    folder.join(rest).ok()
}

/// The package whose non-test code embeds `path`.
pub fn embedding_package(tree: &Worktree, path: &RepoPath) -> Option<RepoPath> {
    path.parent().ancestors().find(|folder| {
        let matches = |pattern: &str| {
            let pattern = pattern.trim_matches(['"', '`']).trim_start_matches("all:");
            let glob = GlobBuilder::new(pattern).literal_separator(true).build();
            let Ok(glob) = glob.and_then(|glob| GlobSet::new([glob])) else { return false };
            path.ancestors().any(|part| part.below(folder).is_some_and(|rest| glob.is_match(rest)))
        };
        let sources = tree.files_in(folder).filter(|(source, _)| is_source(source));
        let directives = sources.flat_map(|(_, file)| {
            let starts = memchr::memmem::find_iter(file.bytes, b"//go:embed ");
            let starts = starts.filter(move |at| {
                file.bytes[..*at].iter().rfind(|it| !b" \t".contains(it)) == Some(&b'\n')
            });
            starts.filter_map(move |at| {
                str::from_utf8(file.bytes[at..].split(|it| *it == b'\n').next()?).ok()
            })
        });
        let patterns =
            directives.flat_map(|line| line.split_whitespace().skip(1)).take(MAX_EMBED_PATTERNS);
        patterns.filter(|pattern| pattern.len() <= MAX_EMBED_PATTERN_BYTES).any(matches)
    })
}

#[derive(Default)]
struct Package {
    has_source: bool,
    has_tests: bool,
    is_command: bool,
    imports_testing: bool,
    imports: BTreeSet<RepoPath>,
    test_imports: BTreeSet<RepoPath>,
}

/// Packages are named by their folders.
pub struct Graph {
    packages: BTreeMap<RepoPath, Package>,
    modules: Vec<(RepoPath, String)>,
}

impl Graph {
    pub fn of(tree: &Worktree) -> Self {
        let modules = modules(tree);
        let mut packages: BTreeMap<RepoPath, Package> = BTreeMap::new();
        for (path, file) in tree.files_under(&RepoPath::root()) {
            if !(is_source(&path) || is_test(&path)) || path.parts().any(|part| part == "vendor") {
                continue;
            }
            let valid =
                |error: std::str::Utf8Error| str::from_utf8(&file.bytes[..error.valid_up_to()]);
            let source = str::from_utf8(file.bytes).or_else(valid).unwrap_or_default();
            let header = Outline::header(source);
            if source[..header.package_end].lines().any(|line| line == "//go:build ignore") {
                continue;
            }
            let package = packages.entry(path.parent()).or_default();
            if is_source(&path) {
                package.is_command |= header.package == "main";
                package.imports_testing |= header.imported().any(|(_, import)| import == "testing");
            }
            let (present, imports) = match is_test(&path) {
                true => (&mut package.has_tests, &mut package.test_imports),
                false => (&mut package.has_source, &mut package.imports),
            };
            *present = true;
            imports.extend(header.imported().filter_map(|(_, import)| folder_of(&modules, import)));
        }
        Self { packages, modules }
    }

    pub fn packages(&self) -> impl Iterator<Item = &RepoPath> {
        self.packages.keys()
    }

    pub fn contains(&self, package: &RepoPath) -> bool {
        self.packages.contains_key(package)
    }

    pub fn has_source(&self, package: &RepoPath) -> bool {
        self.packages.get(package).is_some_and(|it| it.has_source)
    }

    pub fn has_tests(&self, package: &RepoPath) -> bool {
        self.packages.get(package).is_some_and(|it| it.has_tests)
    }

    /// Whether its non-test code does.
    pub fn imports_testing(&self, package: &RepoPath) -> bool {
        self.packages.get(package).is_some_and(|it| it.imports_testing)
    }

    pub fn folder_of(&self, import_path: &str) -> Option<RepoPath> {
        folder_of(&self.modules, import_path)
    }

    /// The packages that the tree's changes belong to, including any that they removed.
    pub fn changed(&self, tree: &Worktree) -> BTreeSet<RepoPath> {
        let owner = |path: &RepoPath| match path.parent() {
            folder
                if path.name().ends_with(".go")
                    && !folder.parts().any(|part| part == "testdata") =>
            {
                Some(folder)
            }
            folder => folder.ancestors().find(|folder| self.contains(folder) && is_listed(folder)),
        };
        tree.changes().keys().filter_map(owner).collect()
    }

    /// `packages`, and every package whose non-test code imports one of them, however indirectly.
    pub fn with_importers(&self, packages: BTreeSet<RepoPath>) -> BTreeSet<RepoPath> {
        let mut importers: BTreeMap<&RepoPath, Vec<&RepoPath>> = BTreeMap::new();
        for (folder, package) in &self.packages {
            package
                .imports
                .iter()
                .for_each(|import| importers.entry(import).or_default().push(folder));
        }
        closure(packages, |package| importers.get(package).into_iter().flatten().copied())
    }

    /// `packages`, and every package that their non-test code imports, however indirectly.
    pub fn with_imports(&self, packages: BTreeSet<RepoPath>) -> BTreeSet<RepoPath> {
        closure(packages, |package| {
            self.packages.get(package).into_iter().flat_map(|it| &it.imports)
        })
    }

    /// What the tests of `package` import from other packages.
    pub fn test_imports(&self, package: &RepoPath) -> impl Iterator<Item = &RepoPath> {
        self.packages
            .get(package)
            .into_iter()
            .flat_map(|it| &it.test_imports)
            .filter(move |import| *import != package)
    }

    /// The packages that no other imports, not even from a test: programs and public libraries.
    pub fn entry_points(&self) -> BTreeSet<RepoPath> {
        let imported: BTreeSet<&RepoPath> = self
            .packages
            .iter()
            .flat_map(|(folder, it)| it.imports.iter().chain(self.test_imports(folder)))
            .collect();
        let is_entry = |(folder, package): &(&RepoPath, &Package)| {
            let is_public = package.is_command
                || !(package.imports_testing || folder.parts().any(|it| it == "internal"));
            is_listed(folder) && package.has_source && is_public && !imported.contains(folder)
        };
        self.packages.iter().filter(is_entry).map(|(folder, _)| folder.clone()).collect()
    }
}

fn closure<'a, I: Iterator<Item = &'a RepoPath>>(
    mut found: BTreeSet<RepoPath>,
    next: impl Fn(&RepoPath) -> I,
) -> BTreeSet<RepoPath> {
    let mut pending: Vec<RepoPath> = found.iter().cloned().collect();
    while let Some(package) = pending.pop() {
        pending.extend(next(&package).filter(|other| found.insert((*other).clone())).cloned());
    }
    found
}

/// The package and the name in a test's id, such as `parser/lex_test.go::TestLex`.
pub fn target(id: &str) -> Option<(RepoPath, &str)> {
    let (file, name) = id.split_once("::")?;
    let is_name =
        !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    Some((RepoPath::new(file).ok().filter(|file| is_test(file) && is_name)?.parent(), name))
}
