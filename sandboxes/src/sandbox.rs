//! Running a command in a sandbox, from the caller's side and the same for both back ends.

use std::io::{PipeReader, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use crate::container::Engine;
use crate::linux::cgroup::{self, Hierarchy};
use crate::linux::wire::{self, Request};
use crate::linux::{Identity, SYSTEM_PATHS, TASK_ID, namespaces};
use crate::spares::Spares;
use crate::{
    Cancel, Captured, Command, End, Excerpt, Finished, Mount, SandboxError, Stream, terminal,
};

const CANCEL_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const CAPTURED_STDERR_BYTES: usize = 64 << 10;
const REFILL_DELAY: Duration = Duration::from_millis(1);
const GATEWAY_THREADS: usize = 16;

type Pipes = Vec<(Stream, PipeReader)>;

type Sink<'a> = &'a mut dyn FnMut(Stream, &[u8]);
type Gateway<'a> = &'a (dyn Fn(TcpStream) + Sync);

/// Runs commands in sandboxes. It is cheap to make and to clone.
#[derive(Clone)]
pub struct Sandbox(Arc<BackEnd>);

enum BackEnd {
    Namespaces { helper: PathBuf, cgroups: OnceLock<Vec<Hierarchy>>, spares: Spares },
    Container(Engine),
}

/// A sandbox that is being built, and then waits for the word to start.
pub(crate) struct Launched {
    socket: UnixStream,
    pipes: Pipes,
    keeper: Option<Child>,
}

impl Launched {
    /// One that has failed or been killed has something to read.
    pub(crate) fn is_waiting(&self) -> bool {
        rustix::event::poll(
            &mut [PollFd::new(&self.socket, PollFlags::IN)],
            Some(&Timespec::default()),
        ) == Ok(0)
    }
}

impl Drop for Launched {
    /// Taking namespaces down is slow, and nobody needs to wait for it.
    fn drop(&mut self) {
        if let Some(mut keeper) = self.keeper.take() {
            std::thread::spawn(move || keeper.wait());
        }
    }
}

impl Sandbox {
    /// Where a command run by [`Self::capture_with_gateway`] finds its gateway.
    pub const GATEWAY: &str = "127.0.0.1:3128";

    /// `helper` is a program whose `main` starts with [`crate::enter_if_helper`].
    pub fn namespaces(helper: impl Into<PathBuf>) -> Self {
        Self(Arc::new(BackEnd::Namespaces {
            helper: helper.into(),
            cgroups: OnceLock::new(),
            spares: Spares::default(),
        }))
    }

    /// The running program must be such a helper.
    pub fn container() -> Self {
        Self(Arc::new(BackEnd::Container(Engine::default())))
    }

    fn spares(&self) -> Option<&Spares> {
        if let BackEnd::Namespaces { spares, .. } = &*self.0 { Some(spares) } else { None }
    }

    /// From now on, a command that recurs leaves a sandbox ready for the next.
    pub fn keep_spares(&self) {
        self.spares().into_iter().for_each(Spares::turn_on);
    }

    /// Which mechanism bounds memory and processes on this machine.
    pub fn limits_in_force(&self) -> String {
        match &*self.0 {
            BackEnd::Namespaces { .. } => cgroup::describe(self.cgroups()),
            BackEnd::Container(engine) => {
                let name = engine.words().map_or("the engine", |words| &words[0]);
                format!("memory and processes by a watchdog, and above it by {name}")
            }
        }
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
        Self::provides(&path.canonicalize().unwrap_or_else(|_| path.into()))
    }

    /// Whether every sandbox without an image has this path, as it is written.
    pub fn provides(path: &Path) -> bool {
        SYSTEM_PATHS.iter().any(|system| path.starts_with(system))
    }

    /// Removes the empty cgroups that killed supervisors left.
    pub fn sweep(&self) {
        cgroup::sweep(self.cgroups());
    }

    fn cgroups(&self) -> &[Hierarchy] {
        match &*self.0 {
            BackEnd::Namespaces { cgroups, .. } => cgroups.get_or_init(cgroup::find),
            BackEnd::Container(_) => &[],
        }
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
        captured(|sink| self.run(command, cancel, sink))
    }

    /// Like [`Self::capture`], and `gateway` answers each connection made to [`Self::GATEWAY`].
    /// The sandbox still has no route to anywhere else.
    pub fn capture_with_gateway(
        &self,
        command: &Command,
        gateway: Gateway,
    ) -> Result<Captured, SandboxError> {
        captured(|sink| self.attend(command, &Cancel::default(), sink, Some(gateway)))
    }

    /// Runs a command, handing its output to `sink` as it comes. None of its processes is alive
    /// when this returns.
    pub fn run(
        &self,
        command: &Command,
        cancel: &Cancel,
        sink: Sink,
    ) -> Result<Finished, SandboxError> {
        let (started, finished) = (Instant::now(), self.attend(command, cancel, sink, None)?);
        let Finished { end, starved, .. } = finished;
        tracing::debug!(time = ?started.elapsed(), ?end, starved, argv = ?command.argv, "ran");
        Ok(finished)
    }

    fn launch(&self, command: &Command, gateway: bool) -> Result<Launched, SandboxError> {
        let (out, out_writer) = std::io::pipe()?;
        let mut pipes = vec![(Stream::Out, out)];
        let err_writer = if command.merge_output {
            out_writer.try_clone()?
        } else {
            let (err, writer) = std::io::pipe()?;
            pipes.push((Stream::Err, err));
            writer
        };
        let mut command = command.clone();
        let (socket, keeper) = match &*self.0 {
            BackEnd::Namespaces { helper, .. } => {
                namespaces::start(helper, [out_writer, err_writer])?
            }
            BackEnd::Container(engine) => engine.start(&mut command, [out_writer, err_writer])?,
        };
        let _ = wire::send_request(
            &socket,
            &Request { command, cgroups: self.cgroups().into(), gateway },
        );
        Ok(Launched { socket, pipes, keeper: Some(keeper) })
    }

    fn attend(
        &self,
        command: &Command,
        cancel: &Cancel,
        sink: Sink,
        gateway: Option<Gateway>,
    ) -> Result<Finished, SandboxError> {
        if cancel.is_cancelled() {
            return Err(SandboxError::Cancelled);
        }
        let spare = self.spares().and_then(|spares| spares.take(command));
        let mut launched = spare.map_or_else(|| self.launch(command, gateway.is_some()), Ok)?;
        let (pipes, socket, output_limit) =
            (std::mem::take(&mut launched.pipes), &launched.socket, command.limits.output_mb << 20);
        // If the sandbox has already failed, its report says more than the broken pipe does.
        let _ = wire::send_start(socket, cancel.time_left(), &command.placements);
        if command.interactive
            && let Ok([far]) = wire::receive_descriptors(socket)
        {
            terminal::relay(far)?;
        }
        let listener = gateway.and_then(|_| wire::receive_descriptors(socket).ok());
        let listener = listener.map(|[descriptor]| TcpListener::from(descriptor));
        let flooded = std::thread::scope(|scope| {
            if let Some((listener, gateway)) = listener.as_ref().zip(gateway) {
                for _ in 0..GATEWAY_THREADS {
                    scope
                        .spawn(move || listener.incoming().map_while(Result::ok).for_each(gateway));
                }
            }
            let flooded = drain(pipes, output_limit, cancel, socket, sink);
            // This wakes the threads that wait for a connection.
            listener
                .iter()
                .for_each(|it| _ = rustix::net::shutdown(it, rustix::net::Shutdown::Both));
            flooded
        });
        let report = wire::receive_report(socket);
        drop(launched);
        if self.spares().is_some_and(|spares| spares.are_wanted(command)) {
            let (sandbox, shape) =
                (self.clone(), Command { placements: Vec::new(), ..command.clone() });
            std::thread::spawn(move || {
                // The reply to this command comes first.
                std::thread::sleep(REFILL_DELAY);
                sandbox
                    .spares()
                    .map(|spares| spares.refill(&shape, || sandbox.launch(&shape, false).ok()))
            });
        }
        match report {
            _ if cancel.is_cancelled() => Err(SandboxError::Cancelled),
            Some(Ok(finished)) if flooded? => Ok(Finished { end: End::TooMuchOutput, ..finished }),
            Some(report) => report.map_err(SandboxError::Failed),
            None => Err(SandboxError::Vanished),
        }
    }
}

fn captured(
    run: impl FnOnce(Sink) -> Result<Finished, SandboxError>,
) -> Result<Captured, SandboxError> {
    let (mut stdout, mut stderr) = (Vec::new(), Excerpt::new(CAPTURED_STDERR_BYTES));
    let finished = run(&mut |stream, bytes| match stream {
        Stream::Out => stdout.extend(bytes),
        Stream::Err => stderr.push(bytes),
    })?;
    Ok(Captured { end: finished.end, stdout, stderr: stderr.to_string() })
}

/// Reads until every writer is gone, and says whether the output went over `limit`.
fn drain(
    mut pipes: Pipes,
    limit: u64,
    cancel: &Cancel,
    socket: &UnixStream,
    sink: Sink,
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
