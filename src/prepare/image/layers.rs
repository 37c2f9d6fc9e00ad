//! Unpacking an image's layer, and stacking it on those below.

use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use fixbay_sandboxes::host;
use tar::EntryType;

const MAX_BYTES: u64 = 64 << 30;
const MAX_FILES: usize = 4_000_000;

const WHITEOUT: &[u8] = b".wh.";
/// Hides all that lower layers have in its folder.
const OPAQUE: &str = ".wh..wh..opq";

/// Whiteouts stay as the empty files that they are in the archive. Everything belongs to the user
/// that commands run as, who stands in for the image's root.
pub fn unpack(archive: &Path, media_type: &str, folder: &Path) -> Result<()> {
    let file = BufReader::new(File::open(archive)?);
    let reader: Box<dyn Read> = match media_type {
        kind if kind.ends_with("gzip") => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        kind if kind.ends_with("zstd") => Box::new(zstd::Decoder::with_buffer(file)?),
        _ => Box::new(file),
    };
    fs::create_dir(folder)?;
    let mut bytes = 0u64;
    for (count, entry) in tar::Archive::new(reader).entries()?.enumerate() {
        let mut entry = entry.context("a layer is damaged")?;
        bytes = bytes.saturating_add(entry.size());
        ensure!(
            bytes <= MAX_BYTES && count < MAX_FILES,
            "a layer may hold {} GB and {MAX_FILES} files",
            MAX_BYTES >> 30
        );
        let (kind, path) = (entry.header().entry_type(), entry.path()?.into_owned());
        if matches!(kind, EntryType::Char | EntryType::Block | EntryType::Fifo) {
            continue;
        }
        // This refuses whatever would lead out of the folder.
        let is_inside = entry
            .unpack_in(folder)
            .with_context(|| format!("cannot unpack {path:?} from a layer"))?;
        let unpacked = folder.join(path.strip_prefix("/").unwrap_or(&path));
        if is_inside
            && let Some(found) = fs::symlink_metadata(&unpacked).ok().filter(|it| !it.is_symlink())
        {
            let own = if found.is_dir() { 0o700 } else { 0o600 };
            fs::set_permissions(
                unpacked,
                fs::Permissions::from_mode(found.permissions().mode() & 0o777 | own),
            )?;
        }
    }
    Ok(host::hand_over_all(folder)?)
}

/// Applies an unpacked layer to `root`. Links are replaced and never followed.
pub fn stack(layer: &Path, root: &Path) -> io::Result<()> {
    if fs::symlink_metadata(layer.join(OPAQUE)).is_ok() {
        fs::read_dir(root)?.try_for_each(|entry| remove(&entry?.path()))?;
    }
    // A whiteout hides only what lower layers have, so it comes before this layer's own files.
    let mut entries = fs::read_dir(layer)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_cached_key(|entry| !entry.file_name().as_bytes().starts_with(WHITEOUT));
    for entry in entries {
        let (name, target) = (entry.file_name(), root.join(entry.file_name()));
        match name.as_bytes().strip_prefix(WHITEOUT) {
            Some(b"" | b"." | b"..") => {}
            Some(hidden) => remove(&root.join(std::ffi::OsStr::from_bytes(hidden)))?,
            None if entry.file_type()?.is_dir() => {
                if !fs::symlink_metadata(&target).is_ok_and(|found| found.is_dir()) {
                    remove(&target)?;
                    host::create_task_folder(&target)?;
                }
                stack(&entry.path(), &target)?;
            }
            None => {
                remove(&target)?;
                fs::hard_link(entry.path(), target)?;
            }
        }
    }
    Ok(())
}

/// Removes whatever is at `path`, if anything is.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => host::remove_tree(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Names go into the header as they are, since the builder refuses the bad ones.
    fn archive(entries: &[(u8, String, String)]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, path, target) in entries {
            let mut header = tar::Header::new_old();
            header.set_entry_type(
                [EntryType::Regular, EntryType::Directory, EntryType::Symlink, EntryType::Link]
                    [*kind as usize],
            );
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_mode(0o777);
            header.set_size(0);
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn layers() -> impl Strategy<Value = Vec<Vec<(u8, String, String)>>> {
        // No path climbs further than the test's own folder.
        let path = r"(\.\./)?((a|b|beside)/){0,2}(a|b|beside|kept|\.wh\.a|\.wh\.kept|\.wh\.\.\.|\.wh\.\.wh\.\.opq)";
        prop::collection::vec(
            prop::collection::vec((0..4u8, path, r"a|b|\.\.|\.\./beside|\.\./beside/kept"), 1..6),
            1..4,
        )
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(1000) })]

        #[test]
        fn no_layer_changes_anything_beside_the_image(layers in layers()) {
            let own = tempfile::tempdir().unwrap();
            let work = own.path().join("1/2/3/4/5/6");
            let (root, beside, file) = (work.join("root"), work.join("beside"), work.join("layer.tar"));
            [&root, &beside].into_iter().try_for_each(fs::create_dir_all).unwrap();
            fs::write(beside.join("kept"), "kept").unwrap();
            let look = || {
                let found = host::walk_metadata(&beside).map(|it| (it.len(), it.permissions(), it.modified().ok(), std::os::unix::fs::MetadataExt::uid(&it)));
                found.collect::<Vec<_>>()
            };
            let before = look();
            for (number, entries) in layers.iter().enumerate() {
                let layer = work.join(number.to_string());
                fs::write(&file, archive(entries)).unwrap();
                if unpack(&file, "tar", &layer).is_ok() {
                    stack(&layer, &root).unwrap();
                }
            }
            prop_assert_eq!(look(), before);
        }
    }
}
