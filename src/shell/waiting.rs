//! Waiting for slow work with a spinner, so that Ctrl-C stops the work and not the shell.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, bail};
use fixbay_sandboxes::{Cancel, SandboxError};

use crate::episode::Episode;
use crate::terminal::spinner;

/// Also how long work may take before it gets a spinner.
const CHECK_PERIOD: Duration = Duration::from_millis(100);
/// A sandbox stops well within this. Preparation and a submission's grading do not stop at all.
const STOPPING_TIME: Duration = Duration::from_secs(1);

pub struct Waiter(Arc<AtomicBool>);

impl Waiter {
    /// Piped commands are a script, which Ctrl-C should end.
    pub fn new() -> Result<Self> {
        let interrupted = Arc::<AtomicBool>::default();
        if std::io::stdin().is_terminal() {
            signal_hook::flag::register(signal_hook::consts::SIGINT, interrupted.clone())?;
        }
        Ok(Self(interrupted))
    }

    pub fn wait<T: Send + 'static>(
        &self,
        episode: &Arc<Episode>,
        label: &str,
        work: impl FnOnce(&Episode, &Cancel) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.store(false, Ordering::Relaxed);
        let ((sender, receiver), cancel) = (mpsc::channel(), Cancel::default());
        let (shared, told) = (episode.clone(), cancel.clone());
        std::thread::spawn(move || drop(sender.send(work(&shared, &told))));
        let mut bar = None;
        while !self.0.load(Ordering::Relaxed) {
            match receiver.recv_timeout(CHECK_PERIOD) {
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    episode.prepared.show_steps_on(bar.get_or_insert_with(|| spinner(label)))
                }
                done => return done?,
            }
        }
        cancel.cancel();
        match receiver.recv_timeout(STOPPING_TIME) {
            Ok(Err(error)) if matches!(error.downcast_ref(), Some(SandboxError::Cancelled)) => {
                bail!("Stopped. Nothing was changed.")
            }
            Ok(done) => done,
            Err(_) => bail!(
                "Stopped waiting. Preparation or grading goes on; the same command again waits for it."
            ),
        }
    }
}
