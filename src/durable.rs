//! Writes that a crash or a full disk cannot leave half done.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::Path;

use serde::Serialize;

/// Makes a folder that other users cannot enter. Those above it get the usual mode.
pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder.parent().unwrap_or(folder))?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Replaces a file in one step.
pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o644))
        .tempfile_in(folder)?;
    draft.write_all(bytes.as_ref())?;
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

/// What was opened may have been removed or replaced while its lock was waited for.
pub fn is_still_at(opened: &File, path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|now| opened.metadata().is_ok_and(|held| held.ino() == now.ino()))
}

/// The complete lines after byte `from` of a file that may be being written, or may not exist yet.
pub fn read_lines(path: &Path, from: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        opened => {
            let mut file = opened?;
            file.seek(io::SeekFrom::Start(from))?;
            file.read_to_end(&mut bytes)?;
        }
    }
    bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
    Ok(bytes)
}

/// A file of JSON lines, locked while this value lives. A line counts once its line end is there.
pub struct Lines {
    file: File,
    end: u64,
}

impl Lines {
    /// Waits for the lock, and returns the complete lines that follow byte `from`.
    pub fn lock(path: &Path, from: u64) -> io::Result<(Self, Vec<u8>)> {
        Self::lock_then(path, || from)
    }

    /// The same, for a place that can be chosen only once the lock is held.
    pub fn lock_then(path: &Path, from: impl FnOnce() -> u64) -> io::Result<(Self, Vec<u8>)> {
        let file = loop {
            let file =
                File::options().read(true).write(true).create(true).truncate(false).open(path)?;
            file.lock()?;
            if is_still_at(&file, path) {
                break file;
            }
        };
        let from = from();
        let mut bytes = vec![0; file.metadata()?.len().saturating_sub(from) as usize];
        file.read_exact_at(&mut bytes, from)?;
        let complete = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let end = from + complete as u64;
        if complete < bytes.len() {
            // A writer died here, before it acknowledged anything.
            file.set_len(end)?;
            bytes.truncate(complete);
        }
        Ok((Self { file, end }, bytes))
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Adds a line or nothing. Without `sync` it survives a killed process but not a lost machine.
    pub fn append(&mut self, value: &impl Serialize, sync: bool) -> io::Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        let written = self
            .file
            .write_all_at(&line, self.end)
            .and_then(|()| if sync { self.file.sync_data() } else { Ok(()) });
        match written {
            Ok(()) => self.end += line.len() as u64,
            Err(_) => self.file.set_len(self.end)?,
        }
        written
    }
}

impl Drop for Lines {
    /// Closing is not enough while a child that another thread has just forked holds a copy.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}
