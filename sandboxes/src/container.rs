//! The back end for hosts without user namespaces: Docker or Podman makes one container a command.
//!
//! The container's own image is empty, and its first process is the same init as in the other back
//! end. So both give a command the same files, limits and clock, and a verdict cannot depend on
//! which was used. Init gets the privileges that mounting needs; the command gets none.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::OnceLock;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Resource, getrlimit};

use crate::linux::{MAX_OPEN_FILES, SYSTEM_PATHS, contained, process_ceiling, wire};
use crate::{Command, SandboxError, host};

const ENGINE_VARIABLE: &str = "FIXBAY_CONTAINER_ENGINE";
const IMAGE: &str = "localhost/fixbay-empty";

/// For all of a user's containers together. Podman holds itself to the kernel's usual `pid_max`.
const USER_PROCESSES: u64 = 32768;

/// What init needs to mount overlays and to become the task's user.
const CAPABILITIES: [&str; 8] =
    ["SYS_ADMIN", "CHOWN", "DAC_OVERRIDE", "FOWNER", "KILL", "SETGID", "SETPCAP", "SETUID"];

/// The engines' default profiles forbid mounting. Init sets a filter of its own on the command.
const UNCONFINED: [&str; 4] =
    ["seccomp=unconfined", "apparmor=unconfined", "label=disable", "systempaths=unconfined"];

#[derive(Default)]
pub struct Engine(OnceLock<Vec<String>>);

impl Engine {
    /// The engine's program and first arguments: the user's choice, or the first that answers.
    pub fn words(&self) -> Result<&[String], SandboxError> {
        if let Some(words) = self.0.get() {
            return Ok(words);
        }
        let chosen = std::env::var(ENGINE_VARIABLE).ok().filter(|it| !it.trim().is_empty());
        let mut complaints = String::new();
        for candidate in chosen.as_deref().map_or(vec!["docker", "podman"], |it| vec![it]) {
            let words: Vec<String> = candidate.split_whitespace().map(String::from).collect();
            match provide_image(&words) {
                Ok(()) => return Ok(self.0.get_or_init(|| words)),
                Err(error) => complaints += &format!("\n{candidate}: {error}"),
            }
        }
        Err(SandboxError::Engine(format!(
            "none answers. Install Docker or Podman, or name one in {ENGINE_VARIABLE}.{complaints}"
        )))
    }

    /// Starts a container and hands it the pipes. The command's host paths become the container's.
    pub fn start(
        &self,
        command: &mut Command,
        [out, err]: [PipeWriter; 2],
    ) -> Result<(UnixStream, Child), SandboxError> {
        let exchange = tempfile::Builder::new().prefix("fixbay-").tempdir()?;
        // Only the outer folder keeps other users away, as the inner one may be handed over.
        std::fs::set_permissions(&exchange, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let shared = exchange.path().join("shared");
        host::create_task_folder(&shared)?;
        let listener = UnixListener::bind(shared.join(contained::SOCKET))?;

        let mut run = invocation(self.words()?);
        run.args(["run", "--rm", "--pull=never", "--network=none", "--log-driver=none"]);
        run.args(["--hostname=sandbox", "--tmpfs=/tmp", "--cap-drop=ALL"]);
        run.args(CAPABILITIES.map(|name| format!("--cap-add={name}")));
        run.args(UNCONFINED.map(|option| format!("--security-opt={option}")));
        run.args(backstops(command));
        run.arg(bind(&std::env::current_exe()?, contained::PROGRAM, false));
        run.arg(bind(&shared, contained::EXCHANGE, false));
        let system = SYSTEM_PATHS.into_iter().filter(|path| Path::new(path).exists());
        run.args(system.map(|path| bind(Path::new(path), path, false)));
        for (index, (source, is_writable)) in command.sources().enumerate() {
            let inside = format!("/sources/{index}");
            run.arg(bind(source, &inside, is_writable));
            *source = PathBuf::from(inside);
        }
        run.args([IMAGE, contained::PROGRAM]).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut engine = run.spawn()?;

        let (mut said, mut buffer) = (Vec::new(), [0; 4096]);
        while let Some(stderr) = &mut engine.stderr {
            let mut events =
                [PollFd::new(&listener, PollFlags::IN), PollFd::new(stderr, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut events, None))
                .map_err(io::Error::from)?;
            if !events[0].revents().is_empty() {
                let (socket, _) = listener.accept()?;
                wire::send_descriptors(&socket, &[out.as_fd(), err.as_fd()])?;
                return Ok((socket, engine));
            }
            match stderr.read(&mut buffer)? {
                0 => break,
                length => said.extend(&buffer[..length]),
            }
        }
        engine.wait()?;
        Err(SandboxError::Engine(String::from_utf8_lossy(&said).trim().into()))
    }
}

fn invocation(words: &[String]) -> std::process::Command {
    let mut command = std::process::Command::new(&words[0]);
    // Ctrl-C is for fixbay to act on, and the engine must outlive fixbay to remove its container.
    command.args(&words[1..]).stdin(Stdio::null()).process_group(0);
    command
}

fn provide_image(words: &[String]) -> io::Result<()> {
    if invocation(words).args(["image", "inspect", IMAGE]).output()?.status.success() {
        return Ok(());
    }
    let (archive, mut writer) = io::pipe()?;
    // Two blocks of zeroes are a tar file with nothing in it.
    writer.write_all(&[0; 1024])?;
    drop(writer);
    let done = invocation(words).args(["import", "-", IMAGE]).stdin(archive).output()?;
    match done.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&done.stderr).trim())),
    }
}

/// Init enforces the limits and names the one that was crossed. The engine's lie above them, for
/// a command that outruns init.
fn backstops(command: &Command) -> [String; 5] {
    let limits = &command.limits;
    let memory = limits.memory_mb + limits.disk_mb + 256;
    // An engine's defaults can be higher than it is allowed to set.
    let most =
        |resource, wanted: u64| getrlimit(resource).maximum.map_or(wanted, |it| it.min(wanted));
    let (files, processes) =
        (most(Resource::Nofile, MAX_OPEN_FILES), most(Resource::Nproc, USER_PROCESSES));
    [
        format!("--memory={memory}m"),
        format!("--memory-swap={memory}m"),
        format!("--pids-limit={}", process_ceiling(limits)),
        format!("--ulimit=nofile={files}:{files}"),
        format!("--ulimit=nproc={processes}:{processes}"),
    ]
}

/// Both engines read this option as one line of CSV.
fn bind(source: &Path, target: &str, is_writable: bool) -> String {
    let source = source.to_string_lossy().replace('"', "\"\"");
    let access = if is_writable { "" } else { ",readonly" };
    format!("--mount=type=bind,\"source={source}\",target={target}{access}")
}
