//! All that needs Linux: what happens inside a sandbox, and the two ways of getting there.
//!
//! Process 1 of every sandbox is *init*, a copy of fixbay's binary that mounts, starts the command,
//! enforces its limits and reports. `namespaces` makes its namespaces itself, and `contained` gets
//! them from a container engine. Init ends when the caller's socket closes, for any reason, and
//! the kernel then kills everything else in the sandbox.

pub mod cgroup;
pub mod contained;
mod copy;
mod error;
mod harvest;
mod identity;
mod init;
mod layers;
mod mounts;
pub mod namespaces;
mod seccomp;
mod watchdog;
pub mod wire;

pub use self::error::SandboxError;
pub use self::identity::{Identity, TASK_ID};
pub use self::init::MAX_OPEN_FILES;
pub use self::mounts::SYSTEM_PATHS;
pub use self::watchdog::process_ceiling;

/// If this process was started to be a sandbox, becomes one and never returns.
/// Call it first in `main`, before any thread exists.
pub fn enter_if_helper() {
    let enter = match std::env::args_os().next() {
        Some(name) if name == namespaces::NAME => namespaces::enter,
        Some(name) if name == contained::PROGRAM => contained::enter,
        _ => return,
    };
    // SAFETY: nothing in this new process owns a descriptor above 2. Those that fixbay's own
    // parent left open must not reach task code.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    enter();
    std::process::exit(0);
}
