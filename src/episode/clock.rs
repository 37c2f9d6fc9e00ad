//! The time that an episode is charged for. It stands still while the agent waits through no fault
//! of its own: for preparation, for a free core, or for a model's server to come back.

use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

#[derive(Default)]
pub struct Clock(Mutex<Reading>);

#[derive(Default)]
struct Reading {
    used: Duration,
    /// `None` until this process starts the clock. Time between processes is free.
    since: Option<Instant>,
    pauses: u32,
}

/// The clock stands still while one of these lives.
pub struct Pause<'a>(&'a Clock);

impl Clock {
    /// The reading, brought up to now.
    fn read(&self) -> MutexGuard<'_, Reading> {
        let mut reading = self.0.lock();
        if let Some(since) =
            reading.since.as_mut().map(|since| std::mem::replace(since, Instant::now()))
            && reading.pauses == 0
        {
            reading.used += since.elapsed();
        }
        reading
    }

    pub fn start(&self) {
        self.read().since = Some(Instant::now());
    }

    pub fn seconds(&self) -> f64 {
        (self.read().used.as_secs_f64() * 1000.0).round() / 1000.0
    }

    /// Catches up with a reading from the log, which another process may have made.
    pub fn reach(&self, seconds: f64) {
        let mut reading = self.read();
        reading.used = reading.used.max(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    }

    pub fn pause(&self) -> Pause<'_> {
        self.read().pauses += 1;
        Pause(self)
    }

    /// Gives back time that has turned out to be no fault of the agent's.
    pub fn refund(&self, time: Duration) {
        let mut reading = self.read();
        reading.used = reading.used.saturating_sub(time);
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.read().pauses -= 1;
    }
}
