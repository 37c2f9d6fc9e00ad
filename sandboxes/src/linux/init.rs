//! Process 1 of a sandbox: it builds the world, starts the command and sees it to its end.
//!
//! The command cannot see, trace or signal init, which keeps the namespace's capabilities and
//! stays outside the cgroups. So whatever the command does, there is a report.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use rustix::event::{PollFd, PollFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{
    self, DumpableBehavior, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions,
};
use rustix::pty::{self, OpenptFlags};
use rustix::thread::UnshareFlags;

use super::cgroup::Groups;
use super::error::{AtStep, Failure, Step};
use super::layers::Overlay;
use super::wire::{self, Report, Request};
use super::{Identity, harvest, mounts, seccomp, watchdog};
use crate::{Command, Kind, Limits, Placement, Sandbox};

pub const MAX_OPEN_FILES: u64 = 16384;

const BASE_ENV: [(&str, &str); 5] = [
    ("HOME", mounts::HOME),
    ("USER", "task"),
    ("LANG", "C.UTF-8"),
    ("SHELL", "/bin/sh"),
    ("PATH", "/usr/bin:/bin"),
];

/// Sees the command through, and reports.
pub fn serve(request: Request, identity: Identity, groups: &Groups, input: wire::Input) {
    let socket = *input.get_ref();
    let report = run(request, identity, groups, input);
    release_output();
    wire::send_report(socket, &report);
}

/// Lets go of the output pipes, so that the caller sees them end with the command.
pub fn release_output() {
    let _ = rustix::stdio::dup2_stdout(io::stdin());
    let _ = rustix::stdio::dup2_stderr(io::stdin());
}

fn run(
    mut request: Request,
    identity: Identity,
    groups: &Groups,
    mut input: wire::Input,
) -> Report {
    let (command, socket) = (&mut request.command, *input.get_ref());
    process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    identity.assume().at(Step::Identity)?;
    // A change of user clears this, so it comes second.
    process::set_parent_process_death_signal(Some(Signal::KILL)).at(Step::Identity)?;
    let overlays = mounts::enter_root(command)?;
    // The command could put something else at this path.
    let tmp = mounts::open(Path::new("/tmp")).at(Step::Mount)?;
    if !identity.is_contained() {
        raise_loopback().at(Step::Network)?;
        rustix::system::sethostname(b"sandbox").at(Step::Network)?;
    }
    if request.gateway {
        let listener = TcpListener::bind(Sandbox::GATEWAY).at(Step::Network)?;
        wire::send_descriptors(socket, &[listener.as_fd()]).at(Step::Network)?;
    }
    mounts::name_the_host(command).at(Step::Place)?;
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).at(Step::Confine)?;
    let waiting = fork(command, identity, groups, socket)?;

    // All above is the same for every command of this shape, so it can be done ahead.
    waiting.until_told(&input).at(Step::Confine)?;
    let deadline;
    (deadline, command.placements) = wire::receive_start(&mut input).at(Step::Place)?;
    let files = command.placements.iter().filter(|_| !command.is_filter);
    files.into_iter().try_for_each(|placement| place(placement, &command.tree)).at(Step::Place)?;
    command.covers.iter().try_for_each(mounts::cover).at(Step::Mount)?;
    let child = waiting.release(command).at(Step::Confine)?;

    let finished = watchdog::watch(child, &command.limits, deadline, groups, socket);
    end_all_processes();
    overlays.iter().try_for_each(Overlay::save).at(Step::Keep)?;
    let mut finished = finished.at(Step::Watch)?;
    if let Some(tree) = overlays.iter().find(|overlay| overlay.target == command.tree) {
        finished.written = tree.written(command);
        if command.harvest {
            finished.harvest = harvest::gather(command, tree, &mounts::by_descriptor(&tmp));
        }
    }
    Ok(finished)
}

fn place(placement: &Placement, tree: &str) -> io::Result<()> {
    let path = Path::new(&placement.path);
    // The layers beneath the tree have files that its owner knows nothing of. Were one of them in
    // the way, a submission could turn its failure into fixbay's.
    let folders =
        path.ancestors().skip(1).filter(|folder| !tree.is_empty() && folder.starts_with(tree));
    for folder in folders.collect::<Vec<_>>().into_iter().rev() {
        if fs::symlink_metadata(folder).is_ok_and(|found| !found.is_dir()) {
            fs::remove_file(folder)?;
        }
    }
    let is_folder = placement.file.as_ref().is_some_and(|file| file.kind == Kind::Submodule);
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() && is_folder => return Ok(()),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path)?,
        Ok(_) => fs::remove_file(path)?,
        Err(_) => {}
    }
    let Some(file) = &placement.file else { return Ok(()) };
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    match file.kind {
        Kind::Submodule => fs::create_dir(path),
        Kind::Symlink => std::os::unix::fs::symlink(OsStr::from_bytes(&file.bytes), path),
        Kind::Plain | Kind::Executable => fs::File::options()
            .write(true)
            .create_new(true)
            .mode(file.kind.permissions())
            .open(path)?
            .write_all(&file.bytes),
    }
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeroes is a valid `ifreq`, and the kernel only reads it during the call.
    let result = unsafe {
        let mut interface: libc::ifreq = std::mem::zeroed();
        interface.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        interface.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_RUNNING) as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &interface)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Makes a pseudo-terminal, sends the caller its end, and returns the command's.
fn open_terminal(socket: &UnixStream) -> io::Result<OwnedFd> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let far = pty::openpt(flags)?;
    pty::unlockpt(&far)?;
    let near = pty::ioctl_tiocgptpeer(&far, flags)?;
    wire::send_descriptors(socket, &[far.as_fd()])?;
    Ok(near)
}

/// The command's process, confined and waiting for its word.
struct Waiting {
    child: Pid,
    word: PipeWriter,
    /// It closes when the child has become the command, or has reported why it could not.
    started: PipeReader,
}

impl Waiting {
    /// A spare whose child was killed must not pass for one that is ready.
    fn until_told(&self, input: &wire::Input) -> io::Result<()> {
        let exit = process::pidfd_open(self.child, PidfdFlags::empty())?;
        let mut events =
            [PollFd::new(input.get_ref(), PollFlags::IN), PollFd::new(&exit, PollFlags::IN)];
        if input.buffer().is_empty() {
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut events, None))?;
        }
        if events[1].revents().is_empty() {
            Ok(())
        } else {
            Err(io::Error::other("the command's process ended before its start"))
        }
    }

    fn release(mut self, command: &Command) -> io::Result<Pid> {
        let mut input = command.placements.iter().flat_map(|placement| &placement.file);
        // A child that has failed has said so itself.
        let _ = match command.is_filter {
            true => input.try_for_each(|file| self.word.write_all(&file.bytes)),
            false => self.word.write_all(&[0]),
        };
        drop(self.word);
        io::copy(&mut self.started, &mut io::sink()).map(|_| self.child)
    }
}

fn fork(
    command: &Command,
    identity: Identity,
    groups: &Groups,
    socket: &UnixStream,
) -> Result<Waiting, Failure> {
    let terminal =
        command.interactive.then(|| open_terminal(socket)).transpose().at(Step::Confine)?;
    let (started, _still_starting) = io::pipe().at(Step::Confine)?;
    let (told, word) = io::pipe().at(Step::Confine)?;
    // SAFETY: this process has one thread, so the child may do anything.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error()).at(Step::Confine),
        id => Pid::from_raw(id),
    };
    let Some(child) = child else {
        drop(word);
        let result = confine(&command.limits, identity, groups)
            .and_then(|()| exec(command, told, terminal).at(Step::Start));
        wire::send_report(socket, &result);
        std::process::exit(127);
    };
    Ok(Waiting { child, word, started })
}

fn confine(limits: &Limits, identity: Identity, groups: &Groups) -> Result<(), Failure> {
    groups.join().at(Step::Cgroup)?;
    // SAFETY: this flag leaves descriptors alone. It hides the host's cgroup paths.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWCGROUP) }.at(Step::Confine)?;
    process::setsid().at(Step::Confine)?;
    // If the whole machine runs short, the kernel should pick task code and not fixbay.
    process::set_dumpable_behavior(DumpableBehavior::Dumpable).at(Step::Confine)?;
    fs::write("/proc/self/oom_score_adj", "1000").at(Step::Confine)?;
    let mut wanted = vec![(Resource::Core, 0), (Resource::Nofile, MAX_OPEN_FILES)];
    // Without a user namespace this limit would count the user's processes on the whole host.
    if !identity.is_contained() {
        wanted.push((Resource::Nproc, watchdog::process_ceiling(limits)));
    }
    for (resource, wanted) in wanted {
        let limit =
            Some(process::getrlimit(resource).maximum.map_or(wanted, |most| most.min(wanted)));
        process::setrlimit(resource, Rlimit { current: limit, maximum: limit })
            .at(Step::Confine)?;
    }
    seccomp::apply().map_err(io::Error::other).at(Step::Confine)
}

/// Returns only if the program cannot be started.
fn exec<T>(command: &Command, mut told: PipeReader, terminal: Option<OwnedFd>) -> io::Result<T> {
    if !command.is_filter && told.read_exact(&mut [0]).is_err() {
        // Init has failed, and reports why.
        std::process::exit(127);
    }
    let (program, arguments) = command.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut program = std::process::Command::new(program);
    program.args(arguments).current_dir(&command.folder);
    program.stdin(if command.is_filter { told.into() } else { Stdio::null() });
    program
        .env_clear()
        .envs(BASE_ENV)
        .env("PWD", &command.folder)
        .envs(command.env.iter().cloned());
    if let Some(terminal) = terminal {
        process::ioctl_tiocsctty(&terminal)?;
        program.stdin(terminal.try_clone()?).stdout(terminal.try_clone()?).stderr(terminal);
    }
    Err(program.exec())
}

fn end_all_processes() {
    // Anywhere else, a signal to -1 would reach processes outside the sandbox.
    assert!(process::getpid().is_init());
    // SAFETY: `kill` takes no pointers.
    unsafe { libc::kill(-1, libc::SIGKILL) };
    while rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty())).is_ok() {}
}
