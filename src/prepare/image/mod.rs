//! A task's container image as a folder, with its repository taken out of it.
//!
//! Each layer is unpacked once, and an image is made of hard links to its layers' files. The
//! repository's folder holds the history, and perhaps the fix, so no sandbox ever gets it whole.

mod credentials;
mod layers;
mod registry;

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fixbay_sandboxes::host;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use self::registry::Registry;
use super::{NotNow, Prepared};
use crate::cache::{self, Entry, Shelf};
use crate::task::BaseSource;

const MANIFEST: &str = "image.json";

/// What building an image leaves that could hold the text or another version of the project.
const LEFTOVERS: [&str; 9] = [
    "tmp",
    "var/tmp",
    "home/task",
    "issue.md",
    "root/.cache/pip",
    "root/.cache/uv",
    "opt/miniconda3/pkgs",
    "opt/conda/pkgs",
    "workspace/.cache",
];

/// In the repository, these are never needed to run it and can hold another version of it.
const STALE_NAMES: [&str; 5] = [".git", "__pycache__", ".pytest_cache", ".tox", ".nox"];
const STALE_ENDINGS: [&str; 5] = [".pyc", ".orig", ".rej", ".patch", ".diff"];

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub digest: String,
    pub env: Vec<(String, String)>,
    /// The repository's folder, such as `/testbed`.
    pub location: String,
}

pub struct Image {
    pub manifest: Manifest,
    entry: Entry,
}

impl Image {
    pub fn open(prepared: &Prepared, reference: &str) -> Result<Self> {
        let name = match &prepared.task.base {
            BaseSource::Commit { repo, .. } => repo.split_once("__").map_or("", |(_, name)| name),
            BaseSource::Files(_) => "",
        };
        let entry = prepared.cache.entry(
            Shelf::Images,
            &cache::key((reference, name, LEFTOVERS)),
            |folder| {
                build(prepared, reference, name, folder)
                    .with_context(|| format!("cannot use the image {reference}"))
            },
        )?;
        Ok(Self { manifest: serde_json::from_slice(&fs::read(entry.path.join(MANIFEST))?)?, entry })
    }

    pub fn root(&self) -> PathBuf {
        self.entry.path.join("root")
    }

    /// The image's own repository, for the base to be read from.
    pub fn git_folder(&self) -> PathBuf {
        self.entry.path.join("git")
    }

    /// What installing the project added to its folder.
    pub fn built(&self) -> PathBuf {
        self.entry.path.join("built")
    }
}

fn build(prepared: &Prepared, reference: &str, name: &str, folder: &Path) -> Result<()> {
    prepared.step("pulling the image");
    let registry = Registry::for_image(reference, prepared.settings.image_mirror.as_deref())?;
    let described = registry.describe()?;
    let root = folder.join("root");
    host::create_task_folder(&root)?;
    for (number, layer) in described.layers.iter().enumerate() {
        prepared.step(&format!(
            "pulling the image: layer {} of {}",
            number + 1,
            described.layers.len()
        ));
        let unpacked =
            prepared.cache.whole_entry(Shelf::Layers, &cache::key(&layer.digest), |folder| {
                let archive = folder.join("archive");
                registry.download(layer, &archive)?;
                layers::unpack(&archive, &layer.media_type, &folder.join("files"))?;
                Ok(fs::remove_file(archive)?)
            })?;
        layers::stack(&unpacked.path.join("files"), &root)?;
    }

    // No link is followed, since one in an image can lead anywhere on the host.
    let real = |path: &str| {
        Some(root.join(path))
            .filter(|it| !it.ancestors().take_while(|it| *it != root).any(Path::is_symlink))
    };
    let mut tops: Vec<String> =
        fs::read_dir(&root)?.flatten().flat_map(|it| it.file_name().into_string()).collect();
    tops.sort_by_key(|top| (top != name, top != "testbed", top.clone()));
    let top =
        tops.into_iter().find(|top| real(&format!("{top}/.git")).is_some_and(|git| git.is_dir()));
    let top = top.ok_or_else(|| NotNow("none of its top folders holds a git repository".into()))?;
    let checkout = folder.join("checkout");
    fs::rename(root.join(&top), &checkout)?;
    keep_built_files(&checkout, &folder.join("built"))?;
    fs::rename(checkout.join(".git"), folder.join("git"))?;
    host::remove_tree(&checkout)?;

    let bytecode = described.env.iter().find(|(name, _)| name == "PYTHONPYCACHEPREFIX");
    let own_bytecode = bytecode
        .filter(|(_, path)| !path.contains(".."))
        .map(|(_, path)| format!("{}/{top}", path.trim_start_matches('/')));
    let leftovers =
        LEFTOVERS.into_iter().chain(own_bytecode.as_deref()).filter(|path| !path.starts_with('/'));
    let histories = WalkDir::new(&root).into_iter().flatten().filter(|it| it.file_name() == ".git");
    let unwanted: Vec<_> =
        leftovers.filter_map(real).chain(histories.map(|it| it.into_path())).collect();
    unwanted.iter().try_for_each(|path| layers::remove(path))?;

    let manifest =
        Manifest { digest: described.digest, env: described.env, location: format!("/{top}") };
    Ok(fs::write(folder.join(MANIFEST), serde_json::to_vec(&manifest)?)?)
}

/// Links into `built` the files that git does not track and that running may need: those that it
/// ignores, compiled modules, package metadata and submodules. Any other could be part of the fix.
fn keep_built_files(checkout: &Path, built: &Path) -> Result<()> {
    let index = git2::Index::open(&checkout.join(".git/index"))
        .context("cannot read its repository's index")?;
    let tracked: HashSet<Vec<u8>> = index.iter().map(|entry| entry.path).collect();
    let mut walk = ignore::WalkBuilder::new(checkout);
    walk.standard_filters(false).git_ignore(true).git_exclude(true);
    let unignored: HashSet<PathBuf> =
        walk.build().flatten().map(|entry| entry.into_path()).collect();

    let is_stale = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        STALE_NAMES.contains(&&*name) || STALE_ENDINGS.iter().any(|ending| name.ends_with(ending))
    };
    fs::create_dir(built)?;
    for entry in WalkDir::new(checkout).into_iter().filter_entry(|entry| !is_stale(entry)) {
        let entry = entry?;
        let inside = entry.path().strip_prefix(checkout)?;
        let is_tracked = |path: &Path| tracked.contains(path.as_os_str().as_bytes());
        let text = inside.to_string_lossy();
        let is_needed = !unignored.contains(entry.path())
            || text.ends_with(".so")
            || text.ends_with("/_version.py")
            || text.contains(".egg-info/")
            || inside.ancestors().any(is_tracked);
        if is_needed && !entry.file_type().is_dir() && !is_tracked(inside) {
            let target = built.join(inside);
            fs::create_dir_all(target.parent().unwrap_or(built))?;
            fs::hard_link(entry.path(), target)?;
        }
    }
    Ok(host::hand_over_all(built)?)
}
