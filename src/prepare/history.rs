//! A `.git` folder whose one commit is the base, as a layer to put beneath the tree.

use std::fs;
use std::time::SystemTime;

use anyhow::Result;
use fixbay_sandboxes::{FILE_DATE, Kind, RepoPath, host};
use git2::{IndexEntry, IndexTime, Repository, RepositoryInitOptions, Signature, Time};

use super::{Prepared, base};
use crate::cache::{Entry, Shelf};

/// The layer's folder in its entry.
pub const LAYER: &str = "layer";

/// Each sandbox gives the files other inodes, so git must go by their size and date alone.
const CONFIG: &str = "[core]\n\trepositoryformatversion = 0\n\tfilemode = true\n\tcheckStat = minimal\n\ttrustctime = false\n\
                      [gc]\n\tauto = 0\n[user]\n\tname = agent\n\temail = agent@localhost\n";

pub fn open(prepared: &Prepared) -> Result<Entry> {
    prepared.cache.entry(Shelf::Histories, &base::key(prepared), |folder| {
        let (tree, layer) = (prepared.tree()?, folder.join(LAYER));
        let mut options = RepositoryInitOptions::new();
        let repository =
            Repository::init_opts(&layer, options.external_template(false).initial_head("main")?)?;
        // One pack is copied into a sandbox far sooner than a file for each object.
        let objects = repository.odb()?;
        objects.add_new_mempack_backend(i32::MAX)?;
        let (mut index, seconds) = (repository.index()?, FILE_DATE.as_secs());
        for (path, file) in tree.files_under(&RepoPath::root()) {
            let mode = match file.kind {
                Kind::Plain => 0o100644,
                Kind::Executable => 0o100755,
                Kind::Symlink => 0o120000,
                Kind::Submodule => continue,
            };
            let date = IndexTime::new(seconds as i32, 0);
            let entry = IndexEntry {
                ctime: date,
                mtime: date,
                dev: 0,
                ino: 0,
                mode,
                uid: 0,
                gid: 0,
                file_size: file.bytes.len() as u32,
                id: repository.blob(file.bytes)?,
                flags: 0,
                flags_extended: 0,
                path: path.as_str().into(),
            };
            // libgit2 refuses a few names that git takes. Such a file is merely untracked.
            let _ = index.add(&entry);
        }
        index.write()?;
        let author = Signature::new("fixbay", "fixbay@localhost", &Time::new(seconds as i64, 0))?;
        let commit = repository.commit(
            Some("HEAD"),
            &author,
            &author,
            "base",
            &repository.find_tree(index.write_tree()?)?,
            &[],
        )?;
        let mut pack = repository.packbuilder()?;
        pack.insert_commit(commit)?;
        pack.write(&layer.join(".git/objects/pack"), 0o444)?;
        fs::write(layer.join(".git/config"), CONFIG)?;
        fs::create_dir_all(layer.join(".git/info"))?;
        fs::write(layer.join(".git/info/exclude"), "__pycache__/\n.pytest_cache/\n*.egg-info/\n")?;
        // git distrusts an index that is no newer than its files.
        Ok(host::make_layer(&layer, SystemTime::UNIX_EPOCH + FILE_DATE * 101 / 100)?)
    })
}
