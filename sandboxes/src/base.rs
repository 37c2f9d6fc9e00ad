//! The immutable tree that all episodes of a task share. It holds files only, never history.
//!
//! A base is stored twice: as the folder `tree`, which sandboxes mount, and as the file `pack`,
//! which file tools map. Opening a pack costs the same for any repository, and a lookup in it
//! cannot be led astray by a link on the host.
//!
//! A pack is each file's path and bytes, then one record a file in path order, then their count.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use memmap2::{Mmap, UncheckedAdvice};

use crate::{FileRef, Kind, RepoPath, TREE, host};

/// A record is four little-endian words: where the path starts, where the bytes start, where they
/// end, and the kind.
const RECORD_BYTES: usize = 32;
const KINDS: [Kind; 4] = [Kind::Plain, Kind::Executable, Kind::Symlink, Kind::Submodule];

/// One date for every file: it says nothing about the commit, and lets Go cache its package index.
pub const FILE_DATE: Duration = Duration::from_secs(1_577_836_800);

const LOCATION: &str = "location";

pub struct Base {
    tree: PathBuf,
    location: String,
    pack: Mmap,
    records_at: usize,
    count: usize,
}

impl Base {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let file = fs::File::open(folder.join("pack"))?;
        // SAFETY: a pack is complete before its folder gets its name, and is never written again.
        let pack = unsafe { Mmap::map(&file)? };
        let damaged = || io::Error::other(format!("{} is damaged", folder.display()));
        let count = u64::from_le_bytes(*pack.last_chunk().ok_or_else(damaged)?) as usize;
        let records_at =
            (pack.len() - 8).checked_sub(count.saturating_mul(RECORD_BYTES)).ok_or_else(damaged)?;
        let location = match fs::read_to_string(folder.join(LOCATION)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => TREE.into(),
            read => read?,
        };
        Ok(Self { tree: folder.join("tree"), location, pack, records_at, count })
    }

    /// The folder to mount.
    pub fn tree(&self) -> &Path {
        &self.tree
    }

    /// Where commands find the tree.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// Stops counting the pages that were read as this process's memory. They stay in the
    /// kernel's cache, so reading them again is cheap.
    pub fn release_memory(&self) {
        // SAFETY: the map is read-only and backed by a file that never changes, so the same bytes come back.
        let _ = unsafe { self.pack.unchecked_advise(UncheckedAdvice::DontNeed) };
    }

    /// At most how much memory a copy of the tree takes.
    pub(crate) fn copy_bytes(&self) -> u64 {
        (self.pack.len() + self.count * 4096) as u64
    }

    pub fn file_count(&self) -> usize {
        self.count
    }

    pub fn get(&self, path: &str) -> Option<FileRef<'_>> {
        self.starting_with(path).next().filter(|(found, _)| *found == path).map(|(_, file)| file)
    }

    /// The files whose paths start with `prefix`, in path order.
    pub(crate) fn starting_with<'a>(
        &'a self,
        prefix: &str,
    ) -> impl Iterator<Item = (&'a str, FileRef<'a>)> + use<'a> {
        let records = self.pack[self.records_at..][..self.count * RECORD_BYTES].as_chunks().0;
        let first = records.partition_point(|record| self.entry(record).0 < prefix);
        let prefix = prefix.to_owned();
        records[first..]
            .iter()
            .map(|record| self.entry(record))
            .take_while(move |(path, _)| path.starts_with(&prefix))
    }

    fn entry(&self, record: &[u8; RECORD_BYTES]) -> (&str, FileRef<'_>) {
        let word = |index: usize| u64::from_le_bytes(record.as_chunks().0[index]) as usize;
        let path = str::from_utf8(&self.pack[word(0)..word(1)]).unwrap_or_default();
        (path, FileRef { kind: KINDS[word(3)], bytes: &self.pack[word(1)..word(2)] })
    }
}

/// Fills an empty folder with a base.
pub struct BaseWriter {
    tree: PathBuf,
    pack: BufWriter<fs::File>,
    written: u64,
    records: Vec<(RepoPath, [u64; 4])>,
    /// Links are made last, so that no file is ever written through one.
    links: Vec<(PathBuf, Vec<u8>)>,
}

impl BaseWriter {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let tree = folder.join("tree");
        fs::create_dir(&tree)?;
        let pack = BufWriter::new(fs::File::create_new(folder.join("pack"))?);
        Ok(Self { tree, pack, written: 0, records: Vec::new(), links: Vec::new() })
    }

    /// Puts the tree somewhere other than [`TREE`], for an environment that expects it there.
    pub fn locate(&self, location: &str) -> io::Result<()> {
        fs::write(self.tree.with_file_name(LOCATION), location)
    }

    pub fn add(&mut self, path: &RepoPath, file: FileRef<'_>) -> io::Result<()> {
        self.add_unlisted(Path::new(path.as_str()), file)?;
        self.pack.write_all(path.as_str().as_bytes())?;
        self.pack.write_all(file.bytes)?;
        let path_at = self.written;
        let bytes_at = path_at + path.as_str().len() as u64;
        self.written = bytes_at + file.bytes.len() as u64;
        let kind = KINDS.iter().position(|kind| *kind == file.kind).unwrap_or_default();
        self.records.push((path.clone(), [path_at, bytes_at, self.written, kind as u64]));
        Ok(())
    }

    /// Adds a file that commands see and tools cannot name, such as one whose name is not text.
    pub fn add_unlisted(&mut self, path: &Path, file: FileRef<'_>) -> io::Result<()> {
        if !path.components().all(|part| matches!(part, std::path::Component::Normal(_))) {
            return Err(io::Error::other(format!("{path:?} leads outside the repository")));
        }
        let target = self.tree.join(path);
        fs::create_dir_all(target.parent().unwrap_or(&self.tree))?;
        match file.kind {
            Kind::Submodule => fs::create_dir(target)?,
            Kind::Symlink => self.links.push((target, file.bytes.to_vec())),
            Kind::Plain | Kind::Executable => fs::File::options()
                .write(true)
                .create_new(true)
                .mode(file.kind.permissions())
                .open(target)?
                .write_all(file.bytes)?,
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        for (link, target) in &self.links {
            std::os::unix::fs::symlink(std::ffi::OsStr::from_bytes(target), link)?;
        }
        self.records.sort();
        let words = self.records.iter().flat_map(|(_, record)| *record);
        for word in words.chain([self.records.len() as u64]) {
            self.pack.write_all(&word.to_le_bytes())?;
        }
        self.pack.flush()?;
        host::make_layer(&self.tree, SystemTime::UNIX_EPOCH + FILE_DATE)
    }
}
