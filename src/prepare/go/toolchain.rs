//! Which Go builds a module: the installed one, a pinned release if there is none, and a newer one
//! through Go's own switching only where go.mod requires it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail};
use fixbay_sandboxes::go::Toolchain;
use fixbay_sandboxes::host;

use crate::cache::{self, Cache, Entry, Shelf};
use crate::download::{download, read_pinned};
use crate::prepare::NotNow;

/// Build errors come as structured events from this release on. An older Go counts as absent.
const OLDEST: &str = "1.24.0";

const PINNED: &str = "go1.26.8";
/// Rust's name for each architecture, Go's, and the archive's SHA-256.
const PINNED_ARCHIVES: [(&str, &str, &str); 2] = [
    ("x86_64", "amd64", "d0f743b33e8d8945e6b1f432edd15785c70507121d6e2a723b21285eddf8b57b"),
    ("aarch64", "arm64", "211ffced9dcb9633a55eac6364816ec0ddd951389a740e88fa8b3337971bdda0"),
];
const MAX_ARCHIVE_BYTES: u64 = 512 << 20;

/// A toolchain, and the cache entry that holds it if fixbay downloaded it.
pub struct HeldToolchain {
    pub toolchain: Toolchain,
    _entry: Option<Entry>,
}

/// Orders versions as Go does: 1.21 < 1.21rc1 < 1.21.0 < 1.21.1.
fn rank(version: &str) -> (Vec<u32>, u8, u32) {
    let version = version.trim_start_matches("go").split(['-', ' ']).next().unwrap_or_default();
    let (release, candidate) = version.split_once(char::is_alphabetic).unzip();
    let mut numbers: Vec<u32> =
        release.unwrap_or(version).split('.').map(|it| it.parse().unwrap_or(0)).collect();
    let patch = numbers.split_off(numbers.len().min(2)).pop();
    match (patch, candidate) {
        (Some(patch), _) => (numbers, 2, patch),
        (None, Some(candidate)) => {
            (numbers, 1, candidate.trim_start_matches(char::is_alphabetic).parse().unwrap_or(0))
        }
        (None, None) => (numbers, 0, 0),
    }
}

fn toolchain_at(root: &Path) -> Option<Toolchain> {
    let version = fs::read_to_string(root.join("VERSION")).ok()?.lines().next()?.into();
    root.join("bin/gofmt").exists().then(|| Toolchain { root: root.into(), version })
}

/// The Go on `PATH`, if it is recent enough.
pub fn installed_go() -> Option<Toolchain> {
    let program = env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join("go"))
        .find(|it| it.is_file())?;
    // A version manager's shim is not inside the release that it runs.
    let asked = || {
        let answer = host::command(&program)
            .args(["env", "GOROOT"])
            .env("GOTOOLCHAIN", "local")
            .output()
            .ok()?;
        toolchain_at(Path::new(str::from_utf8(&answer.stdout).ok()?.trim()))
    };
    let found = toolchain_at(program.canonicalize().ok()?.parent()?.parent()?).or_else(asked)?;
    (rank(&found.version) >= rank(OLDEST)).then_some(found)
}

/// The Go for every module that asks for no newer one.
pub fn default_go(cache: &Cache, announce: &dyn Fn(&str)) -> Result<HeldToolchain> {
    if let Some(toolchain) = installed_go() {
        return Ok(HeldToolchain { toolchain, _entry: None });
    }
    let (url, checksum) = pinned_archive()?;
    let entry = cache.entry(Shelf::Toolchains, &cache::key(&checksum), |folder| {
        announce("downloading Go");
        let archive = folder.join("go.tar.gz");
        download(&url, None, &archive, MAX_ARCHIVE_BYTES)
            .context("Go 1.24 or later is not on PATH")?;
        let bytes = read_pinned(&archive, &url, &checksum)?;
        tar::Archive::new(flate2::read::GzDecoder::new(&bytes[..])).unpack(folder)?;
        Ok(fs::remove_file(archive)?)
    })?;
    held(entry)
}

fn pinned_archive() -> Result<(String, String)> {
    if let Ok(chosen) = env::var("FIXBAY_GO_ARCHIVE") {
        let (url, checksum) =
            chosen.rsplit_once('#').context("FIXBAY_GO_ARCHIVE must be URL#SHA256")?;
        return Ok((url.into(), checksum.to_lowercase()));
    }
    let archive =
        PINNED_ARCHIVES.into_iter().find(|(architecture, ..)| *architecture == env::consts::ARCH);
    let (_, architecture, checksum) =
        archive.context("install Go 1.24 or later; none is pinned for this processor")?;
    Ok((format!("https://go.dev/dl/{PINNED}.linux-{architecture}.tar.gz"), checksum.into()))
}

fn held(entry: Entry) -> Result<HeldToolchain> {
    let toolchain =
        toolchain_at(&entry.path.join("go")).context("the download holds no Go release")?;
    Ok(HeldToolchain { toolchain, _entry: Some(entry) })
}

/// The Go for a module whose go.mod or go.work has these `go` lines.
pub fn go_for(
    required: &[String],
    default: &Toolchain,
    cache: &Cache,
    announce: &dyn Fn(&str),
) -> Result<HeldToolchain> {
    let newest = required.iter().max_by_key(|version| rank(version));
    let Some(required) = newest.filter(|version| rank(version) > rank(&default.version)) else {
        return Ok(HeldToolchain { toolchain: default.clone(), _entry: None });
    };
    held(cache.entry(Shelf::Toolchains, &cache::key(required), |folder| {
        announce("downloading a newer Go");
        let scratch = cache.scratch()?;
        fs::write(scratch.path().join("go.mod"), format!("module switch\ngo {required}\n"))?;
        let mut command = go_on_host(default, scratch.path(), &scratch.path().join("modules"));
        let done = command.args(["env", "GOROOT"]).env("GOTOOLCHAIN", "auto").output()?;
        if !done.status.success() {
            let complaint = String::from_utf8_lossy(&done.stderr);
            let cause = complaint.lines().last().unwrap_or_default();
            bail!(NotNow(format!(
                "it needs Go {required}, which could not be downloaded ({cause})"
            )));
        }
        Ok(fs::rename(PathBuf::from(String::from_utf8(done.stdout)?.trim()), folder.join("go"))?)
    })?)
}

/// `go` with the user's proxy settings and credentials, for downloads only: they run no task code.
pub fn go_on_host(toolchain: &Toolchain, folder: &Path, module_cache: &Path) -> Command {
    let mut command = host::command(toolchain.root.join("bin/go"));
    command.current_dir(folder).env_remove("GOROOT").env("GOMODCACHE", module_cache);
    // Go keeps its notes on the checksum database under GOPATH.
    command.env("GOPATH", module_cache.join("gopath"));
    command.envs([
        ("GOTOOLCHAIN", "local"),
        ("GOFLAGS", "-modcacherw"),
        ("GOWORK", "off"),
        ("GO111MODULE", "on"),
    ]);
    command
}

#[cfg(test)]
mod tests {
    use super::rank;

    #[test]
    fn versions_are_ordered_as_go_orders_them() {
        let ascending = [
            "1.9",
            "1.21",
            "1.21rc1",
            "1.21rc2",
            "go1.21.0",
            "1.21.9",
            "go1.21.10-X:nodwarf5",
            "1.22",
        ];
        assert!(ascending.is_sorted_by(|a, b| rank(a) < rank(b)));
    }
}
