//! The repository to mine: a local clone, or a URL whose recent history is kept in the cache.

use std::path::{self, Path};

use anyhow::{Result, bail};
use git2::Repository;

use crate::BadInput;
use crate::cache::{self, Entry, Shelf};
use crate::prepare::clones::{self, Wanted};
use crate::settings::{Settings, keep_secret};

pub struct Source {
    /// What rows call it.
    pub name: String,
    /// Where rows say that it is.
    pub url: String,
    pub repository: Repository,
    /// The commit to start from.
    pub tip: String,
    _clone: Option<Entry>,
}

impl Source {
    /// For a URL, `settings` are changed to read bases from the clone.
    pub fn open(
        given: &str,
        commit: Option<&str>,
        depth: usize,
        settings: &mut Settings,
    ) -> Result<Self> {
        let tip = commit.unwrap_or("HEAD").to_owned();
        if Path::new(given).exists() {
            keep_secret(Path::new(given))?;
            // A link keeps its own name.
            let folder = path::absolute(given)
                .ok()
                .filter(|it| it.file_name().is_some_and(|name| name != ".git"));
            let folder = folder.map_or_else(|| Path::new(given).canonicalize(), Ok)?;
            let named =
                if folder.ends_with(".git") { folder.parent().unwrap_or(&folder) } else { &folder };
            let name = named
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .trim_end_matches(".git")
                .into();
            let repository = clones::open(&folder).map_err(BadInput)?;
            return Ok(Self {
                name,
                url: folder.to_string_lossy().into(),
                repository,
                tip,
                _clone: None,
            });
        } else if !given.contains(':') {
            bail!(BadInput(format!("{given}: no such folder; give a clone's path or a URL")));
        }
        let mut parts = given.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']);
        let [name, owner] = [(); 2].map(|()| parts.next().unwrap_or_default());
        let name = format!("{}__{name}", owner.rsplit('@').next().unwrap_or_default());
        let clone =
            settings.open_cache()?.folder(Shelf::Downloads, &cache::key((given, commit, depth)))?;
        let _turn = settings.open_cache()?.claim(Shelf::Downloads, &cache::key(given))?;
        // A server gives one commit only by its whole id. The oldest commit needs its parent.
        let wanted = match commit {
            Some(id) if matches!(id.len(), 40 | 64) => Wanted { name: id, depth: 2 },
            Some(id)
                if id.starts_with("HEAD") || id.bytes().all(|digit| digit.is_ascii_hexdigit()) =>
            {
                Wanted { name: "HEAD", depth: i32::MAX as usize }
            }
            Some(other) => bail!(BadInput(format!(
                "--commit {other}: with a URL, give a commit's id or one such as HEAD~2"
            ))),
            None => Wanted { name: "HEAD", depth: depth.saturating_add(1).min(i32::MAX as usize) },
        };
        clones::fetch(given, wanted, &clone.path.join(&name))?.map_err(BadInput)?;
        settings.repos = Some(clone.path.clone());
        let repository = clones::open(&clone.path.join(&name)).map_err(BadInput)?;
        // A row is for sharing, and a password is not.
        let url =
            if given.starts_with("http") { crate::download::shown(given) } else { given.into() };
        Ok(Self {
            name,
            url,
            repository,
            tip: tip.replacen("HEAD", "FETCH_HEAD", 1),
            _clone: Some(clone),
        })
    }
}
