//! Go's toolchain, run in a sandbox.
//!
//! Building and running are separate commands. With cgo off a build runs no task code, so what it
//! reports and caches can be trusted; a test binary runs task code, so nothing it writes is kept.

mod compile;
mod events;
mod test_binary;
mod toolchain;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub use self::compile::{Compilation, Compile, Problem};
pub use self::events::{TestRecord, TestReport};
pub use self::test_binary::{BuildOptions, BuiltTests, TestBinary, TestOptions, names_pattern};
pub use self::toolchain::Toolchain;
use crate::{
    Cancel, Captured, Command, End, Limits, Mount, Placement, RepoPath, Sandbox, SandboxError,
    Worktree,
};

pub const MODULE_CACHE: &str = "/go/pkg/mod";
const BUILD_CACHE: &str = "/go/cache";

/// What `go test` vets in Go 1.26. Other releases have other lists, and a verdict must not depend
/// on which is installed.
pub const VET_CHECKS: &str =
    "atomic,bools,buildtag,directive,errorsas,ifaceassert,nilfunc,printf,slog,stringintconv,tests";

/// One go.mod of the base, and how to build what is under it.
#[derive(Clone, Debug)]
pub struct Module {
    pub folder: RepoPath,
    /// The import path of `folder`.
    pub path: String,
    pub toolchain: Toolchain,
    /// The value of `-mod`, such as `vendor`.
    pub mode: &'static str,
    /// Such as `GOWORK`.
    pub env: Vec<(String, String)>,
}

impl Module {
    pub fn import_path(&self, package: &RepoPath) -> String {
        match package.below(&self.folder) {
            Some("") | None => self.path.clone(),
            Some(rest) => format!("{}/{rest}", self.path),
        }
    }

    /// The package as an argument to `go`, which runs in the module's folder.
    fn argument(&self, package: &RepoPath) -> String {
        format!("./{}", package.below(&self.folder).unwrap_or_default())
    }
}

/// Everything besides the tree that Go needs for one base. None of it comes from an answer key.
#[derive(Clone)]
pub struct GoEnv {
    pub sandbox: Sandbox,
    pub limits: Limits,
    /// Never empty.
    pub modules: Vec<Module>,
    pub module_cache: PathBuf,
    /// The base, compiled. Read-only once it is warm.
    pub build_cache: PathBuf,
    /// Layers that give the tree a git history, for commands that run task code.
    pub history: Vec<PathBuf>,
}

impl GoEnv {
    /// The innermost module that holds `path`.
    pub fn module_of(&self, path: &RepoPath) -> Option<&Module> {
        let holders = self.modules.iter().filter(|module| path.below(&module.folder).is_some());
        holders.max_by_key(|module| module.folder.as_str().len())
    }

    /// Packages outside every module are left out.
    fn by_module<'p>(&self, packages: &'p [RepoPath]) -> Vec<(&Module, Vec<&'p RepoPath>)> {
        let mut groups = BTreeMap::new();
        for package in packages {
            if let Some(module) = self.module_of(package) {
                groups.entry(&module.folder).or_insert((module, Vec::new())).1.push(package);
            }
        }
        groups.into_values().collect()
    }

    /// Runs a command of Go's that only builds. Collecting less garbage saves a fifth of its time, and
    /// where memory then runs out it is run again as usual.
    fn build(&self, command: &Command, cancel: &Cancel) -> Result<Captured, SandboxError> {
        let mut hasty = command.clone();
        hasty.env.push(("GOGC".into(), "400".into()));
        match self.sandbox.capture(&hasty, cancel)? {
            done if done.end == End::OutOfMemory => self.sandbox.capture(command, cancel),
            done => Ok(done),
        }
    }

    /// A command in `module`'s folder with the tree and the modules, and no build cache yet.
    fn command(
        &self,
        tree: &Worktree,
        beneath: &[PathBuf],
        module: &Module,
        argv: Vec<String>,
    ) -> Command {
        let mut command = module.toolchain.command(argv, self.limits);
        tree.stage(&mut command, beneath);
        command.mounts.push(Mount::ReadOnly {
            source: self.module_cache.clone(),
            target: MODULE_CACHE.into(),
        });
        command.env.push(("GOFLAGS".into(), format!("-mod={} -vet={VET_CHECKS}", module.mode)));
        command.env.extend(module.env.iter().cloned());
        command.folder = module.folder.in_sandbox();
        command
    }
}

/// Go at work on one tree.
#[derive(Clone, Copy)]
pub struct Go<'a> {
    pub env: &'a GoEnv,
    pub tree: &'a Worktree,
    /// A folder private to the caller, for what its builds add to the shared cache.
    pub own_cache: &'a Path,
    pub cancel: &'a Cancel,
}

impl Go<'_> {
    /// Any program at the tree's root, with Go at hand.
    pub fn any_command(&self, argv: Vec<String>) -> Command {
        let root = RepoPath::root();
        let module = self.env.module_of(&root).unwrap_or(&self.env.modules[0]);
        Command { folder: root.in_sandbox(), ..self.task_command(module, argv) }
    }

    /// A command that runs no task code, so that what it caches can be kept.
    fn build_command(&self, module: &Module, argv: Vec<String>) -> Command {
        let command = self.env.command(self.tree, &[], module, argv);
        self.with_cache(command, Some(self.own_cache.into()))
    }

    fn task_command(&self, module: &Module, argv: Vec<String>) -> Command {
        let command = self.env.command(self.tree, &self.env.history, module, argv);
        self.with_cache(command, None)
    }

    fn with_cache(&self, mut command: Command, keep: Option<PathBuf>) -> Command {
        command.mounts.push(Mount::Layered {
            layers: vec![self.own_cache.into(), self.env.build_cache.clone()],
            target: BUILD_CACHE.into(),
            keep,
        });
        // Go scans the whole cache unless it has done so within a day.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        command
            .placements
            .push(Placement::plain(format!("{BUILD_CACHE}/trim.txt"), now.to_string()));
        command
    }
}
