//! A Python that is installed on the host, and the folders that a sandbox needs of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;
use fixbay_sandboxes::python::Installation;
use fixbay_sandboxes::{Mount, Sandbox, host};
use serde::{Deserialize, Serialize};

use super::Source;
use super::packages::Packages;
use crate::BadInput;

/// fixbay's scripts need this much.
const OLDEST_MINOR: u32 = 6;

/// The rest of a prefix can be anything: the user's home, or other environments.
const PREFIX_PARTS: [&str; 6] = ["bin", "lib", "lib64", "pyvenv.cfg", "ssl", "share/zoneinfo"];

/// A sandbox can have the same files under two of these, and each needs its own cover.
const SYSTEM_LIBRARIES: [&str; 4] = ["/usr/lib", "/usr/lib64", "/lib", "/lib64"];

const QUESTION: &str = "import json, site, sys; print(json.dumps({'program': sys.executable, 'minor': sys.version_info[1] \
    if sys.version_info[0] == 3 else 0, 'prefix': sys.prefix, 'base_prefix': getattr(sys, 'base_prefix', sys.prefix), \
    'user_base': site.USER_BASE if site.ENABLE_USER_SITE and site.USER_SITE in sys.path else None}))";

#[derive(Clone, Serialize, Deserialize)]
pub struct Interpreter {
    pub program: PathBuf,
    pub minor: u32,
    prefix: PathBuf,
    base_prefix: PathBuf,
    /// Where `pip install --user` has put packages.
    user_base: Option<PathBuf>,
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Interpreter {
    /// The interpreter is the user's own, so it runs on the host.
    pub fn ask(program: &Path) -> Result<Self, BadInput> {
        let bad = |cause: String| BadInput(format!("--env {}: {cause}", program.display()));
        let done = host::command(program).args(["-E", "-c", QUESTION]).current_dir("/").output();
        let answer = done.map_err(|error| bad(error.to_string()))?.stdout;
        let found: Self = serde_json::from_slice(&answer)
            .map_err(|_| bad("this is not a Python interpreter".into()))?;
        if found.minor < OLDEST_MINOR {
            return Err(bad(format!("Python 3.{OLDEST_MINOR} or later is needed")));
        }
        Ok(found)
    }

    /// One interpreter of each version that is on `PATH` or that pyenv or uv has, the default first.
    pub fn installed() -> Vec<Self> {
        let path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        let home = env::home_dir().unwrap_or_default();
        let pyenv = env::var_os("PYENV_ROOT").map_or(home.join(".pyenv"), PathBuf::from);
        let managed =
            entries(pyenv.join("versions")).chain(entries(home.join(".local/share/uv/python")));
        let numbered =
            path.iter().filter(|folder| !folder.starts_with(&pyenv)).flat_map(|folder| {
                (OLDEST_MINOR..20).map(move |minor| folder.join(format!("python3.{minor}")))
            });
        let programs = (path.iter().map(|folder| folder.join("python3")))
            .chain(
                managed
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .map(|prefix| prefix.join("bin/python3")),
            )
            .chain(numbered);
        let mut seen = BTreeSet::new();
        let found =
            programs.filter(|program| program.is_file()).flat_map(|program| Self::ask(&program));
        // A virtual environment stands for the interpreter that it was made from.
        let plain = found.flat_map(|it| {
            if it.prefix == it.base_prefix {
                Ok(it)
            } else {
                Self::ask(&it.base_prefix.join(format!("bin/python3.{}", it.minor)))
            }
        });
        plain.filter(|it| seen.insert(it.minor)).map(|it| Self { user_base: None, ..it }).collect()
    }

    /// This interpreter and its packages, at the paths that they have on the host.
    pub(super) fn source(&self) -> Source {
        let mut prefixes: BTreeSet<PathBuf> =
            [self.prefix.clone(), self.base_prefix.clone()].into();
        // An environment's interpreter is a chain of links, which can lead through other prefixes.
        let links = std::iter::successors(Some(self.program.clone()), |link| {
            Some(link.parent()?.join(fs::read_link(link).ok()?))
        });
        let links: Vec<_> = links.take(20).collect();
        let mut folders: BTreeSet<_> = links
            .iter()
            .filter_map(|link| link.parent()?.canonicalize().ok().map(|_| link.with_file_name("")))
            .filter(|it| it.ends_with("bin"))
            .collect();
        prefixes.extend(
            links
                .last()
                .and_then(|last| Some(last.canonicalize().ok()?.parent()?.parent()?.to_path_buf())),
        );
        folders
            .extend(prefixes.iter().flat_map(|prefix| PREFIX_PARTS.map(|part| prefix.join(part))));
        folders.extend(self.user_base.iter().map(|base| base.join("lib")));
        folders.retain(|folder| {
            folder.exists()
                && !Sandbox::provides(folder)
                && !folder.components().any(|it| it.as_os_str() == "..")
        });

        let libraries =
            folders.iter().filter(|it| it.ends_with("lib") || it.ends_with("lib64")).cloned();
        let is_python = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python"))
        };
        let places: Vec<_> = libraries
            .chain(SYSTEM_LIBRARIES.map(PathBuf::from))
            .flat_map(entries)
            .filter(is_python)
            .collect();
        let sites = places
            .iter()
            .flat_map(|place| ["site-packages", "dist-packages"].map(|name| place.join(name)));
        let packages = Packages::in_folders(sites.collect());

        let programs = self.program.parent().unwrap_or(&self.prefix).display();
        let mut env = vec![("PATH".into(), format!("{programs}:/usr/bin:/bin"))];
        env.extend(
            self.user_base.iter().map(|base| ("PYTHONUSERBASE".into(), base.display().to_string())),
        );

        Source {
            identity: format!("{:?} {}", self.program, packages.digest),
            packages,
            installation: Installation {
                program: self.program.display().to_string(),
                mounts: folders.into_iter().map(Mount::in_place).collect(),
                env,
                ..Installation::default()
            },
            places: places.into_iter().map(|place| (place.clone(), place)).collect(),
            ..Source::default()
        }
    }
}
