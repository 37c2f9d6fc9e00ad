//! Whether cores are idle, as all processes that share a cache see it.
//!
//! The machine is counted in lanes of two cores. Work that someone waits for takes the first free
//! lane. Work ahead borrows one from the other end, and gives it up as soon as it is taken.

use std::fs::{self, File};
use std::sync::LazyLock;
use std::time::Duration;

use fixbay_sandboxes::host;
use parking_lot::Mutex;

use crate::cache::Cache;

static LANES: LazyLock<usize> = LazyLock::new(|| host::cores().div_ceil(2));

/// A lock that ends when it is dropped, even if a child that was just forked has a copy of it.
pub struct Held(File);

impl Drop for Held {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn hold(cache: &Cache, name: &str, lane: usize) -> Option<Held> {
    let file = cache.lock_file(&format!("{name}-{lane}")).ok()?;
    file.try_lock().ok().map(|()| Held(file))
}

/// Makes work ahead give way while the result lives. It never waits: with no lane free, there is none.
pub fn announce_work(cache: &Cache) -> Option<Held> {
    (0..*LANES).find_map(|lane| hold(cache, "awaited", lane)).or_else(|| {
        // The last lane must stay taken when its first holder has finished.
        let file = cache.lock_file("crowded").ok()?;
        file.lock_shared().ok().map(|()| Held(file))
    })
}

pub struct Lane {
    _borrowed: Held,
    /// Either shows that the lane is wanted.
    signs: [File; 2],
}

impl Lane {
    pub fn borrow(cache: &Cache) -> Option<Self> {
        let borrow = |lane| {
            let signs = [
                cache.lock_file(&format!("awaited-{lane}")).ok()?,
                cache.lock_file("crowded").ok()?,
            ];
            Some(Self { _borrowed: hold(cache, "ahead", lane)?, signs })
                .filter(|lane| !lane.is_wanted())
        };
        (0..*LANES).rev().filter(|_| has_idle_core()).find_map(borrow)
    }

    pub fn is_wanted(&self) -> bool {
        let is_taken = |sign: &File| sign.try_lock().is_err() || sign.unlock().is_err();
        // Another lane's look holds a lock too, but only for an instant.
        let is_still_taken = |sign| {
            std::thread::sleep(Duration::from_micros(200));
            is_taken(sign)
        };
        self.signs.iter().any(|sign| is_taken(sign) && is_still_taken(sign))
    }
}

/// Other programs count too. The kernel's figure includes this thread.
fn has_idle_core() -> bool {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let running = load.split([' ', '/']).nth(3).and_then(|number| number.parse::<usize>().ok());
    running.is_none_or(|running| running <= host::online_cores())
}

/// Watches for a moment. Those who ask take turns, so that each sees what the last one started.
pub fn stays_idle() -> bool {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    (0..4).all(|_| {
        std::thread::sleep(Duration::from_millis(25));
        has_idle_core()
    })
}
