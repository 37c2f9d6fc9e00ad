//! Building a package's tests as `go test` does, vet included, and running them as it would.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

use super::compile::tidy;
use super::events::Events;
use super::{Go, Module, TestReport};
use crate::{End, Finished, Mount, Placement, RepoPath, SandboxError, host};

/// Binaries share the disk limit while they are built.
const MAX_BATCH: usize = 8;

/// Some programs recognise a test run by a path of this shape.
const BINARY_FOLDER: &str = "/tmp/go-build1/b001";

/// What `go test` passes as `-test.timeout`.
const USUAL_TIMEOUT_SECONDS: u64 = 600;

pub struct TestBinary {
    pub package: RepoPath,
    module: Module,
    folder: PathBuf,
}

/// A package that is neither among the binaries nor broken has no tests.
pub struct BuiltTests {
    pub binaries: Vec<TestBinary>,
    pub broken: Vec<RepoPath>,
    /// What the compiler and vet said, with paths relative to the tree.
    pub messages: String,
    /// The limit that cut the build short.
    pub stopped: Option<End>,
    store: TempDir,
}

impl BuiltTests {
    /// Whether the binaries are still on disk.
    pub fn exist(&self) -> bool {
        self.store.path().exists()
    }
}

#[derive(Clone, Copy, Default)]
pub struct BuildOptions<'a> {
    /// Further source files for the compiler alone: they are never in the tree.
    pub unseen: &'a [(RepoPath, String)],
    pub without_vet: bool,
}

#[derive(Clone, Default)]
pub struct TestOptions {
    /// Take the `_test.go` files off the disk before the binary starts.
    pub hide_test_files: bool,
    pub run: Option<String>,
    pub skip: Option<String>,
    pub env: Vec<(String, String)>,
    /// Keep the first test's output even if it passes.
    pub keep_first_output: bool,
}

/// A value for `run` or `skip` that matches exactly these top-level tests; `None` for no names.
pub fn names_pattern<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let names: Vec<&str> = names.into_iter().map(String::as_str).collect();
    (!names.is_empty()).then(|| format!("^({})$", names.join("|")))
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "PascalCase")]
struct BuildEvent {
    action: String,
    import_path: String,
    package: String,
    output: String,
}

impl Go<'_> {
    pub fn build_tests(
        &self,
        packages: &[RepoPath],
        options: BuildOptions,
    ) -> Result<BuiltTests, SandboxError> {
        // Beside the caller's cache, so that whatever removes one after a crash removes both.
        let store = TempDir::new_in(self.own_cache.parent().unwrap_or(self.own_cache))?;
        let mut built = BuiltTests {
            binaries: Vec::new(),
            broken: Vec::new(),
            messages: String::new(),
            stopped: None,
            store,
        };
        built.broken.extend(
            packages.iter().filter(|package| self.env.module_of(package).is_none()).cloned(),
        );
        for (module, mut waiting) in self.env.by_module(packages) {
            while !waiting.is_empty() && built.stopped.is_none() {
                // One command cannot write two binaries of one name.
                let mut names = BTreeSet::new();
                let fits = |package: &mut &RepoPath| {
                    names.len() < MAX_BATCH && names.insert(binary_name(module, package))
                };
                let batch: Vec<_> = waiting.extract_if(.., fits).collect();
                self.build_batch(module, &batch, options, &mut built)?;
            }
        }
        built.binaries.sort_by(|a, b| a.package.cmp(&b.package));
        Ok(built)
    }

    fn build_batch(
        &self,
        module: &Module,
        packages: &[&RepoPath],
        options: BuildOptions,
        built: &mut BuiltTests,
    ) -> Result<(), SandboxError> {
        let folder = TempDir::new_in(&built.store)?.keep();
        host::create_task_folder(&folder)?;
        let flags = [
            "go",
            "test",
            "-c",
            "-json",
            "-ldflags=-s -w",
            "-overlay=/var/tmp/overlay.json",
            "-o=/out/",
        ];
        let mut argv = Vec::from(flags.map(String::from));
        argv.extend(options.without_vet.then(|| "-vet=off".into()));
        argv.extend(packages.iter().map(|package| module.argument(package)));
        let mut command = self.build_command(module, argv);
        command.mounts.push(Mount::Layered {
            layers: vec![folder.clone()],
            target: "/out".into(),
            keep: Some(folder.clone()),
        });
        let mut replacements = serde_json::Map::new();
        for (index, (path, source)) in options.unseen.iter().enumerate() {
            let actual = format!("/var/tmp/{index}/{}", path.name());
            replacements.insert(path.in_sandbox(), actual.clone().into());
            command.placements.push(Placement::plain(actual, source));
        }
        command.placements.push(Placement::plain(
            "/var/tmp/overlay.json",
            json!({ "Replace": replacements }).to_string(),
        ));

        let done = self.env.build(&command, self.cancel)?;
        built.stopped = Some(done.end).filter(|end| end.is_limit());
        let events: Vec<BuildEvent> =
            done.stdout.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice).collect();
        let output = events
            .iter()
            .filter(|event| event.action == "build-output")
            .map(|event| &*event.output);
        built.messages += &tidy(module, &(output.collect::<String>() + &done.stderr));
        for &package in packages {
            let path = module.import_path(package);
            let blamed = events.iter().any(|event| match &*event.action {
                "build-fail" => {
                    event.import_path == path
                        || event.import_path.ends_with(&format!(" [{path}.test]"))
                }
                action => action == "fail" && event.package == path,
            });
            let has_no_tests =
                events.iter().any(|event| event.action == "skip" && event.package == path);
            if blamed {
                built.broken.push(package.clone());
            } else if folder.join(binary_name(module, package)).is_file() {
                built.binaries.push(TestBinary {
                    package: package.clone(),
                    module: module.clone(),
                    folder: folder.clone(),
                });
            } else if !has_no_tests && !done.end.is_success() {
                built.broken.push(package.clone());
            }
        }
        Ok(())
    }

    pub fn run_tests(
        &self,
        binary: &TestBinary,
        options: &TestOptions,
    ) -> Result<TestReport, SandboxError> {
        let program = format!("{BINARY_FOLDER}/{}", binary_name(&binary.module, &binary.package));
        let flags = [&program, "-test.paniconexit0", "-test.v=test2json", "-test.count=1"];
        let mut argv = Vec::from(flags.map(String::from));
        // Tests read this deadline. The sandbox's clock is the one that should stop them.
        let timeout = USUAL_TIMEOUT_SECONDS.max(2 * self.env.limits.seconds);
        argv.push(format!("-test.timeout={timeout}s"));
        argv.extend(options.run.iter().map(|pattern| format!("-test.run={pattern}")));
        argv.extend(options.skip.iter().map(|pattern| format!("-test.skip={pattern}")));
        let mut command = self.task_command(&binary.module, argv);
        self.tree.stage_as_checkout(&mut command);
        command.mounts.push(Mount::Layered {
            layers: vec![binary.folder.clone()],
            target: BINARY_FOLDER.into(),
            keep: None,
        });
        command.folder = binary.package.in_sandbox();
        command.env.extend(options.env.iter().cloned());
        command.merge_output = true;
        if options.hide_test_files {
            let own = self.tree.files_in(&binary.package).map(|(path, _)| path);
            let files = own.chain(self.tree.changes().keys().cloned());
            let tests = files.filter(|path| path.name().ends_with("_test.go"));
            command
                .placements
                .extend(tests.map(|it| Placement { path: it.in_sandbox(), file: None }));
        }

        let mut events = Events::new(options.keep_first_output);
        let finished =
            match self.env.sandbox.run(&command, self.cancel, &mut |_, bytes| events.feed(bytes)) {
                // Source can be written that links into a program which the kernel will not load.
                Err(error) if error.is_bad_program() => Finished::from(End::Exited(127)),
                finished => finished?,
            };
        Ok(events.finish(finished))
    }
}

/// Go names a binary after the import path's last part that is not a major version.
fn binary_name(module: &Module, package: &RepoPath) -> String {
    let path = module.import_path(package);
    let is_version = |part: &str| {
        part.strip_prefix('v').is_some_and(|number| {
            !number.starts_with(['0', '+']) && number.parse::<u64>().is_ok_and(|major| major >= 2)
        })
    };
    let name = match path.rsplit('/').collect::<Vec<_>>()[..] {
        [last, before, ..] if is_version(last) => before,
        [last, ..] => last,
        [] => "",
    };
    format!("{name}.test")
}
