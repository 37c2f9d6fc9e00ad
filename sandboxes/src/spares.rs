//! Sandboxes that were started ahead, for commands that come again and again.
//!
//! A spare is as fresh as any other sandbox: it has its mounts, and has run nothing that depends on
//! an episode's files. Each serves one command.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::sandbox::Launched;
use crate::{Command, host};

/// When there is no room, only a spare this old gives way. Otherwise many busy episodes would
/// throw away each other's.
const STALE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Spares {
    is_on: AtomicBool,
    /// The oldest first.
    waiting: Mutex<Vec<(String, Instant, Launched)>>,
}

/// All but the placements, which a sandbox gets last.
fn shape(command: &Command) -> String {
    serde_json::to_string(command).unwrap_or_default()
}

impl Spares {
    pub fn turn_on(&self) {
        self.is_on.store(true, Ordering::Relaxed);
    }

    pub fn are_wanted(&self, command: &Command) -> bool {
        command.recurs && self.is_on.load(Ordering::Relaxed)
    }

    pub fn take(&self, command: &Command) -> Option<Launched> {
        let wanted = self.are_wanted(command).then(|| shape(command))?;
        let mut all = self.waiting.lock();
        let place = all.iter().position(|(shape, ..)| *shape == wanted)?;
        Some(all.remove(place).2).filter(Launched::is_waiting)
    }

    pub fn refill(&self, command: &Command, launch: impl FnOnce() -> Option<Launched>) {
        let (wanted, room) = (shape(command), 2 * host::cores());
        let mut all = self.waiting.lock();
        if all.len() >= room && all[0].1.elapsed() > STALE {
            all.remove(0);
        }
        if all.len() < room && !all.iter().any(|(shape, ..)| *shape == wanted) {
            all.extend(launch().map(|spare| (wanted, Instant::now(), spare)));
        }
    }
}
