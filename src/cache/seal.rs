//! A record in each entry of what it held when it was built.
//!
//! It goes by names, sizes and dates, which show a removal or a write without reading any file.
//! Names that start with a dot at an entry's top are marks, and no part of what it holds.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

const FILE: &str = ".seal";

/// The digest is followed by a random word, so that an entry differs from one built in its place.
pub fn write(entry: &Path) -> io::Result<()> {
    fs::write(entry.join(FILE), format!("{} {}", digest(entry)?, uuid::Uuid::new_v4()))
}

/// Empty if there is none.
pub fn read(entry: &Path) -> String {
    fs::read_to_string(entry.join(FILE)).unwrap_or_default()
}

/// Only what is missing or differs counts as damage. Any other failure to look is an error.
pub fn holds(entry: &Path) -> io::Result<bool> {
    let compare = || Ok(fs::read(entry.join(FILE))?.starts_with(digest(entry)?.as_bytes()));
    match compare() {
        Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        compared => compared,
    }
}

fn digest(entry: &Path) -> io::Result<String> {
    let is_mark = |it: &walkdir::DirEntry| it.depth() == 1 && it.file_name().as_bytes()[0] == b'.';
    let mut digest = Sha256::new();
    let walk = WalkDir::new(entry).min_depth(1).sort_by_file_name();
    for found in walk.into_iter().filter_entry(|it| !is_mark(it)) {
        let found = found?;
        digest.update(found.depth().to_le_bytes());
        digest.update(found.file_name().as_bytes());
        if found.file_type().is_file() {
            let metadata = found.metadata()?;
            digest.update(metadata.len().to_le_bytes());
            digest.update(metadata.mtime().to_le_bytes());
        }
    }
    Ok(hex::encode(digest.finalize()))
}
