//! Everything that Python needs for one base: an interpreter with pytest and the project's
//! dependencies, no copy of the project but the tree, and warm bytecode.

mod building;
mod copies;
mod index;
mod interpreter;
mod packages;
mod requirements;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use fixbay_sandboxes::python::{Installation, PytestOptions, PytestReport, Python, PythonEnv};
use fixbay_sandboxes::{Cancel, Cover, Limits, Worktree, host};
use fixbay_tools::python::{import_roots, top_level_modules};
use serde::{Deserialize, Serialize};

pub use self::interpreter::Interpreter;
use self::packages::Packages;
use super::image::Image;
use super::{NotNow, Prepared, base};
use crate::BadInput;
use crate::cache::{self, Entry, Shelf};
use crate::settings::EnvChoice;

const MANIFEST: &str = "manifest.json";
const CONDA: &str = "for conda in /opt/miniconda3 /opt/conda; do if [ -d $conda/envs/testbed ]; then \
                     . $conda/etc/profile.d/conda.sh && conda activate testbed; break; fi; done";

/// Collecting a large suite only to compile what it imports is not worth more.
const WARMING_SECONDS: u64 = 60;

/// Which of a project's optional dependencies a built environment has.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Extras {
    /// Those in lists that are named for tests or development.
    ForTests,
    All,
}

/// An installation as one of `--env`'s choices provides it.
#[derive(Default)]
struct Source {
    /// Changes when the installation does.
    identity: String,
    packages: Packages,
    installation: Installation,
    /// A layer with what installing the project added to its folder.
    built: Option<PathBuf>,
    /// The folders that could hold a copy of the project: on the host, and in the sandbox.
    places: Vec<(PathBuf, PathBuf)>,
    _image: Option<Arc<Image>>,
    _entry: Option<Entry>,
}

/// What `probe.py` finds.
#[derive(Serialize, Deserialize)]
struct Probe {
    program: String,
    env: Vec<(String, String)>,
    /// Such as `Python 3.11.7, pytest 8.3.2`.
    versions: String,
    modules: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    id: String,
    probe: Probe,
    covers: Vec<Cover>,
    skips_a_target: bool,
}

pub struct PythonEnvironment {
    pub env: PythonEnv,
    /// New whenever the environment is made anew.
    pub id: String,
    pub versions: String,
    /// The top-level modules that the standard library and the installed packages have.
    pub modules: BTreeSet<String>,
    /// At the base, a target is skipped or cannot import a module that is not the project's.
    pub(super) skips_a_target: bool,
    source: Source,
    _entry: Entry,
}

impl PythonEnvironment {
    pub(super) fn has_changed(&self) -> bool {
        self.source.packages.have_changed()
    }

    pub(super) fn open(prepared: &Prepared, extras: Extras) -> Result<Self> {
        let tree = prepared.tree()?;
        let mut source = match prepared.env_choice() {
            EnvChoice::Image => from_image(prepared.image()?),
            EnvChoice::Build => building::source(prepared, extras)?,
            EnvChoice::Python(program) => Interpreter::ask(&program)?.source(),
        };
        if source.installation.root.is_none() {
            let location = tree.base().location();
            let roots: Vec<_> = import_roots(&tree)
                .iter()
                .map(|root| format!("{location}/{}", root.as_str()))
                .collect();
            source.installation.env.push(("PYTHONPATH".into(), roots.join(":")));
        }
        let history = prepared.history()?;
        let env_in = |folder: &Path, manifest: Option<&Manifest>| {
            let mut installation = source.installation.clone();
            if let Some(Manifest { probe, covers, .. }) = manifest {
                (installation.program, installation.env, installation.covers) =
                    (probe.program.clone(), probe.env.clone(), covers.clone());
            }
            let beneath = [history.clone(), folder.join("compiled")];
            PythonEnv {
                sandbox: prepared.settings.sandbox(),
                limits: prepared.limits(),
                installation,
                beneath: source.built.iter().cloned().chain(beneath).collect(),
                bytecode: folder.join("bytecode"),
            }
        };
        let key =
            cache::key((base::key(prepared), &prepared.task.targets, &source.identity, extras));
        let entry = prepared.cache.entry(Shelf::Environments, &key, |folder| {
            prepared.step("looking for other copies of the project");
            let compiled = folder.join("compiled");
            fs::create_dir(&compiled)?;
            let covers = copies::find(&tree, &source, &compiled)?;
            host::hand_over_all(&compiled)?;
            let mut env = env_in(folder, None);
            host::create_task_folder(&env.bytecode)?;
            env.installation.covers = covers.clone();
            let mut manifest = Manifest {
                id: uuid::Uuid::new_v4().to_string(),
                probe: probe(prepared, &env, &tree)?,
                covers,
                skips_a_target: false,
            };
            prepared.step("compiling the base");
            let at_base = warm(env_in(folder, Some(&manifest)), &tree, &prepared.task.targets)?;
            manifest.skips_a_target = lacks_a_module(&at_base, &tree);
            Ok(fs::write(folder.join(MANIFEST), serde_json::to_vec(&manifest)?)?)
        })?;
        let manifest: Manifest = serde_json::from_slice(&fs::read(entry.path.join(MANIFEST))?)?;
        let env = env_in(&entry.path, Some(&manifest));
        let Probe { versions, modules, .. } = manifest.probe;
        let Manifest { id, skips_a_target, .. } = manifest;
        Ok(Self { env, id, versions, modules, skips_a_target, source, _entry: entry })
    }
}

fn from_image(image: Arc<Image>) -> Source {
    let home = [
        ("HOME", "/root"),
        ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ];
    let env = home
        .map(|(name, value)| (name.into(), value.into()))
        .into_iter()
        .chain(image.manifest.env.clone());
    Source {
        identity: image.manifest.digest.clone(),
        packages: Packages::default(),
        installation: Installation {
            program: "python".into(),
            root: Some(image.root()),
            env: env.collect(),
            ..Installation::default()
        },
        built: Some(image.built()),
        places: vec![(image.root(), "/".into())],
        _image: Some(image),
        _entry: None,
    }
}

/// Finds the interpreter and its environment. An image is entered as upstream enters it, through a
/// login shell; that is slow, so it is done this once.
fn probe(prepared: &Prepared, env: &PythonEnv, tree: &Worktree) -> Result<Probe> {
    let cancel = Cancel::default();
    let plain = Python { env, tree, cancel: &cancel }.script(include_str!("probe.py"), &(), false);
    let through_shell = |flags: &str| {
        let shell =
            ["/bin/bash", flags, &format!("{CONDA}; exec \"$@\""), "bash"].map(String::from);
        fixbay_sandboxes::Command { argv: [&shell[..], &plain.argv].concat(), ..plain.clone() }
    };
    // Debian's login shell forgets the image's PATH.
    let commands = if env.installation.root.is_some() {
        vec![through_shell("-lc"), through_shell("-c")]
    } else {
        vec![plain.clone()]
    };
    let mut complaint = String::new();
    for command in commands {
        let done = env.sandbox.capture(&command, &cancel)?;
        match done
            .stdout
            .rsplit(|byte| *byte == b'\n')
            .find_map(|line| serde_json::from_slice(line).ok())
        {
            Some(probe) => return Ok(probe),
            None => complaint = done.stderr.trim().lines().last().unwrap_or_default().into(),
        }
    }
    match prepared.env_choice() {
        EnvChoice::Python(program) => bail!(BadInput(format!(
            "--env {}: it cannot run pytest: {complaint}",
            program.display()
        ))),
        _ => bail!(NotNow(format!("the environment cannot run pytest: {complaint}"))),
    }
}

/// Compiles what the tests import. The agent is told the targets, so running them shows it nothing.
fn warm(env: PythonEnv, tree: &Worktree, targets: &[String]) -> Result<PytestReport> {
    let env = PythonEnv { limits: Limits { seconds: WARMING_SECONDS, ..Limits::default() }, ..env };
    let python = Python { env: &env, tree, cancel: &Cancel::default() };
    let options = PytestOptions { keep_bytecode: true, ..PytestOptions::default() };
    let report = python.pytest(targets, &options)?;
    python.pytest(&[String::new()], &PytestOptions { collect_only: true, ..options })?;
    Ok(report)
}

fn lacks_a_module(report: &PytestReport, tree: &Worktree) -> bool {
    let own = top_level_modules(tree);
    let outputs = report.tests.values().map(|it| &it.output).chain(report.broken.values());
    let mut missing =
        outputs.chain([&report.loose]).flat_map(|it| it.split("No module named '").skip(1));
    let is_foreign =
        |name: &str| !own.contains_key(name.split(['.', '\'']).next().unwrap_or_default());
    report.has_skips() || missing.any(is_foreign)
}
