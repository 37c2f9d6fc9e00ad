//! The Linux back end: one set of namespaces a command, made by fixbay's own binary.
//!
//! This file is the caller's side. It starts the *supervisor*, a single-threaded copy of the
//! binary that makes the cgroup and the namespaces. Process 1 in them is *init*, which mounts,
//! starts the command, enforces its limits and reports. Init ends when the caller's socket closes,
//! for any reason, and the kernel then kills everything else in the sandbox.

mod cgroup;
mod error;
mod identity;
mod init;
mod layers;
mod mounts;
mod seccomp;
mod supervisor;
mod watchdog;
mod wire;

use std::io::{PipeReader, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::{Arc, OnceLock};

use rustix::event::{PollFd, PollFlags, Timespec};

use self::cgroup::Hierarchy;
pub use self::error::SandboxError;
pub(crate) use self::identity::{Identity, TASK_ID};
pub use self::supervisor::enter_if_helper;
use crate::{Cancel, Captured, Command, End, Excerpt, Finished, Mount, Stream};

const CANCEL_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
const CAPTURED_STDERR_BYTES: usize = 64 << 10;

type Pipes = Vec<(Stream, PipeReader)>;

/// Runs commands in sandboxes. It is cheap to make and to clone.
#[derive(Clone)]
pub struct Sandbox {
    helper: PathBuf,
    cgroups: Arc<OnceLock<Vec<Hierarchy>>>,
}

impl Sandbox {
    pub const KIND: &str = "namespaces";

    /// `helper` is a program whose `main` starts with [`enter_if_helper`].
    pub fn new(helper: impl Into<PathBuf>) -> Self {
        Self { helper: helper.into(), cgroups: Arc::default() }
    }

    /// Which mechanism bounds memory and processes on this machine.
    pub fn limits_in_force(&self) -> String {
        cgroup::describe(self.cgroups())
    }

    /// Which host user runs task code.
    pub fn task_user(&self) -> String {
        match Identity::current() {
            Identity::Root => format!("host user {TASK_ID}, not root"),
            _ => "the current user, with no privileges".into(),
        }
    }

    /// Whether every sandbox can read this host path.
    pub fn exposes(path: &Path) -> bool {
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        mounts::SYSTEM_PATHS.iter().any(|system| path.starts_with(system))
    }

    /// Removes the empty cgroups that killed supervisors left.
    pub fn sweep(&self) {
        cgroup::sweep(self.cgroups());
    }

    fn cgroups(&self) -> &[Hierarchy] {
        self.cgroups.get_or_init(cgroup::find)
    }

    /// Builds a whole sandbox with `layer` under an overlay, to learn whether this machine can.
    pub fn probe(&self, layer: &Path) -> Result<(), SandboxError> {
        let mount =
            Mount::Layered { layers: vec![layer.into()], target: crate::TREE.into(), keep: None };
        // Starting the program is the last step, and no program is on every machine.
        match self
            .capture(&Command { mounts: vec![mount], ..Command::default() }, &Cancel::default())
        {
            Err(error) if !error.is_bad_program() => Err(error),
            _ => Ok(()),
        }
    }

    /// Runs a command and keeps its output. Only for programs whose output fixbay can trust.
    pub fn capture(&self, command: &Command, cancel: &Cancel) -> Result<Captured, SandboxError> {
        let (mut stdout, mut stderr) = (Vec::new(), Excerpt::new(CAPTURED_STDERR_BYTES));
        let finished = self.run(command, cancel, &mut |stream, bytes| match stream {
            Stream::Out => stdout.extend(bytes),
            Stream::Err => stderr.push(bytes),
        })?;
        Ok(Captured { end: finished.end, stdout, stderr: stderr.to_string() })
    }

    /// Runs a command, handing its output to `sink` as it comes. None of its processes is alive
    /// when this returns.
    pub fn run(
        &self,
        command: &Command,
        cancel: &Cancel,
        sink: &mut dyn FnMut(Stream, &[u8]),
    ) -> Result<Finished, SandboxError> {
        if cancel.is_cancelled() {
            return Err(SandboxError::Cancelled);
        }
        let (socket, mut supervisor, pipes) = self.start(command.merge_output)?;
        // If the supervisor has already failed, its report says more than the broken pipe does.
        let _ = wire::send_request(&socket, command, self.cgroups(), cancel.time_left());
        let flooded = drain(pipes, command.limits.output_mb << 20, cancel, &socket, sink);
        let report = wire::receive_report(&socket);
        drop(socket);
        // Taking namespaces down is slow, and nobody needs to wait for it.
        std::thread::spawn(move || supervisor.wait());
        match report {
            _ if cancel.is_cancelled() => Err(SandboxError::Cancelled),
            Some(Ok(finished)) if flooded? => Ok(Finished { end: End::TooMuchOutput, ..finished }),
            Some(report) => report.map_err(SandboxError::Failed),
            None => Err(SandboxError::Vanished),
        }
    }

    fn start(&self, merge: bool) -> std::io::Result<(UnixStream, Child, Pipes)> {
        let (socket, far_end) = UnixStream::pair()?;
        let (out, out_writer) = std::io::pipe()?;
        let mut pipes = vec![(Stream::Out, out)];
        let err_writer = if merge {
            out_writer.try_clone()?
        } else {
            let (err, writer) = std::io::pipe()?;
            pipes.push((Stream::Err, err));
            writer
        };
        let supervisor = std::process::Command::new(&self.helper)
            .arg0(supervisor::NAME)
            .env_clear()
            // Ctrl-C is for fixbay to act on.
            .process_group(0)
            .stdin(OwnedFd::from(far_end))
            .stdout(out_writer)
            .stderr(err_writer)
            .spawn()?;
        Ok((socket, supervisor, pipes))
    }
}

/// Reads until every writer is gone, and says whether the output went over `limit`.
fn drain(
    mut pipes: Pipes,
    limit: u64,
    cancel: &Cancel,
    socket: &UnixStream,
    sink: &mut dyn FnMut(Stream, &[u8]),
) -> std::io::Result<bool> {
    let mut buffer = vec![0; 64 << 10];
    let mut total = 0;
    while !pipes.is_empty() {
        if total > limit || cancel.is_cancelled() {
            socket.shutdown(Shutdown::Write)?;
        }
        let mut polled: Vec<_> =
            pipes.iter().map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN)).collect();
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, Some(&CANCEL_CHECK)))?;
        let ready: Vec<bool> = polled.iter().map(|pipe| !pipe.revents().is_empty()).collect();
        for index in (0..pipes.len()).rev().filter(|index| ready[*index]) {
            let (stream, pipe) = &mut pipes[index];
            match pipe.read(&mut buffer)? {
                0 => drop(pipes.remove(index)),
                _ if total > limit => {}
                length => {
                    total += length as u64;
                    sink(*stream, &buffer[..length]);
                }
            }
        }
    }
    Ok(total > limit)
}
