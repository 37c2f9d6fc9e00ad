//! What a command left in a throwaway layer, read by init once every process has ended.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::{fs, io};

use super::copy::{Stamp, Stamps};
use super::mounts::by_descriptor;
use crate::Command;

pub struct Overlay {
    pub target: String,
    pub upper: OwnedFd,
    /// The topmost read-only layer.
    pub lower: OwnedFd,
    pub keep: Option<OwnedFd>,
    /// What `upper` began with, if it is a copy of the layers and no overlay's.
    pub stamps: Option<Stamps>,
}

impl Overlay {
    pub fn save(&self) -> io::Result<()> {
        self.keep
            .iter()
            .try_for_each(|keep| copy_folder(&by_descriptor(&self.upper), &by_descriptor(keep)))
    }

    /// The files of the lower layer, and those placed over it, that the command wrote or removed,
    /// and whether each now differs.
    pub fn written(&self, command: &Command) -> BTreeMap<String, bool> {
        let (upper, lower) = (by_descriptor(&self.upper), by_descriptor(&self.lower));
        let placed: BTreeMap<&str, _> = (command.placements.iter())
            .filter_map(|placed| {
                Some((placed.path.strip_prefix(&self.target)?.strip_prefix('/')?, &placed.file))
            })
            .collect();
        let mut written = BTreeMap::new();
        for (path, file) in placed.iter().filter_map(|(path, file)| Some((path, file.as_ref()?))) {
            if file.kind.is_regular() && !holds(&upper.join(path), &file.bytes) {
                written.insert(path.to_string(), true);
            }
        }
        let touched = match &self.stamps {
            Some(stamps) => touched_in_copy(&upper, stamps),
            None => touched_in_overlay(&upper, &lower),
        };
        for path in touched.into_iter().filter(|path| !placed.contains_key(path.as_str())) {
            let Ok(old) = fs::symlink_metadata(lower.join(&path)) else { continue };
            let is_same = old.is_file()
                && fs::read(lower.join(&path)).is_ok_and(|bytes| holds(&upper.join(&path), &bytes));
            written.insert(path, !is_same);
        }
        written
    }
}

fn touched_in_copy(copy: &Path, stamps: &Stamps) -> Vec<String> {
    let is_touched = |(path, stamp): &(&String, &Stamp)| {
        let now = fs::symlink_metadata(copy.join(path)).map(|metadata| Stamp::of(&metadata));
        **stamp != Stamp::Folder && now.ok().as_ref() != Some(*stamp)
    };
    stamps.0.iter().filter(is_touched).map(|(path, _)| path.clone()).collect()
}

/// Only folders that the lower layer has are entered, so the command cannot make this long.
fn touched_in_overlay(upper: &Path, lower: &Path) -> Vec<String> {
    let mut touched = Vec::new();
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(upper.join(&folder)).into_iter().flatten().flatten() {
            let path = format!("{folder}{}", entry.file_name().to_string_lossy());
            let Ok(old) = fs::symlink_metadata(lower.join(&path)) else { continue };
            if old.is_dir() && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(path + "/");
            } else {
                touched.push(path);
            }
        }
    }
    touched
}

/// The size is compared first, so that nothing endless is ever read.
fn holds(path: &Path, bytes: &[u8]) -> bool {
    fs::symlink_metadata(path).is_ok_and(|it| it.is_file() && it.len() == bytes.len() as u64)
        && (bytes.is_empty() || fs::read(path).is_ok_and(|found| found == bytes))
}

/// Each file appears whole or not at all, in case fixbay is killed halfway.
fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, target) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_dir() {
            copy_folder(&entry.path(), &target)?;
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(entry.path())?, target)?;
        } else if kind.is_file() {
            // Two processes may be filling one cache.
            let partial = tempfile::NamedTempFile::new_in(to)?.into_temp_path();
            fs::copy(entry.path(), &partial)?;
            partial.persist(target)?;
        }
    }
    Ok(())
}
