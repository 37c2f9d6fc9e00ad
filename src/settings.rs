//! The options that decide how an episode behaves. They are stored with it, so that any process
//! can take it up.

use std::path::{self, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, bail};
use clap::value_parser;
use fixbay_sandboxes::{Limits, Sandbox};
use fixbay_tools::Language;
use serde::{Deserialize, Serialize};

use crate::BadInput;
use crate::cache::Cache;

#[derive(Clone, Debug, PartialEq, clap::Args, Serialize, Deserialize)]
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
    /// What Python tasks run in: `image`, `build`, or the path of a Python [default: the row's image, else build]
    #[arg(long, value_name = "image|build|PYTHON", env = "FIXBAY_ENV", value_parser = EnvChoice::parse)]
    pub env: Option<EnvChoice>,
    /// Pull images from here in place of their own registry
    #[arg(long, value_name = "HOST[/PREFIX]", env = "FIXBAY_IMAGE_MIRROR")]
    pub image_mirror: Option<String>,
    /// Count a CodeWalk task as unsolved if other tests in its files stop passing [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub strict: Option<bool>,
    /// Do no building or testing while the agent thinks
    #[arg(long, env = "FIXBAY_NO_AHEAD", value_parser = clap::builder::BoolishValueParser::new())]
    #[serde(default)]
    pub no_ahead: bool,
    /// For one command [default: 180 for Go, 250 for pytest, 150 for bash]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..=86_400))]
    pub timeout: Option<u64>,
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
    #[arg(long, value_name = "NAME", default_value = "agentic")]
    pub setting: Setting,
    /// Grade the episode as it stands after this many calls; 0 for no limit [default: 200; bash: 100]
    #[arg(long, value_name = "N")]
    pub max_calls: Option<u32>,
    /// Grade the episode as it stands after this long; 0 for no limit [default: 3600; bash: 1500]
    #[arg(long, value_name = "SECONDS")]
    max_seconds: Option<u32>,
}

impl Rules {
    pub fn of(setting: Setting) -> Self {
        Self { setting, max_calls: None, max_seconds: None }
    }

    /// The calls and the seconds. A protocol bounds itself.
    fn usual_budget(&self) -> (u32, u32) {
        match self.setting {
            Setting::Agentic => (200, 3600),
            Setting::Bash => (100, 1500),
            _ => (0, 0),
        }
    }

    pub fn max_calls(&self) -> u32 {
        self.max_calls.unwrap_or(self.usual_budget().0)
    }

    pub fn max_seconds(&self) -> u32 {
        self.max_seconds.unwrap_or(self.usual_budget().1)
    }

    /// For commands that hand an episode to an agent or a person.
    pub fn check_has_tools(&self) -> Result<(), BadInput> {
        match self.setting.is_protocol() {
            true => Err(BadInput(format!(
                "--setting {} has no tools, and is for `run` and `grade`",
                self.setting.name()
            ))),
            false => Ok(()),
        }
    }

    /// With the defaults written out, so that a stored episode keeps its budget if they change.
    pub fn settled(&self) -> Self {
        Self {
            setting: self.setting,
            max_calls: Some(self.max_calls()),
            max_seconds: Some(self.max_seconds()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Setting {
    /// Tools to read, search, edit, build and test
    Agentic,
    /// A shell, under CodeWalk's published budgets
    Bash,
    /// Files in, whole files out; for `run` and `grade`
    FileLevel,
    /// Declarations, then rounds of repair; for `run` and `grade`
    DeclLoop,
    /// A test for the bug in place of a fix; for `run` and `grade`
    SelfTest,
}

impl Setting {
    /// Whether a model answers in text, and fixbay makes the calls.
    pub fn is_protocol(self) -> bool {
        !matches!(self, Self::Agentic | Self::Bash)
    }

    pub fn name(self) -> &'static str {
        ["agentic", "bash", "file-level", "decl-loop", "self-test"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvChoice {
    Image,
    Build,
    Python(PathBuf),
}

impl EnvChoice {
    /// Links are left alone, since a virtual environment's interpreter is one.
    pub fn parse(text: &str) -> Result<Self, String> {
        let path = path::absolute(text).map_err(|error| error.to_string())?;
        match text {
            "image" => Ok(Self::Image),
            "build" => Ok(Self::Build),
            _ if path.is_file() => Ok(Self::Python(path)),
            _ if path.join("bin/python").is_file() => Ok(Self::Python(path.join("bin/python"))),
            _ => {
                Err("give `image`, `build`, or the path of a Python, such as .venv/bin/python"
                    .into())
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SandboxKind {
    /// Linux's own, with nothing to install
    Namespaces,
    /// Docker or Podman, for hosts without user namespaces
    Container,
}

/// The benchmarks' own limits on one command.
const GO_SECONDS: u64 = 180;
const PYTEST_SECONDS: u64 = 250;
const BASH_SECONDS: u64 = 150;

impl Settings {
    pub fn is_strict(&self) -> bool {
        self.strict.unwrap_or(true)
    }

    /// Settles what is left to defaults, and makes the paths absolute, since another process may read
    /// them from another folder.
    pub fn resolve(&mut self) -> Result<()> {
        self.strict = Some(self.is_strict());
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

    /// What is learnt about the machine is shared by the whole process. The running binary is
    /// the helper even if its file has since been replaced.
    pub fn sandbox(&self) -> Sandbox {
        static BACK_ENDS: LazyLock<[Sandbox; 2]> =
            LazyLock::new(|| [Sandbox::namespaces("/proc/self/exe"), Sandbox::container()]);
        BACK_ENDS[self.sandbox as usize].clone()
    }

    pub fn bash_seconds(&self) -> u64 {
        self.timeout.unwrap_or(BASH_SECONDS)
    }

    pub fn limits(&self, language: Language) -> Limits {
        let seconds = self.timeout.unwrap_or(if language == Language::Go {
            GO_SECONDS
        } else {
            PYTEST_SECONDS
        });
        let (memory_mb, disk_mb, processes) = (self.memory, self.disk, self.processes);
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
