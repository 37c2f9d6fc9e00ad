//! A tree that was copied into the sandbox, where an overlay would not behave as a checkout does.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::Path;

use super::mounts::by_descriptor;

/// How each file and folder was before the command, by its path in the tree.
#[derive(Default)]
pub struct Stamps(pub BTreeMap<String, Stamp>);

#[derive(PartialEq, Eq)]
pub enum Stamp {
    Folder,
    /// Any write changes one of these. The time of change cannot be set back.
    File {
        inode: u64,
        modified: (i64, i64),
        changed: (i64, i64),
    },
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        if metadata.is_dir() {
            return Self::Folder;
        }
        Self::File {
            inode: metadata.ino(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// Fills `target` with what an overlay of these layers would show. The topmost comes first.
pub fn copy_layers(layers: &[OwnedFd], target: &Path) -> io::Result<Stamps> {
    let mut stamps = Stamps::default();
    fs::create_dir_all(target)?;
    for layer in layers {
        stamps.copy(&by_descriptor(layer), target, "")?;
    }
    Ok(stamps)
}

impl Stamps {
    fn copy(&mut self, from: &Path, to: &Path, prefix: &str) -> io::Result<()> {
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let path = format!("{prefix}{}", entry.file_name().to_string_lossy());
            let target = to.join(entry.file_name());
            let kind = entry.file_type()?;
            match self.0.get(&path) {
                Some(Stamp::Folder) if kind.is_dir() => {}
                // A higher layer hides it.
                Some(_) => continue,
                None if kind.is_dir() => {
                    fs::create_dir(&target)?;
                    self.0.insert(path.clone(), Stamp::Folder);
                }
                None if kind.is_symlink() => {
                    symlink(fs::read_link(entry.path())?, &target)?;
                    self.0.insert(path.clone(), Stamp::of(&fs::symlink_metadata(&target)?));
                }
                None if kind.is_file() => {
                    self.0.insert(path.clone(), copy_file(&entry.path(), &target)?);
                }
                None => {}
            }
            if kind.is_dir() {
                self.copy(&entry.path(), &target, &format!("{path}/"))?;
            }
        }
        Ok(())
    }
}

/// The date is kept, since git, Go and Python all tell by it that their caches are good.
fn copy_file(from: &Path, to: &Path) -> io::Result<Stamp> {
    let source = File::open(from)?;
    let metadata = source.metadata()?;
    let copy = File::options().write(true).create_new(true).mode(metadata.mode()).open(to)?;
    let mut left = metadata.len() as usize;
    while left > 0 {
        match rustix::fs::sendfile(&copy, &source, None, left)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            sent => left -= sent,
        }
    }
    copy.set_modified(metadata.modified()?)?;
    Ok(Stamp::of(&copy.metadata()?))
}
