//! The time that an episode is charged for. It stands still while the agent waits through no fault
//! of its own: for preparation, for a free core, or for a model's server to come back. Nor
//! does it run while this process is suspended.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

const HEARTBEAT: Duration = Duration::from_millis(500);
/// A longer wait between two heartbeats was a suspension.
const LONGEST_BEAT: Duration = Duration::from_secs(3);

/// How long this process has been running since it first asked, suspensions left out.
pub fn time_awake() -> Duration {
    static LATEST: LazyLock<Mutex<(Instant, Duration)>> = LazyLock::new(|| {
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(HEARTBEAT);
                time_awake();
            }
        });
        Mutex::new((Instant::now(), Duration::ZERO))
    });
    let (asked, awake) = &mut *LATEST.lock();
    let gap = std::mem::replace(asked, Instant::now()).elapsed();
    *awake += if gap > LONGEST_BEAT { HEARTBEAT } else { gap };
    *awake
}

#[derive(Default)]
pub struct Clock(Mutex<Reading>);

#[derive(Default)]
struct Reading {
    used: Duration,
    /// `None` until this process starts the clock. Time between processes is free.
    since: Option<Duration>,
    pauses: u32,
}

/// The clock stands still while one of these lives.
pub struct Pause<'a>(&'a Clock);

impl Clock {
    /// The reading, brought up to now.
    fn read(&self) -> MutexGuard<'_, Reading> {
        let mut reading = self.0.lock();
        if let Some(since) = reading.since {
            let now = time_awake();
            reading.since = Some(now);
            if reading.pauses == 0 {
                reading.used += now - since;
            }
        }
        reading
    }

    pub fn start(&self) {
        self.read().since = Some(time_awake());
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
