//! Getting a task ready: its base, then its toolchain, modules and warm build cache.
//!
//! This is the only part of fixbay that uses the network for a task. What it builds is mounted in
//! the agent's sandbox, so it works from the base alone and never looks at the answer key.

mod base;
mod environment;
mod modules;
mod toolchain;

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use fixbay_sandboxes::{Base, Worktree};
use indicatif::{ProgressBar, WeakProgressBar};

pub use self::environment::Environment;
pub use self::toolchain::installed_go;
use crate::cache::{Cache, Entry};
use crate::settings::Settings;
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
    environment: Lazy<Environment>,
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
            environment: Lazy::default(),
        })
    }

    /// Reports a missing commit without doing anything slow.
    pub fn check(&self) -> Result<()> {
        base::check(self)
    }

    /// The base with nothing changed.
    pub fn tree(&self) -> Result<Worktree> {
        Ok(Worktree::new(self.base.get(|| base::open(self))?.1.clone()))
    }

    pub fn environment(&self) -> Result<Arc<Environment>> {
        self.environment.get(|| Environment::open(self))
    }

    pub fn step(&self, step: &str) {
        tracing::info!(task = self.task.id, step);
        if let Some(bar) = self.progress.lock().ok().and_then(|bar| bar.upgrade()) {
            bar.set_message(step.to_owned());
        }
    }

    pub fn show_steps_on(&self, bar: &ProgressBar) {
        *self.progress.lock().unwrap_or_else(PoisonError::into_inner) = bar.downgrade();
    }
}

/// A value that is computed once it can be. A failure is not remembered.
struct Lazy<T>(Mutex<Option<Arc<T>>>);

impl<T> Default for Lazy<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> Lazy<T> {
    fn get(&self, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match &*slot {
            Some(value) => Ok(value.clone()),
            None => Ok(slot.insert(Arc::new(make()?)).clone()),
        }
    }
}
