//! What a command left in a throwaway layer, read by init once every process has ended.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::{fs, io};

use super::mounts::by_descriptor;
use crate::Command;

pub struct Overlay {
    pub target: String,
    pub upper: OwnedFd,
    /// The topmost read-only layer.
    pub lower: OwnedFd,
    pub keep: Option<OwnedFd>,
}

impl Overlay {
    pub fn save(&self) -> io::Result<()> {
        self.keep
            .iter()
            .try_for_each(|keep| copy_folder(&by_descriptor(&self.upper), &by_descriptor(keep)))
    }

    /// The files of the lower layer, and those placed over it, that the command changed or removed.
    pub fn altered(&self, command: &Command) -> Vec<String> {
        let placed = command.placements.iter().filter_map(|placed| {
            let path = placed.path.strip_prefix(&self.target)?.strip_prefix('/')?;
            let file = placed.file.as_ref().filter(|file| file.kind.is_regular())?;
            let location = by_descriptor(&self.upper).join(path);
            // The size comes first, so that nothing endless is ever read.
            let is_same = fs::symlink_metadata(&location)
                .is_ok_and(|it| it.is_file() && it.len() == file.bytes.len() as u64)
                && (file.bytes.is_empty()
                    || fs::read(location).is_ok_and(|bytes| *bytes == *file.bytes));
            (!is_same).then(|| path.to_owned())
        });
        let mut altered: Vec<String> = placed.collect();
        // Only folders that the lower layer has are entered, so the command cannot make this long.
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(by_descriptor(&self.upper).join(&folder))
                .into_iter()
                .flatten()
                .flatten()
            {
                let path = format!("{folder}{}", entry.file_name().to_string_lossy());
                let original = by_descriptor(&self.lower).join(&path);
                let (Ok(old), Ok(new)) = (fs::symlink_metadata(&original), entry.metadata()) else {
                    continue;
                };
                let is_same = || {
                    old.is_file()
                        && new.is_file()
                        && old.len() == new.len()
                        && fs::read(&original).ok() == fs::read(entry.path()).ok()
                };
                let in_sandbox = format!("{}/{path}", self.target);
                if old.is_dir() && new.is_dir() {
                    folders.push(path + "/");
                } else if !command.placements.iter().any(|placed| placed.path == in_sandbox)
                    && !is_same()
                {
                    altered.push(path);
                }
            }
        }
        altered
    }
}

/// Each file appears whole or not at all, in case fixbay is killed halfway.
pub fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, target) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_dir() {
            copy_folder(&entry.path(), &target)?;
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(entry.path())?, target)?;
        } else if kind.is_file() {
            let partial = to.join(".partial");
            fs::copy(entry.path(), &partial)?;
            fs::rename(partial, target)?;
        }
    }
    Ok(())
}
