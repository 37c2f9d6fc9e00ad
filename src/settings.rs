//! The options that decide how an episode behaves. They are stored with it, so that any process
//! can take it up.

use std::path::{self, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, bail};
use clap::value_parser;
use fixbay_sandboxes::{Limits, Sandbox};
use serde::{Deserialize, Serialize};

use crate::BadInput;
use crate::cache::Cache;

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Machine and limits")]
pub struct Settings {
    /// Local clones, bare or not, as DIR/owner__name; never written to
    #[arg(long, value_name = "DIR")]
    pub repos: Option<PathBuf>,
    /// Where bases, modules and builds are kept [default: ~/.cache/fixbay]
    #[arg(long, value_name = "DIR", env = "FIXBAY_CACHE")]
    pub cache: Option<PathBuf>,
    /// How task code is isolated
    #[arg(long, value_name = "KIND", env = "FIXBAY_SANDBOX", default_value = "namespaces")]
    pub sandbox: SandboxKind,
    /// For one build or test command
    #[arg(long, value_name = "SECONDS", default_value_t = Limits::default().seconds, value_parser = value_parser!(u64).range(1..=86_400))]
    pub timeout: u64,
    /// For one command, its files included
    #[arg(long, value_name = "MB", default_value_t = Limits::default().memory_mb, value_parser = value_parser!(u64).range(256..=1 << 24))]
    pub memory: u64,
    /// What one command may write
    #[arg(long, value_name = "MB", default_value_t = Limits::default().disk_mb, value_parser = value_parser!(u64).range(128..=1 << 24))]
    pub disk: u64,
    /// Processes and threads of one command
    #[arg(long, value_name = "N", default_value_t = Limits::default().processes, value_parser = value_parser!(u64).range(128..=1 << 20))]
    pub processes: u64,
}

#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[command(next_help_heading = "Episode")]
pub struct Rules {
    /// What the agent is told and which tools it gets
    #[arg(long, value_name = "NAME", default_value = AGENTIC, value_parser = [AGENTIC])]
    pub setting: String,
    /// Grade the episode as it stands after this many calls; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 200)]
    pub max_calls: u32,
    /// Grade the episode as it stands after this long; 0 for no limit
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    pub max_seconds: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxKind {
    /// Linux's own, with nothing to install
    Namespaces,
    /// Docker or Podman, for hosts without user namespaces
    Container,
}

pub const AGENTIC: &str = "agentic";

impl Settings {
    /// Makes the paths absolute, since another process may read them from another folder.
    pub fn resolve(&mut self) -> Result<()> {
        if let Some(repos) = &mut self.repos {
            if !repos.is_dir() {
                bail!(BadInput(format!("--repos {}: no such folder", repos.display())));
            }
            *repos = path::absolute(&repos)?;
            keep_secret(repos)?;
        }
        let standard =
            std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
        let standard = standard.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let Some(cache) = self.cache.take().or(standard.map(|folder| folder.join("fixbay"))) else {
            bail!(BadInput("there is no home folder for the cache; pass --cache DIR".into()));
        };
        keep_secret(self.cache.insert(path::absolute(cache)?))
    }

    pub fn open_cache(&self) -> Result<Cache> {
        Cache::open(self.cache.as_deref().unwrap_or(path::Path::new("")))
    }

    /// What is learnt about the machine is shared by the whole process.
    pub fn sandbox(&self) -> Sandbox {
        static BACK_ENDS: LazyLock<[Sandbox; 2]> =
            LazyLock::new(|| [Sandbox::namespaces(), Sandbox::container()]);
        BACK_ENDS[self.sandbox as usize].clone()
    }

    pub fn limits(&self) -> Limits {
        let (seconds, memory_mb, disk_mb, processes) =
            (self.timeout, self.memory, self.disk, self.processes);
        Limits { seconds, memory_mb, disk_mb, processes, ..Limits::default() }
    }
}

/// Refuses a place for answers that task code could read.
pub fn keep_secret(path: &path::Path) -> Result<()> {
    if Sandbox::exposes(path) {
        bail!(BadInput(format!(
            "{} is in a system folder that sandboxes can read; move it",
            path.display()
        )));
    }
    Ok(())
}
