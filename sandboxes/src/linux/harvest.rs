//! What a command left behind, for a caller who keeps it. Init reads it once every process has ended.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use walkdir::WalkDir;

use super::copy::{Stamp, Stamps};
use super::layers::Overlay;
use super::mounts::by_descriptor;
use crate::{Command, File, Harvest, Kind, Placement};

/// Python and pytest make these again.
const CACHES: [&str; 2] = ["__pycache__", ".pytest_cache"];
const MAX_PATH_BYTES: usize = 2048;

/// `tmp` is where the command's /tmp can be read.
pub fn gather(command: &Command, tree: &Overlay, tmp: &Path) -> Harvest {
    let mounts = command.mounts.iter().map(|mount| mount.target());
    let covers = command.covers.iter().map(|cover| cover.target.as_str());
    let mut gatherer = Gatherer {
        mounted: mounts.chain(covers).map(Path::new).collect(),
        placements: Vec::new(),
        room: Harvest::MAX_BYTES,
    };
    let nothing = Stamps::default();
    let before = tree.stamps.as_ref().unwrap_or(&nothing);
    let is_whole = gatherer.add(&by_descriptor(&tree.upper), &tree.target, before).is_some()
        && gatherer.add(tmp, "/tmp", &nothing).is_some();
    Harvest { is_whole, placements: if is_whole { gatherer.placements } else { Vec::new() } }
}

struct Gatherer<'a> {
    /// What is mounted is not the command's work, even where it lies in /tmp.
    mounted: HashSet<&'a Path>,
    placements: Vec<Placement>,
    room: u64,
}

impl Gatherer<'_> {
    /// Adds the placements that lead from `before` to what `source` holds, which commands see at
    /// `target`. It may be an overlay's upper layer. `None` if a harvest cannot hold them.
    fn add(&mut self, source: &Path, target: &str, before: &Stamps) -> Option<()> {
        let first = self.placements.len();
        let mut found = HashSet::new();
        let mut entered = HashSet::from([String::new()]);
        let mut walk = WalkDir::new(source).min_depth(1).sort_by_file_name().into_iter();
        while let Some(entry) = walk.next() {
            let entry = entry.ok()?;
            let inside = entry.path().strip_prefix(source).ok()?;
            let name = inside.to_string_lossy().into_owned();
            let path = format!("{target}/{name}");
            let is_cache = CACHES.iter().any(|cache| entry.file_name() == *cache);
            found.insert(name.clone());
            if is_cache || inside.to_str().is_none() || self.mounted.contains(Path::new(&path)) {
                if entry.file_type().is_dir() {
                    walk.skip_current_dir();
                }
                continue;
            }
            let metadata = entry.metadata().ok()?;
            if before.0.get(&name) != Some(&Stamp::of(&metadata)) {
                self.add_entry(entry.path(), path, &metadata)?;
            }
            if metadata.is_dir() {
                entered.insert(name);
            }
        }
        let is_removed = |name: &&String| {
            let parent = name.rsplit_once('/').map_or("", |(parent, _)| parent);
            !found.contains(*name) && entered.contains(parent)
        };
        let removed = before.0.keys().filter(is_removed);
        let removals =
            removed.map(|name| Placement { path: format!("{target}/{name}"), file: None });
        self.placements.splice(first..first, removals);
        (self.placements.len() <= Harvest::MAX_FILES).then_some(())
    }

    fn add_entry(&mut self, source: &Path, path: String, metadata: &Metadata) -> Option<()> {
        self.room = self.room.checked_sub(if metadata.is_dir() { 0 } else { metadata.len() })?;
        if self.placements.len() >= Harvest::MAX_FILES || path.len() > MAX_PATH_BYTES {
            return None;
        }
        // An overlay marks a deleted path with a device, and a replaced folder with an attribute.
        let is_replaced = metadata.is_dir()
            && rustix::fs::lgetxattr(source, "user.overlay.opaque", &mut [0]).is_ok();
        if is_replaced || metadata.file_type().is_char_device() {
            self.placements.push(Placement { path: path.clone(), file: None });
        }
        let (kind, bytes) = match metadata.permissions().mode() & 0o100 {
            _ if metadata.is_dir() => (Kind::Submodule, Vec::new()),
            _ if metadata.is_symlink() => {
                (Kind::Symlink, fs::read_link(source).ok()?.as_os_str().as_bytes().into())
            }
            _ if !metadata.is_file() => return Some(()),
            0 => (Kind::Plain, fs::read(source).ok()?),
            _ => (Kind::Executable, fs::read(source).ok()?),
        };
        self.placements.push(Placement { path, file: Some(File { kind, bytes: bytes.into() }) });
        Some(())
    }
}
