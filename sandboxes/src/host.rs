//! What fixbay does on the host itself, outside any sandbox. No task code comes through here.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::SystemTime;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use rustix::process::{Resource, Rlimit, Signal};
use walkdir::WalkDir;

use crate::linux::{Identity, MAX_OPEN_FILES, TASK_ID};

/// A trusted program, such as git, that cannot outlive fixbay or read its standard input.
/// The thread that starts it must be the one that waits for it.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // Ctrl-C is for fixbay to act on.
    command.stdin(Stdio::null()).process_group(0);
    // SAFETY: the closure makes one system call and touches no memory or lock.
    unsafe {
        command
            .pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
    command
}

/// Like [`command`], for a program whose input is not trusted.
pub fn bounded_command(program: impl AsRef<OsStr>, memory_bytes: u64, file_bytes: u64) -> Command {
    let mut command = command(program);
    let limits = [(Resource::As, memory_bytes), (Resource::Fsize, file_bytes), (Resource::Core, 0)];
    let apply = move || {
        let set = |(resource, limit)| {
            rustix::process::setrlimit(
                resource,
                Rlimit { current: Some(limit), maximum: Some(limit) },
            )
        };
        Ok(limits.into_iter().try_for_each(set)?)
    };
    // SAFETY: as in `command`.
    unsafe { command.pre_exec(apply) };
    command
}

/// The cores that this process may use, quotas counted.
pub fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// All of the machine's, whatever this process may use.
pub fn online_cores() -> usize {
    // SAFETY: `sysconf` takes no pointers.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

/// How many files a sandboxed command may have open. It can have no more than fixbay.
pub fn open_files() -> u64 {
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    most.map_or(MAX_OPEN_FILES, |most| most.min(MAX_OPEN_FILES))
}

/// Makes a folder that sandboxed commands may write to, directly or through an overlay.
pub fn create_task_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    hand_over(folder)
}

/// Gives everything in `folder` one date, and to the user that commands run as.
pub fn make_layer(folder: &Path, date: SystemTime) -> io::Result<()> {
    let seconds = date.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let date = Timespec { tv_sec: seconds as i64, tv_nsec: 0 };
    let times = Timestamps { last_access: date, last_modification: date };
    for entry in WalkDir::new(folder) {
        let path = entry?.into_path();
        hand_over(&path)?;
        rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

/// Gives everything in `folder` to the user that commands run as.
pub fn hand_over_all(folder: &Path) -> io::Result<()> {
    WalkDir::new(folder).into_iter().try_for_each(|entry| hand_over(entry?.path()))
}

fn hand_over(path: &Path) -> io::Result<()> {
    match Identity::current() {
        Identity::Root => std::os::unix::fs::lchown(path, Some(TASK_ID), Some(TASK_ID)),
        _ => Ok(()),
    }
}

/// Hard-links a file, or everything in a folder, into `target`. What is already there stays.
pub fn link_tree(source: &Path, target: &Path) -> io::Result<()> {
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    for entry in WalkDir::new(source) {
        let entry = entry?;
        let inside = entry.path().components().skip(source.components().count());
        let link = inside.fold(target.to_path_buf(), |link, part| link.join(part));
        let made = if entry.file_type().is_dir() {
            fs::create_dir(link)
        } else {
            fs::hard_link(entry.path(), link)
        };
        if let Err(error) = made
            && error.kind() != io::ErrorKind::AlreadyExists
        {
            return Err(error);
        }
    }
    Ok(())
}

/// Removes a folder if it is there, even one that Go has made read-only.
pub fn remove_tree(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            for entry in
                WalkDir::new(folder).into_iter().flatten().filter(|e| e.file_type().is_dir())
            {
                fs::set_permissions(entry.path(), fs::Permissions::from_mode(0o755))?;
            }
            fs::remove_dir_all(folder)
        }
        result => result,
    }
}

/// The metadata of everything in `folder`, for adding up sizes.
pub fn walk_metadata(folder: &Path) -> impl Iterator<Item = fs::Metadata> + use<> {
    WalkDir::new(folder).into_iter().flatten().filter_map(|entry| entry.metadata().ok())
}

/// Whether the disk that holds `folder` has too little room for a large test binary.
pub fn is_nearly_full(folder: &Path) -> bool {
    let has_few_files = |disk: &rustix::fs::StatVfs| disk.f_files > 0 && disk.f_favail < 1000;
    rustix::fs::statvfs(folder)
        .is_ok_and(|disk| disk.f_bavail * disk.f_frsize < 256 << 20 || has_few_files(&disk))
}

/// Gives the program a session of its own, where it has no terminal to wait on.
pub fn detach(command: &mut Command) {
    // SAFETY: one system call, which is safe between fork and exec.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}
