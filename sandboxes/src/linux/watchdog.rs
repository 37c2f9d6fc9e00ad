//! Watches a running command from inside its sandbox and says when, and why, it must end.
//!
//! Its clock stops while the command waits for cores that others hold, so a busy machine does not
//! turn a slow pass into a timeout. Nor does it run while the whole job is suspended. A command that
//! fills the cores itself is charged in full.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::StatVfs;
use rustix::process::{self, Pid, PidfdFlags, Signal, WaitOptions};

use super::cgroup::{Groups, Memory};
use crate::{End, Finished, Limits, host};

const FIRST_TICK: Duration = Duration::from_millis(10);
const LONGEST_TICK: Duration = Duration::from_millis(50);

/// However starved a command is, it ends after this many times its limit.
const MAX_STRETCH: u32 = 10;

/// If the watchdog itself did not get to run for this long, the job was suspended.
const SUSPENSION: Duration = Duration::from_secs(1);

/// How long a program that ran out of time gets to print where it was stuck.
const DUMP_TIME: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// The kernel's bound on processes. It lies above the limit, so that the watchdog can see the
/// limit crossed and name it.
pub fn process_ceiling(limits: &Limits) -> u64 {
    limits.processes + limits.processes / 4 + 2
}

/// The number after `name` at the start of a line, as in /proc/PID/status; 0 if there is none.
pub fn field(text: &str, name: &str) -> u64 {
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    value.and_then(|value| value.parse().ok()).unwrap_or(0)
}

pub fn watch(
    child: Pid,
    limits: &Limits,
    deadline: Option<Duration>,
    groups: &Groups,
    socket: &UnixStream,
) -> io::Result<Finished> {
    let exit = process::pidfd_open(child, PidfdFlags::empty())?;
    let mut meter = Meter::new()?;
    let kills_before = groups.memory().is_none().then(kills_for_memory);
    let mut tick = FIRST_TICK;
    let end = loop {
        let mut events = [PollFd::new(&exit, PollFlags::IN), PollFd::new(socket, PollFlags::IN)];
        let timeout = Timespec::try_from(tick).map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut events, Some(&timeout)))?;
        tick = LONGEST_TICK.min(tick * 2);

        let exceeded = meter.measure(limits, groups)?;
        match (reap(child), exceeded) {
            (Some(End::Exited(0)), None | Some(End::OutOfTime)) => break End::Exited(0),
            (_, Some(end)) | (Some(end), None) => break end,
            // The caller has gone, or wants no more; it knows why.
            _ if !events[1].revents().is_empty() => break End::Signalled(Signal::KILL.as_raw()),
            _ if deadline.is_some_and(|deadline| meter.started.elapsed() > deadline) => {
                break End::PastDeadline;
            }
            _ => {}
        }
    };
    if matches!(end, End::OutOfTime | End::PastDeadline)
        && process::pidfd_send_signal(&exit, Signal::QUIT).is_ok()
    {
        let _ = rustix::event::poll(&mut [PollFd::new(&exit, PollFlags::IN)], Some(&DUMP_TIME));
    }
    let host_ran_out = match kills_before {
        Some(before) => !end.is_success() && kills_for_memory() > before,
        None => groups.memory() == Some(Memory::HostRanOut),
    };
    let interrupted = meter.was_suspended || host_ran_out;
    Ok(Finished { starved: meter.starved, interrupted, ..end.into() })
}

/// How many processes the kernel has killed on the whole machine. Without a cgroup nothing says whose.
fn kills_for_memory() -> u64 {
    field(&fs::read_to_string("/proc/vmstat").unwrap_or_default(), "oom_kill ")
}

/// Collects the orphans that have ended, and says how `child` did if it is among them.
fn reap(child: Pid) -> Option<End> {
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
        if pid == child {
            return status
                .exit_status()
                .map(End::Exited)
                .or(status.terminating_signal().map(End::Signalled));
        }
    }
    None
}

/// A thread's time on a core, and its time waiting for one.
#[derive(Clone, Copy, Default)]
struct Schedule {
    ran: Duration,
    waited: Duration,
}

struct Meter {
    cores: u32,
    started: Instant,
    measured: Instant,
    threads: HashMap<u32, Schedule>,
    /// Waiting is reported only once it is over, so a long wait is credited over later ticks.
    uncredited: Duration,
    charged: Duration,
    starved: bool,
    was_suspended: bool,
    was_over_memory: bool,
    /// What the tree took before the command started.
    given_bytes: u64,
}

pub fn used_bytes(disk: &StatVfs) -> u64 {
    (disk.f_blocks - disk.f_bfree) * disk.f_frsize
}

impl Meter {
    fn new() -> io::Result<Self> {
        let now = Instant::now();
        Ok(Self {
            cores: host::cores() as u32,
            started: now,
            measured: now,
            threads: HashMap::new(),
            uncredited: Duration::ZERO,
            charged: Duration::ZERO,
            starved: false,
            was_suspended: false,
            was_over_memory: false,
            given_bytes: used_bytes(&rustix::fs::statvfs("/dev/shm")?),
        })
    }

    /// The limit that has been exceeded, if any.
    fn measure(&mut self, limits: &Limits, groups: &Groups) -> io::Result<Option<End>> {
        let processes: Vec<u32> = numbered("/proc").filter(|pid| *pid != 1).collect();
        // Counting comes first: in a fork loop, reading every process would take too long.
        let all_threads = processes.iter().flat_map(|pid| numbered(&format!("/proc/{pid}/task")));
        let threads: Vec<u32> = all_threads.take(limits.processes as usize + 1).collect();
        if processes.len().max(threads.len()) as u64 > limits.processes {
            return Ok(Some(End::TooManyProcesses));
        }
        self.advance_clock(&threads);

        let disk = rustix::fs::statvfs("/dev/shm")?;
        let by_cgroup = groups.memory().map(|memory| memory == Memory::LimitReached);
        let out_of_memory = by_cgroup.unwrap_or_else(|| {
            let files = used_bytes(&disk).saturating_sub(self.given_bytes);
            let over =
                files + processes.iter().map(resident_bytes).sum::<u64>() > limits.memory_mb << 20;
            // A child shares its parent's memory until it starts its program, so once is not enough.
            std::mem::replace(&mut self.was_over_memory, over) && over
        });
        Ok(if out_of_memory {
            Some(End::OutOfMemory)
        } else if disk.f_bfree == 0 || disk.f_ffree == 0 {
            Some(End::OutOfDisk)
        } else {
            (self.charged.as_secs() >= limits.seconds).then_some(End::OutOfTime)
        })
    }

    fn advance_clock(&mut self, threads: &[u32]) {
        let elapsed = std::mem::replace(&mut self.measured, Instant::now()).elapsed();
        let earlier = std::mem::take(&mut self.threads);
        let mut ran = Duration::ZERO;
        let mut longest_wait = Duration::ZERO;
        for (thread, now) in threads.iter().filter_map(|thread| Some((*thread, schedule(*thread)?)))
        {
            let before = earlier.get(&thread).copied().unwrap_or_default();
            let waited = now.waited.saturating_sub(before.waited);
            ran += now.ran.saturating_sub(before.ran);
            longest_wait = longest_wait.max(waited);
            self.uncredited += waited;
            self.threads.insert(thread, now);
        }
        if elapsed > SUSPENSION + ran / self.cores {
            self.was_suspended = true;
            self.charged += (ran / self.cores).max(LONGEST_TICK);
            return;
        }
        let stalled = self.uncredited.min(elapsed.saturating_sub(ran / self.cores));
        self.uncredited = (self.uncredited - stalled).min(longest_wait).min(Duration::from_secs(1));
        self.starved |= stalled > elapsed / 3 && stalled > Duration::from_millis(2);
        self.charged += (elapsed - stalled).max(elapsed / MAX_STRETCH);
    }
}

/// The entries of a /proc folder that are process or thread ids.
fn numbered(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn schedule(thread: u32) -> Option<Schedule> {
    let text = fs::read_to_string(format!("/proc/{thread}/schedstat")).ok()?;
    let mut times = text.split(' ').flat_map(str::parse).map(Duration::from_nanos);
    Some(Schedule { ran: times.next()?, waited: times.next()? })
}

/// A process whose first thread has ended shows its memory only through the others.
fn resident_bytes(pid: &u32) -> u64 {
    let sizes = numbered(&format!("/proc/{pid}/task")).map(|thread| {
        let status = fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        ["RssAnon:", "RssShmem:", "VmSwap:", "VmPTE:"]
            .iter()
            .map(|name| field(&status, name) << 10)
            .sum()
    });
    sizes.into_iter().find(|bytes| *bytes > 0).unwrap_or(0)
}
