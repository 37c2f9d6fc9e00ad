//! Everything that Go needs for one base: toolchains, modules, and the whole base compiled.
//!
//! Every module and package is prepared alike. Warming only those under test would show the agent
//! where the bug is.

mod modules;
mod toolchain;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use fixbay_sandboxes::go::{GoEnv, Module, Toolchain, VET_CHECKS};
use fixbay_sandboxes::{Base, BaseWriter, File, RepoPath, Worktree, host};
use fixbay_tools::GoKit;
use fixbay_tools::go::{self, index_packages, module_directive};
use serde::{Deserialize, Serialize};

use self::modules::Dependencies;
pub use self::toolchain::installed_go;
use self::toolchain::{HeldToolchain, default_go, go_for};
use super::{NotNow, Prepared, base};
use crate::cache::{self, Entry, Shelf};

/// Go touches a cache file that is over an hour old, which makes an overlay copy it. These are
/// dated 2100.
const NEVER_OLD: Duration = Duration::from_secs(4_102_444_800);

const MANIFEST: &str = "manifest.json";
const RETRY_MARK: &str = ".retry";

#[derive(Default, Serialize, Deserialize)]
struct Manifest {
    /// The folder and import path of each module that has a toolchain.
    modules: Vec<(RepoPath, String)>,
    /// What could not be downloaded, by module folder.
    gaps: Vec<(RepoPath, String)>,
}

pub struct GoEnvironment {
    pub kit: GoKit,
    gaps: Vec<(RepoPath, String)>,
    entry: Entry,
    _baseline: Entry,
    _toolchains: Vec<HeldToolchain>,
}

impl GoEnvironment {
    pub fn open(prepared: &Prepared) -> Result<Self> {
        let (cache, tree) = (&prepared.cache, prepared.tree()?);
        let default = default_go(cache, &|step| prepared.step(step))?;
        let key = cache::key((base::key(prepared), &default.toolchain, VET_CHECKS));
        if cache
            .find(Shelf::Environments, &key)?
            .is_some_and(|entry| entry.path.join(RETRY_MARK).exists())
        {
            cache.discard(Shelf::Environments, &key)?;
        }
        let entry = cache.entry(Shelf::Environments, &key, |folder| {
            build(prepared, &tree, &default.toolchain, folder)
        })?;

        let manifest: Manifest = serde_json::from_slice(&fs::read(entry.path.join(MANIFEST))?)?;
        let described = manifest
            .modules
            .into_iter()
            .map(|(folder, path)| describe(prepared, &tree, &default.toolchain, folder, path));
        let (modules, mut toolchains): (Vec<_>, Vec<_>) = described.collect::<Result<_>>()?;
        toolchains.push(default);
        let history = vec![prepared.history()?];
        let env = GoEnv { history, ..go_env(prepared, modules, &entry.path) };
        let baseline = cache.folder(Shelf::Baselines, &key)?;
        let kit = GoKit {
            env,
            package_index: entry.path.join("packages"),
            baseline: baseline.path.clone(),
        };
        Ok(Self { kit, gaps: manifest.gaps, entry, _baseline: baseline, _toolchains: toolchains })
    }

    /// What could not be downloaded for the module of `package`. Asking means that it was missed,
    /// so the next process to open this environment tries the downloads again.
    pub fn missed_download(&self, package: &RepoPath) -> Option<&str> {
        let holders = self.gaps.iter().filter(|(folder, _)| package.below(folder).is_some());
        let (folder, gap) = holders.max_by_key(|(folder, _)| folder.as_str().len())?;
        if self
            .kit
            .env
            .module_of(package)
            .is_some_and(|module| module.folder.as_str().len() > folder.as_str().len())
        {
            return None;
        }
        let _ = fs::write(self.entry.path.join(RETRY_MARK), "");
        Some(gap)
    }
}

fn go_env(prepared: &Prepared, modules: Vec<Module>, folder: &Path) -> GoEnv {
    let (module_cache, build_cache) = (folder.join("modules"), folder.join("build"));
    GoEnv {
        sandbox: prepared.settings.sandbox(),
        limits: prepared.limits(),
        modules,
        module_cache,
        build_cache,
        history: Vec::new(),
    }
}

/// Works out how to build the module in `folder`, downloading its toolchain if need be.
fn describe(
    prepared: &Prepared,
    tree: &Worktree,
    default: &Toolchain,
    folder: RepoPath,
    path: String,
) -> Result<(Module, HeldToolchain)> {
    let read = |folder: &RepoPath, name: &str| Some(tree.get(&folder.join(name).ok()?)?.bytes);
    let uses_module = |root: &RepoPath| {
        let work = String::from_utf8_lossy(read(root, "go.work").unwrap_or_default());
        let lines = work
            .lines()
            .filter(|line| !line.contains("=>"))
            .filter_map(|line| line.split("//").next());
        let mut words = lines
            .flat_map(|line| line.split([' ', '\t', '(', ')', '"']))
            .filter(|word| !word.is_empty());
        words.any(|word| root.join(word).is_ok_and(|used| used == folder))
    };
    let workspace =
        folder.ancestors().find(|above| read(above, "go.work").is_some()).filter(uses_module);
    let manifests =
        [read(&folder, "go.mod"), workspace.as_ref().and_then(|root| read(root, "go.work"))];
    let required: Vec<String> =
        manifests.into_iter().flatten().filter_map(|file| module_directive(file, "go")).collect();
    let held = go_for(&required, default, &prepared.cache, &|step| prepared.step(step))?;

    let is_vendored = read(workspace.as_ref().unwrap_or(&folder), "vendor/modules.txt").is_some();
    // Upstream runs with -mod=mod, which forgives an untidy go.sum. A workspace does not allow it.
    let mode = if is_vendored {
        "vendor"
    } else if workspace.is_some() {
        "readonly"
    } else {
        "mod"
    };
    let mut env = Vec::new();
    match workspace {
        Some(root) => env.push(("GOWORK".into(), format!("{}/go.work", root.in_sandbox()))),
        None if folder.ancestors().any(|above| read(&above, "go.work").is_some()) => {
            env.push(("GOWORK".into(), "off".into()))
        }
        None => {}
    }
    Ok((Module { folder, path, toolchain: held.toolchain.clone(), mode, env }, held))
}

fn build(prepared: &Prepared, tree: &Worktree, default: &Toolchain, folder: &Path) -> Result<()> {
    let mut manifest = Manifest::default();
    let (mut modules, mut toolchains) = (Vec::new(), Vec::new());
    for (root, path) in go::modules(tree).into_iter().filter(|(root, _)| go::is_listed(root)) {
        match describe(prepared, tree, default, root.clone(), path.clone()) {
            Ok((module, held)) => {
                manifest.modules.push((root, path));
                modules.push(module);
                toolchains.push(held);
            }
            Err(error) => manifest.gaps.push((root, error.downcast::<NotNow>()?.0)),
        }
    }
    if modules.is_empty() {
        bail!(NotNow(
            manifest.gaps.pop().map_or("the repository has no go.mod".into(), |(_, gap)| gap)
        ));
    }

    let env = go_env(prepared, modules, folder);
    for empty in [&env.module_cache, &env.build_cache] {
        fs::create_dir(empty)?;
    }
    let mut index = String::new();
    let mut versions = BTreeSet::new();
    for toolchain in
        env.modules.iter().map(|module| &module.toolchain).filter(|it| versions.insert(&it.version))
    {
        host::link_tree(
            &standard_library(prepared, toolchain)?.path.join("build"),
            &env.build_cache,
        )?;
        index_packages(&toolchain.root.join("src"), "", &mut index);
    }
    prepared.step("downloading modules");
    let dependencies = Dependencies {
        cache: &prepared.cache,
        tree,
        modules: &env.modules,
        date: base::date(prepared)?,
    };
    manifest.gaps.extend(dependencies.fetch(&env.module_cache, &mut index)?);
    fs::write(folder.join("packages"), index)?;

    prepared.step("compiling the base");
    warm(prepared, &env, tree)?;
    Ok(fs::write(folder.join(MANIFEST), serde_json::to_vec(&manifest)?)?)
}

fn warm(prepared: &Prepared, env: &GoEnv, tree: &Worktree) -> Result<()> {
    let date = SystemTime::UNIX_EPOCH + NEVER_OLD;
    host::make_layer(&env.build_cache, date)?;
    for module in &env.modules {
        let scratch = prepared.cache.scratch()?;
        host::create_task_folder(scratch.path())?;
        let complaints = env.warm(tree, module, scratch.path())?;
        tracing::debug!(complaints);
        ensure!(
            !complaints.contains("no space left on device"),
            "cannot fill the build cache: No space left on device"
        );
    }
    // Go rewrites this file in place, so it must not be shared with other entries.
    let _ = fs::remove_file(env.build_cache.join("trim.txt"));
    Ok(host::make_layer(&env.build_cache, date)?)
}

/// A build cache with the whole standard library compiled and vetted, so that no import that an
/// agent or a hidden test adds is slow.
fn standard_library(prepared: &Prepared, toolchain: &Toolchain) -> Result<Entry> {
    let key = cache::key((&toolchain.version, VET_CHECKS));
    prepared.cache.whole_entry(Shelf::Standard, &key, |folder| {
        prepared.step("compiling Go's standard library, once");
        let scratch = prepared.cache.scratch()?;
        let mut writer = BaseWriter::new(scratch.path())?;
        writer
            .add(&RepoPath::new("go.mod")?, File::plain("module standard\ngo 1.24\n").as_ref())?;
        let mut index = String::new();
        index_packages(&toolchain.root.join("src"), "", &mut index);
        // One package for each import, since some do not build here and would stop the others.
        for (number, path) in index.lines().filter_map(|line| line.split('\t').nth(1)).enumerate() {
            let source = File::plain(format!("package p\nimport _ {path:?}\n"));
            writer.add(&RepoPath::new(&format!("p{number}/p.go"))?, source.as_ref())?;
        }
        writer.add(&RepoPath::new("p0/p_test.go")?, File::plain("package p\n").as_ref())?;
        writer.finish()?;

        let module = Module {
            folder: RepoPath::root(),
            path: "standard".into(),
            toolchain: toolchain.clone(),
            mode: "mod",
            env: Vec::new(),
        };
        let env = go_env(prepared, vec![module], folder);
        fs::create_dir(&env.module_cache)?;
        fs::create_dir(&env.build_cache)?;
        warm(prepared, &env, &Worktree::new(Arc::new(Base::open(scratch.path())?)))
    })
}
