//! Compiling without linking: to learn what builds, and to warm a cache.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;

use super::{BUILD_CACHE, Go, GoEnv, Module};
use crate::{Cancel, End, Limits, Mount, RepoPath, SandboxError, TREE, Worktree};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compile {
    Code,
    CodeAndTests,
    /// Code and tests, without stopping at a package's tenth error. The warm cache is of no use.
    EveryError,
}

#[derive(Debug, Default)]
pub struct Compilation {
    /// The packages asked for whose non-test code compiles.
    pub compiled: BTreeSet<RepoPath>,
    pub problems: Vec<Problem>,
    /// The limit that cut the build short.
    pub stopped: Option<End>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Problem {
    /// It shows only when test files are compiled too.
    pub in_tests: bool,
    /// The compiler's lines, with paths relative to the tree.
    pub text: String,
}

/// What `go list -json` says of a package.
#[derive(Deserialize, Default)]
#[serde(default, rename_all = "PascalCase")]
struct Listed {
    import_path: String,
    export: String,
    for_test: String,
    error: Option<ListedError>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "PascalCase")]
struct ListedError {
    pos: String,
    err: String,
}

impl Go<'_> {
    pub fn compile(
        &self,
        packages: &[RepoPath],
        what: Compile,
    ) -> Result<Compilation, SandboxError> {
        let mut result = Compilation::default();
        for (module, packages) in self.env.by_module(packages) {
            let flags =
                ["go", "list", "-e", "-export", "-deps", "-json=ImportPath,Export,ForTest,Error"];
            let mut argv = Vec::from(flags.map(String::from));
            argv.push(format!("-test={}", what != Compile::Code));
            argv.extend((what == Compile::EveryError).then(|| "-gcflags=-e".into()));
            argv.extend(packages.iter().map(|package| module.argument(package)));
            let done = self.env.build(&self.build_command(module, argv), self.cancel)?;
            if done.end.is_limit() {
                result.stopped = Some(done.end);
                break;
            }
            let listed: Vec<Listed> = serde_json::Deserializer::from_slice(&done.stdout)
                .into_iter()
                .map_while(Result::ok)
                .collect();
            if listed.is_empty() {
                result.problems.push(Problem { in_tests: false, text: tidy(module, &done.stderr) });
            }
            let built: BTreeSet<&str> = listed
                .iter()
                .filter(|it| !it.export.is_empty())
                .map(|it| it.import_path.as_str())
                .collect();
            let compiled = packages
                .into_iter()
                .filter(|package| built.contains(&*module.import_path(package)));
            result.compiled.extend(compiled.cloned());
            for package in &listed {
                let Some(ListedError { pos, err }) = &package.error else { continue };
                let text = tidy(
                    module,
                    &if pos.is_empty() { err.clone() } else { format!("{pos}: {err}") },
                );
                if !result.problems.iter().any(|known| known.text == text) {
                    let in_tests = !package.for_test.is_empty()
                        || package.import_path.ends_with(".test")
                        || pos.contains("_test.go:");
                    result.problems.push(Problem { in_tests, text });
                }
            }
        }
        Ok(result)
    }

    /// The packages among these, their tests and all that they import, that have files which only
    /// cgo builds. The standard library does not count, since it works either way.
    pub fn users_of_cgo(&self, packages: &[RepoPath]) -> Result<BTreeSet<String>, SandboxError> {
        let format = "-f={{if not .Standard}}{{.ImportPath}} {{.GoFiles}}{{.CgoFiles}}{{.TestGoFiles}}{{.XTestGoFiles}}{{end}}";
        let mut users = BTreeSet::new();
        for (module, packages) in self.env.by_module(packages) {
            let list = |enabled: &str| {
                let mut argv =
                    Vec::from(["go", "list", "-e", "-deps", "-test", format].map(String::from));
                argv.extend(packages.iter().map(|package| module.argument(package)));
                let mut command = self.build_command(module, argv);
                command.env.push(("CGO_ENABLED".into(), enabled.into()));
                let done = self.env.sandbox.capture(&command, self.cancel)?;
                Ok::<_, SandboxError>(String::from_utf8_lossy(&done.stdout).into_owned())
            };
            let (without, with) = (list("0")?, list("1")?);
            let same: BTreeSet<&str> = without.lines().collect();
            let differing = with.lines().filter(|line| !same.contains(line));
            let paths = differing.filter_map(|line| line.split(' ').next());
            users.extend(paths.filter(|path| !path.ends_with(".test")).map(String::from));
        }
        Ok(users)
    }
}

/// Drops Go's `# package` headings, and makes its paths relative to the tree, as tools take them.
pub(super) fn tidy(module: &Module, output: &str) -> String {
    let lines = output
        .lines()
        .filter(|line| !line.starts_with("# ") && !line.starts_with("go: finding module"));
    let lines = lines.map(|line| {
        let line = line.strip_prefix("vet: ").unwrap_or(line);
        let line = line.strip_prefix("./").unwrap_or(line);
        let names_file =
            line.split_once(".go:").is_some_and(|(path, _)| !path.contains([' ', '\t']));
        let folder = if names_file && !line.starts_with('/') {
            module.folder.prefix()
        } else {
            String::new()
        };
        format!("{folder}{}\n", line.replace(&format!("{TREE}/"), ""))
    });
    lines.collect()
}

impl GoEnv {
    /// Compiles and vets all of `module` and its tests into the shared build cache, which must not
    /// be in use yet. Packages that do not build are passed over. Returns what Go complained of.
    pub fn warm(
        &self,
        tree: &Worktree,
        module: &Module,
        scratch: &Path,
    ) -> Result<String, SandboxError> {
        let limits = Limits { seconds: 1800, memory_mb: 16384, ..Limits::default() };
        let steps: [&[&str]; 2] = [
            // Only `go test` fills the cache with what its own vet run needs. Linking is the slow
            // part and is never cached, so the linker is given a flag that makes it quit.
            &["go", "test", "-run=^$", "-exec=false", "-ldflags=-V", "./..."],
            // Linker flags are part of a main package's key, so those are compiled again.
            &["go", "list", "-e", "-export", "-test", "-f={{with .Error}}{{.Err}}{{end}}", "./..."],
        ];
        let mut complaints = String::new();
        for argv in steps {
            let mut command =
                self.command(tree, &[], module, argv.iter().map(|word| word.to_string()).collect());
            command.limits = limits;
            command.mounts.push(Mount::Writable {
                source: self.build_cache.clone(),
                target: BUILD_CACHE.into(),
            });
            command
                .mounts
                .push(Mount::Writable { source: scratch.into(), target: "/var/tmp".into() });
            command.env.push(("GOTMPDIR".into(), "/var/tmp".into()));
            let done = self.build(&command, &Cancel::default())?;
            complaints += &done.stderr;
            complaints += &String::from_utf8_lossy(&done.stdout);
        }
        Ok(complaints)
    }
}
