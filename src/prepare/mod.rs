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
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use anyhow::{Context, Result};
use fixbay_sandboxes::{Base, Limits, Worktree};
use fixbay_tools::{Kit, Language};
use indicatif::{ProgressBar, WeakProgressBar};
use parking_lot::Mutex;

pub use self::go::{GoEnvironment, installed_go};
use self::image::Image;
use self::python::Extras;
pub use self::python::{Interpreter, PythonEnvironment};
use crate::cache::{Cache, Entry};
use crate::settings::{EnvChoice, Settings};
use crate::task::Task;

/// A repair can bring to light damage in an entry that was not reached before.
const MAX_REPAIRS: usize = 4;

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
    /// How often damage was found in the cache.
    repairs: AtomicU32,
    repairing: Mutex<()>,
    was_checked: AtomicBool,
    base: Lazy<(Entry, Arc<Base>)>,
    history: Lazy<Entry>,
    image: Lazy<Image>,
    go: Lazy<GoEnvironment>,
    python: Lazy<PythonEnvironment>,
    python_with_extras: Lazy<PythonEnvironment>,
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
            repairs: AtomicU32::new(0),
            repairing: Mutex::default(),
            was_checked: AtomicBool::new(false),
            base: Lazy::default(),
            history: Lazy::default(),
            image: Lazy::default(),
            go: Lazy::default(),
            python: Lazy::default(),
            python_with_extras: Lazy::default(),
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
        let base = self.despite_damage(|| self.base.get(|| base::open(self)), Result::is_err)?;
        Ok(Worktree::new(base.1.clone()))
    }

    /// Does `work`. If its result `is_suspect` and the task's files in the cache turn out to be
    /// damaged, they are made anew and it is done again.
    pub fn despite_damage<T>(
        &self,
        mut work: impl FnMut() -> Result<T>,
        is_suspect: impl Fn(&Result<T>) -> bool,
    ) -> Result<T> {
        for _ in 0..MAX_REPAIRS {
            let repairs_before = self.repairs();
            let result = work();
            if !is_suspect(&result) || self.repair()? == repairs_before {
                return result;
            }
        }
        anyhow::bail!("files in the cache at {} keep changing", self.cache.root().display())
    }

    /// Lets go of whatever is damaged, and says how often that has been needed so far.
    pub fn repair(&self) -> Result<u32> {
        let _turn = self.repairing.lock();
        self.was_checked.store(true, Ordering::SeqCst);
        let python = self.python.made.lock().clone();
        let has_changed = python.is_some_and(|it| it.has_changed());
        if !self.cache.check_used()? || has_changed {
            self.base.forget();
            self.history.forget();
            self.image.forget();
            self.go.forget();
            self.python.forget();
            self.python_with_extras.forget();
            self.repairs.fetch_add(1, Ordering::SeqCst);
        }
        Ok(self.repairs())
    }

    /// Says whether anything was damaged. It does not look if this process has done so before.
    pub fn repair_once(&self) -> Result<bool> {
        let before = self.repairs();
        Ok(!self.was_checked.load(Ordering::SeqCst) && self.repair()? != before)
    }

    pub fn repairs(&self) -> u32 {
        self.repairs.load(Ordering::SeqCst)
    }

    pub fn environment(&self) -> Result<Environment> {
        let open = || match self.task.language() {
            Language::Go => self.go().map(Environment::Go),
            Language::Python => self.python().map(Environment::Python),
        };
        self.despite_damage(open, Result::is_err)
    }

    /// Whether the environment is there. This never waits.
    pub fn is_ready(&self) -> bool {
        self.go.is_made() || self.python.is_made()
    }

    pub fn go(&self) -> Result<Arc<GoEnvironment>> {
        self.go.get(|| GoEnvironment::open(self))
    }

    pub fn python(&self) -> Result<Arc<PythonEnvironment>> {
        self.python.get(|| {
            let usual = PythonEnvironment::open(self, Extras::ForTests)?;
            if usual.skips_a_target && self.can_add_extras() {
                return PythonEnvironment::open(self, Extras::All);
            }
            Ok(usual)
        })
    }

    pub fn can_add_extras(&self) -> bool {
        self.env_choice() == EnvChoice::Build
    }

    /// For a grader whose gold needs more than the base showed. No agent is given it on that
    /// account, since what it holds would then depend on the answer key.
    pub fn python_with_extras(&self) -> Result<Arc<PythonEnvironment>> {
        self.python_with_extras.get(|| PythonEnvironment::open(self, Extras::All))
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

    /// A name for the base with its test patches.
    pub fn base_key(&self) -> String {
        base::key(self)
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
    made: Mutex<Option<Arc<T>>>,
    making: Mutex<()>,
}

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self { made: Mutex::default(), making: Mutex::default() }
    }
}

impl<T> Lazy<T> {
    fn is_made(&self) -> bool {
        self.made.lock().is_some()
    }

    fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let _turn = self.making.lock();
        if let Some(value) = self.made.lock().clone() {
            return Ok(value);
        }
        let value = Arc::new(make()?);
        *self.made.lock() = Some(value.clone());
        Ok(value)
    }

    fn forget(&self) {
        *self.made.lock() = None;
    }
}
