//! What is installed in an environment on the host. Its user may change that at any time.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

#[derive(Default)]
pub struct Packages {
    folders: Vec<PathBuf>,
    pub digest: String,
}

impl Packages {
    pub fn in_folders(mut folders: Vec<PathBuf>) -> Self {
        folders.retain(|folder| folder.is_dir());
        folders.sort();
        Self { digest: digest(&folders), folders }
    }

    pub fn have_changed(&self) -> bool {
        !self.folders.is_empty() && digest(&self.folders) != self.digest
    }
}

/// An installer changes the top folder's date. A lost file shows in the names, which are quick to read.
fn digest(folders: &[PathBuf]) -> String {
    let mut digest = Sha256::new();
    for folder in folders {
        let date = fs::metadata(folder).and_then(|it| it.modified()).ok();
        digest.update(format!("{date:?}"));
        let walk = WalkDir::new(folder).sort_by_file_name().into_iter();
        for entry in walk.filter_entry(|it| it.file_name() != "__pycache__").flatten() {
            digest.update(entry.path().as_os_str().as_bytes());
        }
    }
    hex::encode(digest.finalize())
}
