//! Getting a task ready: its base, then its toolchain, dependencies and warm caches.
//!
//! This is the only part of fixbay that uses the network for a task. What it builds is mounted in
//! the agent's sandbox, so it works from the base alone and never looks at the answer key.

mod base;
pub mod clones;
mod go;
mod history;
mod image;
mod python;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use fixbay_sandboxes::{Base, Limits, Worktree};
use fixbay_tools::{Kit, Language};
use indicatif::{ProgressBar, WeakProgressBar};
use parking_lot::Mutex;

pub use self::go::{GoEnvironment, installed_go};
use self::image::Image;
pub use self::python::{Interpreter, PythonEnvironment};
use crate::cache::{Cache, Entry};
use crate::settings::{EnvChoice, Settings};
use crate::task::Task;

/// The task cannot be judged on this machine as it is now. Unlike other invalid tasks, it is tried
/// again the next time.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotNow(pub String);

/// A task on this machine. Each part is made when first asked for, by one thread of one process.
pub struct Prepared {
    pub task: Task,
    pub settings: Settings,
    pub cache: Cache,
    progress: Mutex<WeakProgressBar>,
    base: Lazy<(Entry, Arc<Base>)>,
    history: Lazy<Entry>,
    image: Lazy<Image>,
    go: Lazy<GoEnvironment>,
    python: Lazy<PythonEnvironment>,
}

/// What a task's commands need besides the tree.
pub enum Environment {
    Go(Arc<GoEnvironment>),
    Python(Arc<PythonEnvironment>),
}

impl Environment {
    pub fn kit(&self) -> Kit<'_> {
        match self {
            Self::Go(environment) => Kit::Go(&environment.kit),
            Self::Python(environment) => Kit::Python(&environment.env),
        }
    }
}

impl Prepared {
    pub fn new(task: Task, settings: &Settings) -> Result<Self> {
        let (cache, settings) = (settings.open_cache()?, settings.clone());
        Ok(Self {
            task,
            settings,
            cache,
            progress: Mutex::default(),
            base: Lazy::default(),
            history: Lazy::default(),
            image: Lazy::default(),
            go: Lazy::default(),
            python: Lazy::default(),
        })
    }

    /// Reports a missing commit or image without doing anything slow.
    pub fn check(&self) -> Result<()> {
        if self.env_choice() == EnvChoice::Image && self.task.image.is_none() {
            anyhow::bail!(crate::BadInput(format!(
                "{}: the row names no image; leave out --env image",
                self.task.origin
            )));
        }
        base::check(self)
    }

    /// The base with nothing changed.
    pub fn tree(&self) -> Result<Worktree> {
        Ok(Worktree::new(self.base.get(|| base::open(self))?.1.clone()))
    }

    pub fn environment(&self) -> Result<Environment> {
        match self.task.language() {
            Language::Go => self.go().map(Environment::Go),
            Language::Python => self.python().map(Environment::Python),
        }
    }

    /// Whether the environment is there. This never waits.
    pub fn is_ready(&self) -> bool {
        self.go.is_made() || self.python.is_made()
    }

    pub fn go(&self) -> Result<Arc<GoEnvironment>> {
        self.go.get(|| GoEnvironment::open(self))
    }

    pub fn python(&self) -> Result<Arc<PythonEnvironment>> {
        self.python.get(|| PythonEnvironment::open(self))
    }

    /// Formats once, which leaves a sandbox ready for the first edit if spares are kept.
    pub fn warm_editor(&self) {
        if let Ok(Environment::Go(environment)) = self.environment() {
            let env = &environment.kit.env;
            let _ = env.modules[0].toolchain.format(&env.sandbox, "package p", &Default::default());
        }
    }

    /// A layer that gives the tree a git history of one commit.
    pub fn history(&self) -> Result<PathBuf> {
        Ok(self.history.get(|| history::open(self))?.path.join(history::LAYER))
    }

    fn image(&self) -> Result<Arc<Image>> {
        self.image.get(|| {
            Image::open(self, self.task.image.as_deref().context("the row names no image")?)
        })
    }

    /// A Go task's environment is always built.
    fn env_choice(&self) -> EnvChoice {
        match &self.settings.env {
            Some(choice) if self.task.language() == Language::Python => choice.clone(),
            _ if self.task.image.is_some() => EnvChoice::Image,
            _ => EnvChoice::Build,
        }
    }

    /// When the base was committed, in seconds since 1970, if it is ready and is a commit.
    pub fn base_time(&self) -> Option<i64> {
        self.base.is_made().then(|| base::date(self).ok()).flatten().filter(|seconds| *seconds > 0)
    }

    pub fn base_date(&self) -> Option<jiff::civil::Date> {
        Some(
            jiff::tz::TimeZone::UTC
                .to_datetime(jiff::Timestamp::from_second(self.base_time()?).ok()?)
                .date(),
        )
    }

    pub fn limits(&self) -> Limits {
        self.settings.limits(self.task.language())
    }

    pub fn step(&self, step: &str) {
        tracing::info!(task = self.task.id, step);
        if let Some(bar) = self.progress.lock().upgrade() {
            bar.set_message(step.to_owned());
        }
    }

    pub fn show_steps_on(&self, bar: &ProgressBar) {
        *self.progress.lock() = bar.downgrade();
    }
}

/// A value that is computed once it can be. A failure is not remembered.
struct Lazy<T> {
    made: OnceLock<Arc<T>>,
    making: Mutex<()>,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { made: OnceLock::new(), making: Mutex::default() }
    }
}

impl<T> Lazy<T> {
    fn is_made(&self) -> bool {
        self.made.get().is_some()
    }

    fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let _turn = self.making.lock();
        match self.made.get() {
            Some(value) => Ok(value.clone()),
            None => make().map(|value| self.made.get_or_init(|| Arc::new(value)).clone()),
        }
    }
}
