//! An episode's files: its changes, in memory, over the shared base.
//!
//! Paths and links are resolved here without asking the host's file system, so none can leave
//! the tree. How changes are made durable is the episode's business.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Base, Command, Mount, PathError, Placement, RepoPath};

pub const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_CHANGED_BYTES: usize = 64 << 20;
const MAX_CHANGED_FILES: usize = 1000;
/// With the limit on files, this keeps the folders to create well within what a sandbox can hold.
const MAX_DEPTH: usize = 50;
const MAX_LINK_HOPS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Plain,
    Executable,
    /// The file's bytes are the link's target.
    Symlink,
    /// An empty folder, as in a checkout whose submodules were not fetched.
    Submodule,
}

impl Kind {
    pub fn is_regular(self) -> bool {
        matches!(self, Self::Plain | Self::Executable)
    }

    pub(crate) fn permissions(self) -> u32 {
        if self == Self::Plain { 0o644 } else { 0o755 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub kind: Kind,
    pub bytes: Arc<[u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileRef<'a> {
    pub kind: Kind,
    pub bytes: &'a [u8],
}

impl File {
    pub fn plain(bytes: impl AsRef<[u8]>) -> Self {
        Self { kind: Kind::Plain, bytes: bytes.as_ref().into() }
    }

    pub fn as_ref(&self) -> FileRef<'_> {
        FileRef { kind: self.kind, bytes: &self.bytes }
    }
}

/// Each path that differs from the base, with its new file, or `None` if it was deleted.
pub type Changes = BTreeMap<RepoPath, Option<File>>;

#[derive(Clone)]
pub struct Worktree {
    base: Arc<Base>,
    changes: Changes,
}

impl Worktree {
    pub fn new(base: Arc<Base>) -> Self {
        Self { base, changes: Changes::new() }
    }

    pub fn base(&self) -> &Base {
        &self.base
    }

    /// The same base with nothing changed.
    pub fn pristine(&self) -> Self {
        Self::new(self.base.clone())
    }

    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    /// A file's text, for reading only. It is empty if there is no such file.
    pub fn text(&self, path: &RepoPath) -> Cow<'_, str> {
        String::from_utf8_lossy(self.get(path).map_or(&[], |file| file.bytes))
    }

    /// The file at exactly this path. Links are not followed.
    pub fn get(&self, path: &RepoPath) -> Option<FileRef<'_>> {
        match self.changes.get(path) {
            Some(change) => change.as_ref().map(File::as_ref),
            None => self.base.get(path.as_str()),
        }
    }

    pub fn is_folder(&self, path: &RepoPath) -> bool {
        path.is_root() || self.files_under(path).next().is_some()
    }

    /// Every file at any depth in `folder`, in path order.
    pub fn files_under<'a>(
        &'a self,
        folder: &RepoPath,
    ) -> impl Iterator<Item = (RepoPath, FileRef<'a>)> + use<'a> {
        let prefix = folder.prefix();
        let mut kept = (self.base.starting_with(&prefix))
            .filter(|(path, _)| !self.changes.contains_key(*path))
            .peekable();
        let mut written = (self.changes)
            .range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded))
            .take_while(move |(path, _)| path.as_str().starts_with(&prefix))
            .filter_map(|(path, file)| Some((path.as_str(), file.as_ref()?.as_ref())))
            .peekable();
        std::iter::from_fn(move || {
            let next_kept = kept.peek().map(|(path, _)| *path);
            written
                .next_if(|(path, _)| next_kept.is_none_or(|kept| *path < kept))
                .or_else(|| kept.next())
        })
        .map(|(path, file)| (RepoPath::stored(path), file))
    }

    /// The files directly in `folder`.
    pub fn files_in<'a>(
        &'a self,
        folder: &RepoPath,
    ) -> impl Iterator<Item = (RepoPath, FileRef<'a>)> + use<'a> {
        let depth = folder.prefix().len();
        self.files_under(folder).filter(move |(path, _)| !path.as_str()[depth..].contains('/'))
    }

    /// Where a path typed by an agent leads, with every link followed. It need not exist.
    pub fn resolve(&self, text: &str) -> Result<RepoPath, PathError> {
        self.walk(text, true)
    }

    /// Like [`Self::resolve`], but a link at the end is named itself, as deleting one needs.
    pub fn resolve_folders(&self, text: &str) -> Result<RepoPath, PathError> {
        self.walk(text, false)
    }

    fn walk(&self, text: &str, follow_last: bool) -> Result<RepoPath, PathError> {
        let outside = || PathError::Outside(text.into());
        let relative = match text.strip_prefix(self.base.location()) {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => rest,
            _ if text.starts_with('/') => return Err(outside()),
            _ => text,
        };
        let mut pending: Vec<&str> = relative.rsplit('/').filter(|part| !part.is_empty()).collect();
        let mut path = RepoPath::root();
        let mut hops = 0;
        while let Some(part) = pending.pop() {
            if part == ".." {
                if path.is_root() {
                    return Err(outside());
                }
                path = path.parent();
                continue;
            }
            let next = path.join(part)?;
            match self.get(&next) {
                Some(link)
                    if link.kind == Kind::Symlink && (follow_last || !pending.is_empty()) =>
                {
                    hops += 1;
                    if hops > MAX_LINK_HOPS {
                        return Err(PathError::Loop(text.into()));
                    }
                    let target = str::from_utf8(link.bytes).map_err(|_| outside())?;
                    if target.starts_with('/') {
                        return Err(outside());
                    }
                    pending.extend(target.rsplit('/'));
                }
                _ => path = next,
            }
        }
        Ok(path)
    }

    /// A file with these bytes that keeps the executable bit of the one now at `path`.
    pub fn rewritten(&self, path: &RepoPath, bytes: impl AsRef<[u8]>) -> File {
        let kind = self.get(path).map(|file| file.kind).filter(|kind| kind.is_regular());
        File { kind: kind.unwrap_or(Kind::Plain), bytes: bytes.as_ref().into() }
    }

    /// Whether a file of this size may be put at `path`.
    pub fn check_write(&self, path: &RepoPath, size: usize) -> Result<(), PathError> {
        if self.is_folder(path) || self.get(path).is_some_and(|file| file.kind == Kind::Submodule) {
            return Err(PathError::IsFolder(path.clone()));
        }
        if let Some(file) = path.parent().ancestors().find(|folder| self.get(folder).is_some()) {
            return Err(PathError::NotFolder(file));
        }
        self.exceeded_limit(path, size)
            .map_or(Ok(()), |limit| Err(PathError::TooLarge { path: path.clone(), limit }))
    }

    /// The limit that the changes would exceed with a file of this size at `path`.
    pub fn exceeded_limit(&self, path: &RepoPath, size: usize) -> Option<String> {
        let others = self.changes.iter().filter(|(other, _)| *other != path);
        let total: usize =
            others.clone().flat_map(|(_, file)| file).map(|file| file.bytes.len()).sum();
        Some(if size > MAX_FILE_BYTES {
            format!("a changed file may have {} MB", MAX_FILE_BYTES >> 20)
        } else if total + size > MAX_CHANGED_BYTES {
            format!("changed files may have {} MB together", MAX_CHANGED_BYTES >> 20)
        } else if path.parent().parts().count() > MAX_DEPTH {
            format!("a changed file may be {MAX_DEPTH} folders deep")
        } else if others.count() >= MAX_CHANGED_FILES {
            format!("at most {MAX_CHANGED_FILES} files may be changed")
        } else {
            return None;
        })
    }

    /// Writes or deletes a file. Whatever stands in a written file's way is deleted.
    pub fn set(&mut self, path: RepoPath, file: Option<File>) {
        if file.is_some() {
            let above = path.parent().ancestors().filter(|folder| self.get(folder).is_some());
            let below = self.files_under(&path).map(|(inside, _)| inside);
            for obstacle in above.chain(below).collect::<Vec<_>>() {
                self.set(obstacle, None);
            }
        }
        if self.base.get(path.as_str()) == file.as_ref().map(File::as_ref) {
            self.changes.remove(&path);
        } else {
            self.changes.insert(path, file);
        }
    }

    /// Deletes a file, or all that a folder holds.
    pub fn remove_all(&mut self, path: RepoPath) {
        let inside: Vec<_> = self.files_under(&path).map(|(file, _)| file).collect();
        for file in inside.into_iter().chain([path]) {
            self.set(file, None);
        }
    }

    /// The base with the changes that `keep` accepts, and the paths of the others. No link is kept,
    /// and no more than an episode may change.
    pub fn filtered(&self, keep: impl Fn(&RepoPath) -> bool) -> (Self, Vec<String>) {
        let (mut tree, mut dropped) = (self.pristine(), Vec::new());
        for (path, file) in self.changes_by_weight() {
            let has_room = |file: &File| {
                file.kind.is_regular() && tree.check_write(path, file.bytes.len()).is_ok()
            };
            let fits = keep(path) && file.as_ref().is_none_or(has_room);
            if fits {
                tree.set(path.clone(), file.clone());
            } else {
                dropped.push(path.to_string());
            }
        }
        dropped.sort();
        (tree, dropped)
    }

    /// Deletions come first, since one may make room for a folder of the same name. The largest
    /// heaps of new files come last, so that a stray one cannot crowd out a fix.
    fn changes_by_weight(&self) -> Vec<(&RepoPath, &Option<File>)> {
        let base = self.pristine();
        let heap_of = |path: &RepoPath| {
            let new_folders = path.parent().ancestors().take_while(|it| !base.is_folder(it));
            new_folders.last().unwrap_or_else(|| path.parent())
        };
        let is_new = |path: &RepoPath| base.get(path).is_none();
        let mut heaps: BTreeMap<RepoPath, usize> = BTreeMap::new();
        for path in self.changes.keys().filter(|path| is_new(path)) {
            *heaps.entry(heap_of(path)).or_default() += 1;
        }
        let mut changes = Vec::from_iter(&self.changes);
        changes.sort_by_cached_key(|(path, file)| {
            let heap_size = if is_new(path) { heaps[&heap_of(path)] } else { 0 };
            (file.is_some(), heap_size, file.as_ref().map_or(0, |file| file.bytes.len()))
        });
        changes
    }

    /// Gives a command this tree, over layers with further files. Its writes are thrown away.
    pub fn stage(&self, command: &mut Command, beneath: &[PathBuf]) {
        let target = self.base.location();
        let layers = [&[self.base.tree().into()], beneath].concat();
        command.mounts.push(Mount::Layered { layers, target: target.into(), keep: None });
        command.tree = target.into();
        let (written, deleted): (Vec<_>, Vec<_>) = (self.changes.iter())
            .map(|(path, file)| Placement { path: format!("{target}/{path}"), file: file.clone() })
            .partition(|placement| placement.file.is_some());
        command.placements.extend(deleted.into_iter().chain(written));
    }

    /// Makes the tree that a command was given behave as a checkout does, for running tests.
    pub(crate) fn stage_as_checkout(&self, command: &mut Command) {
        // A copy lies in memory.
        command.copies_tree = self.base.copy_bytes() <= (command.limits.disk_mb << 20) / 4;
        // git leaves no empty folder, and Python would import one.
        let deleted = self.changes.iter().filter(|(_, file)| file.is_none());
        let folders: BTreeSet<RepoPath> =
            deleted.flat_map(|(path, _)| path.parent().ancestors()).collect();
        for folder in folders {
            if !self.is_folder(&folder) && self.get(&folder).is_none() {
                let path = format!("{}/{folder}", self.base.location());
                command.placements.insert(0, Placement { path, file: None });
            }
        }
    }
}
