//! What a command left behind, for a caller who keeps it. Init reads it once every process has ended.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;

use walkdir::WalkDir;

use crate::{File, Harvest, Kind, Placement};

/// Python and pytest make these again.
const CACHES: [&str; 2] = ["__pycache__", ".pytest_cache"];
const MAX_PATH_BYTES: usize = 2048;

/// The placements that would restore each folder, given as where it is read and where commands see
/// it. A folder may be an overlay's upper layer. `None` if there is more than a harvest may hold.
pub fn gather(folders: &[(&Path, &str)]) -> Option<Vec<Placement>> {
    let (mut placements, mut room) = (Vec::new(), Harvest::MAX_BYTES);
    for (source, target) in folders {
        let walk = WalkDir::new(source).min_depth(1).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|it| !CACHES.iter().any(|name| it.file_name() == *name)) {
            let entry = entry.ok()?;
            let Some(inside) = entry.path().strip_prefix(source).ok()?.to_str() else { continue };
            let (path, metadata) = (format!("{target}/{inside}"), entry.metadata().ok()?);
            room = room.checked_sub(if metadata.is_dir() { 0 } else { metadata.len() })?;
            if placements.len() >= Harvest::MAX_FILES || path.len() > MAX_PATH_BYTES {
                return None;
            }
            // An overlay marks a deleted path with a device, and a replaced folder with an attribute.
            let is_replaced = metadata.is_dir()
                && rustix::fs::lgetxattr(entry.path(), "user.overlay.opaque", &mut [0]).is_ok();
            if is_replaced || metadata.file_type().is_char_device() {
                placements.push(Placement { path: path.clone(), file: None });
            }
            let (kind, bytes) = match metadata.permissions().mode() & 0o100 {
                _ if metadata.is_dir() => (Kind::Submodule, Vec::new()),
                _ if metadata.is_symlink() => {
                    (Kind::Symlink, fs::read_link(entry.path()).ok()?.as_os_str().as_bytes().into())
                }
                _ if !metadata.is_file() => continue,
                0 => (Kind::Plain, fs::read(entry.path()).ok()?),
                _ => (Kind::Executable, fs::read(entry.path()).ok()?),
            };
            placements.push(Placement { path, file: Some(File { kind, bytes: bytes.into() }) });
        }
    }
    Some(placements)
}
