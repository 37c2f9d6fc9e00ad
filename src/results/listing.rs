//! What `results.jsonl` already lists, so that adding a line does not mean reading all the others.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;
use parking_lot::Mutex;
use serde::Deserialize;

use crate::durable::{Lines, is_still_at};

#[derive(Default)]
pub struct Listing {
    path: PathBuf,
    /// Kept open, so that a file that replaces it cannot pass for it.
    file: Option<File>,
    read: u64,
    pub episodes: HashSet<String>,
    /// How many lines each task has.
    pub tasks: HashMap<String, usize>,
}

#[derive(Deserialize)]
struct Line {
    episode: String,
    task: String,
}

/// Runs `work` with the file locked, and with what it lists by then.
pub fn with_listing<T>(
    path: &Path,
    work: impl FnOnce(&mut Lines, &Listing) -> Result<T>,
) -> Result<T> {
    static LATEST: Mutex<Option<Listing>> = Mutex::new(None);
    let mut latest = LATEST.lock();
    let listing = latest.get_or_insert_default();
    let is_known = |listing: &Listing| {
        let is_same = |file: &File| {
            is_still_at(file, path) && file.metadata().is_ok_and(|it| it.len() >= listing.read)
        };
        listing.path == path && listing.file.as_ref().is_some_and(is_same)
    };
    let (mut lines, news) =
        Lines::lock_then(path, || if is_known(listing) { listing.read } else { 0 })?;
    if !is_known(listing) {
        *listing =
            Listing { path: path.into(), file: Some(File::open(path)?), ..Listing::default() };
    }
    for Line { episode, task } in news.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice)
    {
        listing.episodes.insert(episode);
        *listing.tasks.entry(task).or_default() += 1;
    }
    listing.read = lines.end();
    work(&mut lines, listing)
}
