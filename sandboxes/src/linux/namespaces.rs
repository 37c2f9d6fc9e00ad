//! The default back end: one set of namespaces a command, made by fixbay's own binary.
//!
//! The caller starts the *supervisor*, a single-threaded copy of the binary, which makes what must
//! be made from outside: the cgroups and the id maps. It outlives a killed fixbay just long enough
//! to remove the cgroups.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, WaitOptions};

use super::cgroup::Groups;
use super::error::{AtStep, Failure, Step, check_kernel};
use super::{Identity, init, wire};
use crate::host;

pub const NAME: &str = "fixbay-sandbox";

/// Starts a supervisor.
pub fn start(helper: &Path, [out, err]: [PipeWriter; 2]) -> io::Result<(UnixStream, Child)> {
    let (socket, far_end) = UnixStream::pair()?;
    let supervisor = Command::new(helper)
        .arg0(NAME)
        .env_clear()
        // Ctrl-C is for fixbay to act on.
        .process_group(0)
        .stdin(OwnedFd::from(far_end))
        .stdout(out)
        .stderr(err)
        .spawn()?;
    Ok((socket, supervisor))
}

pub(super) fn enter() {
    if let Ok(socket) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from)
        && let Err(failure) = supervise(&socket)
    {
        wire::send_report(&socket, &Err(failure));
    }
}

fn supervise(socket: &UnixStream) -> Result<(), Failure> {
    let mut input = wire::Input::new(socket);
    let request = wire::receive_request(&mut input).at(Step::Place)?;
    check_kernel(&rustix::system::uname().release().to_string_lossy())?;
    let groups = Groups::create(&request.cgroups, &request.command.limits).at(Step::Cgroup)?;
    let identity = Identity::current();
    // Init inherits the answer, since it will not be able to read fixbay's processor quota.
    host::cores();
    let (mut mapped, mut announce_mapped) = io::pipe().at(Step::Namespaces)?;

    let Some(init) = fork_into_namespaces().at(Step::Namespaces)? else {
        drop(announce_mapped);
        if mapped.read_exact(&mut [0]).is_ok() {
            init::serve(request, identity, &groups, input);
        }
        std::process::exit(0);
    };

    init::release_output();
    let started = identity.map(init).and_then(|()| announce_mapped.write_all(&[0]));
    if started.is_err() {
        let _ = rustix::process::kill_process(init, Signal::KILL);
    }
    rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(init), WaitOptions::empty()))
        .at(Step::Watch)?;
    started.at(Step::Identity)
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
