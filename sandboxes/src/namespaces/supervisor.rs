//! The process between fixbay and a sandbox. It makes what must be made from outside: the cgroups
//! and the id maps. It outlives a killed fixbay just long enough to remove the cgroups.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Signal, WaitOptions};

use super::cgroup::Groups;
use super::error::{AtStep, Failure, Step, check_kernel};
use super::{Identity, init, wire};

pub const NAME: &str = "fixbay-sandbox";

/// If this process was started to be a sandbox, becomes one and never returns.
/// Call it first in `main`, before any thread exists.
pub fn enter_if_helper() {
    if std::env::args_os().next().is_none_or(|name| name != NAME) {
        return;
    }
    // SAFETY: nothing in this new process owns a descriptor above 2. Those that fixbay's own
    // parent left open must not reach task code.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    if let Ok(socket) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from)
        && let Err(failure) = supervise(&socket)
    {
        wire::send_report(&socket, &Err(failure));
    }
    std::process::exit(0);
}

fn supervise(socket: &UnixStream) -> Result<(), Failure> {
    let request = wire::receive_request(socket).at(Step::Place)?;
    check_kernel(&rustix::system::uname().release().to_string_lossy())?;
    let groups = Groups::create(&request.cgroups, &request.command.limits).at(Step::Cgroup)?;
    let identity = Identity::current();
    let (mut mapped, mut announce_mapped) = io::pipe().at(Step::Namespaces)?;

    let Some(init) = fork_into_namespaces().at(Step::Namespaces)? else {
        drop(announce_mapped);
        if mapped.read_exact(&mut [0]).is_ok() {
            let report = init::run(&request, identity, &groups, socket);
            release_output();
            wire::send_report(socket, &report);
        }
        std::process::exit(0);
    };

    release_output();
    let started = identity.map(init).and_then(|()| announce_mapped.write_all(&[0]));
    if started.is_err() {
        let _ = rustix::process::kill_process(init, Signal::KILL);
    }
    rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(init), WaitOptions::empty()))
        .at(Step::Watch)?;
    started.at(Step::Identity)
}

/// Lets go of the output pipes, so that the caller sees them end with the command.
fn release_output() {
    let _ = rustix::stdio::dup2_stdout(io::stdin());
    let _ = rustix::stdio::dup2_stderr(io::stdin());
}

/// Like `fork`: the parent gets the child's id, and the child `None`.
fn fork_into_namespaces() -> io::Result<Option<Pid>> {
    let flags = libc::CLONE_NEWUSER
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUTS
        | libc::SIGCHLD;
    // SAFETY: with no new stack, `clone` copies the process as `fork` does, and it has one thread.
    match unsafe {
        libc::syscall(libc::SYS_clone, flags as libc::c_long, 0usize, 0usize, 0usize, 0usize)
    } {
        -1 => Err(io::Error::last_os_error()),
        id => Ok(Pid::from_raw(id as i32)),
    }
}
