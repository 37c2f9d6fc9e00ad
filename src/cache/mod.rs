//! The cache: folders that are built once, appear whole, and are locked while in use.
//!
//! An entry is built in a scratch folder and renamed into place, so an interrupted build is never
//! seen. Everyone who uses a folder holds a shared lock on it, which is all that `gc` needs to know.
//! Others can still damage an entry, as cleaners of old files do. Its seal shows that.

mod seal;

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use fixbay_sandboxes::host;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::durable::{self, is_still_at};

/// The folder under the user's choice that is fixbay's own, named for the layout's version.
const LAYOUT: &str = "v1";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shelf {
    /// Work in progress. What nobody holds is rubbish.
    Scratch,
    /// What each open episode's builds have compiled.
    Episodes,
    Downloads,
    Modules,
    Environments,
    Bases,
    Expectations,
    Standard,
    Toolchains,
    Histories,
    Layers,
    Images,
    /// Virtual environments.
    Installations,
    /// How each base's visible tests fare.
    Baselines,
}

impl Shelf {
    const NAMES: [(Self, &str); 14] = [
        (Self::Scratch, "scratch"),
        (Self::Episodes, "episodes"),
        (Self::Downloads, "downloads"),
        (Self::Modules, "modules"),
        (Self::Environments, "environments"),
        (Self::Bases, "bases"),
        (Self::Expectations, "expectations"),
        (Self::Standard, "standard"),
        (Self::Toolchains, "toolchains"),
        (Self::Histories, "histories"),
        (Self::Layers, "layers"),
        (Self::Images, "images"),
        (Self::Installations, "installations"),
        (Self::Baselines, "baselines"),
    ];

    fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

/// A name for the entry that these inputs determine. It gives none of them away.
pub fn key(inputs: impl serde::Serialize) -> String {
    hex::encode(&Sha256::digest(serde_json::to_vec(&inputs).unwrap_or_default())[..16])
}

#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
    /// The entries that this value and its clones have handed out, each with its seal at that time.
    used: Arc<Mutex<BTreeMap<(Shelf, String), String>>>,
}

/// A folder that `gc` leaves alone while this value lives.
pub struct Entry {
    pub path: PathBuf,
    lock: File,
}

/// An entry that is removed when dropped.
pub struct Scratch(Entry);

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.0.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // `gc` gets what this cannot.
        let _ = host::remove_tree(&self.0.path);
    }
}

#[derive(serde::Serialize)]
pub struct Collected {
    pub freed_bytes: u64,
    pub kept_bytes: u64,
}

impl Cache {
    pub fn open(folder: &Path) -> Result<Self> {
        let root = folder.join(LAYOUT);
        durable::create_private_folder(&root)
            .with_context(|| format!("cannot make the cache at {}", folder.display()))?;
        Ok(Self { root, used: Arc::default() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    fn place(&self, shelf: Shelf, key: &str) -> PathBuf {
        self.root.join(shelf.name()).join(key)
    }

    pub fn find(&self, shelf: Shelf, key: &str) -> io::Result<Option<Entry>> {
        let path = self.place(shelf, key);
        let lock = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        lock.lock_shared()?;
        if !is_still_at(&lock, &path) {
            return Ok(None);
        }
        // The date orders entries for `gc`; a full disk must not make them unusable.
        let _ = lock.set_modified(SystemTime::now());
        Ok(Some(Entry { path, lock }))
    }

    /// A folder that starts empty and is filled by its users.
    pub fn folder(&self, shelf: Shelf, key: &str) -> io::Result<Entry> {
        loop {
            self.create_folder(&self.place(shelf, key))?;
            if let Some(entry) = self.find(shelf, key)? {
                return Ok(entry);
            }
        }
    }

    /// The whole cache may have been deleted, and must not come back open to other users.
    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        durable::create_private_folder(&self.root)?;
        fs::create_dir_all(folder)
    }

    pub fn scratch(&self) -> io::Result<Scratch> {
        self.folder(Shelf::Scratch, &uuid::Uuid::new_v4().simple().to_string()).map(Scratch)
    }

    /// Makes others who want to build this entry wait for as long as the returned file is open.
    pub fn claim(&self, shelf: Shelf, key: &str) -> io::Result<File> {
        let lock = self.lock_file(&format!("{}-{key}", shelf.name()))?;
        lock.lock()?;
        Ok(lock)
    }

    pub fn lock_file(&self, name: &str) -> io::Result<File> {
        let locks = self.root.join("locks");
        self.create_folder(&locks)?;
        File::create(locks.join(name))
    }

    /// The entry, which `build` makes in an empty folder if no process has yet.
    pub fn entry(
        &self,
        shelf: Shelf,
        key: &str,
        build: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Entry> {
        let entry = self.find_or_build(shelf, key, build)?;
        self.used.lock().insert((shelf, key.into()), seal::read(&entry.path));
        Ok(entry)
    }

    /// Like [`Self::entry`], for one whose files go into another. Damage must not be passed on.
    pub fn whole_entry(
        &self,
        shelf: Shelf,
        key: &str,
        build: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Entry> {
        self.evict_if_damaged(shelf, key)?;
        self.find_or_build(shelf, key, build)
    }

    /// Whether every entry that was handed out is still as it was built. Those that are not are put
    /// out of the way, so that they are built anew when next asked for.
    pub fn check_used(&self) -> io::Result<bool> {
        let used = self.used.lock().clone();
        let mut is_whole = true;
        for ((shelf, key), known) in used {
            self.evict_if_damaged(shelf, &key)?;
            // Another process may already have built it anew.
            if known.is_empty() || seal::read(&self.place(shelf, &key)) != known {
                self.used.lock().remove(&(shelf, key));
                is_whole = false;
            }
        }
        Ok(is_whole)
    }

    fn evict_if_damaged(&self, shelf: Shelf, key: &str) -> io::Result<()> {
        let path = self.place(shelf, key);
        if !path.exists() || seal::holds(&path)? {
            return Ok(());
        }
        let _claim = self.claim(shelf, key)?;
        if path.exists() && !seal::holds(&path)? {
            tracing::warn!(path = %path.display(), "a cache entry is damaged");
            // Those who still hold it keep `gc` away until they are done.
            self.move_to_scratch(&path)?;
        }
        Ok(())
    }

    fn move_to_scratch(&self, path: &Path) -> io::Result<PathBuf> {
        let rubbish = self.place(Shelf::Scratch, &uuid::Uuid::new_v4().simple().to_string());
        self.create_folder(&self.root.join(Shelf::Scratch.name()))?;
        fs::rename(path, &rubbish)?;
        Ok(rubbish)
    }

    fn find_or_build(
        &self,
        shelf: Shelf,
        key: &str,
        build: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Entry> {
        if let Some(entry) = self.find(shelf, key)? {
            return Ok(entry);
        }
        let _claim = self.claim(shelf, key)?;
        if let Some(entry) = self.find(shelf, key)? {
            return Ok(entry);
        }
        let draft = self.scratch()?;
        build(draft.path())?;
        seal::write(draft.path())?;
        rustix::fs::syncfs(&draft.0.lock)?;
        let entry = Entry { path: self.place(shelf, key), lock: draft.0.lock.try_clone()? };
        fs::create_dir_all(self.root.join(shelf.name()))?;
        fs::rename(draft.path(), &entry.path)?;
        Ok(entry)
    }

    /// Removes an entry unless someone is using it, and says whether it did.
    pub fn discard(&self, shelf: Shelf, key: &str) -> io::Result<bool> {
        let path = self.place(shelf, key);
        let Some(_lock) = File::open(&path)
            .ok()
            .filter(|lock| lock.try_lock().is_ok() && is_still_at(lock, &path))
        else {
            return Ok(false);
        };
        // Moved away first, so that a crash leaves rubbish and not part of an entry.
        let rubbish = if shelf == Shelf::Scratch { path } else { self.move_to_scratch(&path)? };
        host::remove_tree(&rubbish)?;
        Ok(true)
    }

    /// Removes what crashes and idle episodes left, then the least recently used entries until
    /// at most `max_bytes` remain.
    pub fn collect(&self, max_bytes: Option<u64>) -> io::Result<Collected> {
        let before = size(&self.root, false);
        let mut entries = Vec::new();
        for (shelf, name) in Shelf::NAMES {
            for entry in fs::read_dir(self.root.join(name)).into_iter().flatten().flatten() {
                let key = entry.file_name().to_string_lossy().into_owned();
                if matches!(shelf, Shelf::Scratch | Shelf::Episodes) {
                    self.discard(shelf, &key)?;
                } else if let Ok(used) = entry.metadata().and_then(|it| it.modified()) {
                    entries.push((used, key, shelf));
                }
            }
        }
        entries.sort_by_key(|(used, ..)| *used);
        let mut kept = size(&self.root, false);
        for (_, key, shelf) in entries {
            if max_bytes.is_none_or(|most| kept <= most) {
                break;
            }
            let own = size(&self.place(shelf, &key), true);
            if self.discard(shelf, &key)? {
                kept = kept.saturating_sub(own);
            }
        }
        let kept_bytes = size(&self.root, false);
        Ok(Collected { freed_bytes: before.saturating_sub(kept_bytes), kept_bytes })
    }
}

/// Disk space under `folder`. Entries share files by hard links: each is counted once, or with
/// `unshared_only` not at all, which gives what removing the folder would free.
pub fn size(folder: &Path, unshared_only: bool) -> u64 {
    let mut seen = HashSet::new();
    let counts = |file: &fs::Metadata| {
        file.is_dir() || file.nlink() == 1 || !unshared_only && seen.insert(file.ino())
    };
    host::walk_metadata(folder).filter(counts).map(|file| file.blocks() * 512).sum()
}
