//! A sandbox's file system: an image or an allow-list of the host's programs, and the command's
//! own mounts. Nothing else of the host is reachable, and no mount shows where its layers are.
//!
//! All that a command can write lies on one tmpfs, whose size is the disk limit.

use std::ffi::CString;
use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, XattrFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};

use super::copy::{Stamps, copy_layers};
use super::error::{AtStep, Failure, Step};
use super::layers::Overlay;
use super::watchdog::used_bytes;
use crate::{Command, Cover, Limits, Mount};

pub const HOME: &str = "/home/task";

/// Tests call `sh`, `git` and the like. The rest of /usr is left out: checkouts, task files and
/// packaged Go sources are found under /usr/src, /usr/local and /usr/share.
pub const SYSTEM_PATHS: [&str; 20] = [
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/sbin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/share/ca-certificates",
    "/usr/share/git-core",
    "/usr/share/perl",
    "/usr/share/terminfo",
    "/usr/share/zoneinfo",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/mime.types",
    "/etc/protocols",
    "/etc/services",
    "/etc/ssl/certs",
];

const PRIVATE_FOLDERS: [(&str, u32); 3] = [("/tmp", 0o1777), ("/var/tmp", 0o1777), (HOME, 0o755)];
const DEVICE_FOLDERS: [(&str, u32); 2] = [("/dev", 0o755), ("/dev/shm", 0o1777)];
/// The folders that are there only to hold others.
const SCAFFOLDING: [&str; 5] = ["/etc", "/usr", "/home", "/var", "/"];
const HOSTS: &str = "127.0.0.1 localhost sandbox\n::1 localhost\n";
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const MAX_FILES: u64 = 250_000;

/// The tmpfs goes over this folder, in the sandbox's mount namespace only.
const STAGE: &str = "/tmp";

/// Builds the root and moves this process into it.
pub fn enter_root(command: &Command) -> Result<Vec<Overlay>, Failure> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .at(Step::Mount)?;
    // Sources are opened before the stage covers any of them.
    let sources =
        command.mounts.iter().map(open_sources).collect::<io::Result<Vec<_>>>().at(Step::Mount)?;
    let image = command.root.as_deref().map(open).transpose().at(Step::Mount)?;
    let options = stage_size(command.limits.disk_mb << 20, MAX_FILES) + ",mode=755";
    mount_new("tmpfs", Path::new(STAGE), MountFlags::NODEV, &options).at(Step::Mount)?;
    let copies_tree = !command.tree.is_empty() && (command.copies_tree || !overlays_are_whole());
    let root = Path::new(STAGE).join("root");
    match &image {
        Some(image) => drop(overlay(std::slice::from_ref(image), &root, "root").at(Step::Overlay)?),
        None => lay_out_system(&root).at(Step::Mount)?,
    }
    let inside = |target: &str| inside(&root, target).at(Step::Mount);
    for (folder, mode) in PRIVATE_FOLDERS {
        // Nothing can be renamed from one mount to another, so a copy shares the root's with these.
        let make = if copies_tree { create_folder } else { provide };
        make(&inside(folder)?, mode).at(Step::Mount)?;
    }
    for (folder, mode) in DEVICE_FOLDERS {
        provide(&inside(folder)?, mode).at(Step::Mount)?;
    }
    lay_out_devices(&inside("/dev")?).at(Step::Mount)?;
    mount_proc(&inside("/proc")?).at(Step::Proc)?;

    let mut overlays = Vec::new();
    for (index, (wanted, mut sources)) in command.mounts.iter().zip(sources).enumerate() {
        match wanted {
            Mount::ReadOnly { target, .. } => {
                bind_read_only(&by_descriptor(&sources[0]), &inside(target)?).at(Step::Mount)?;
            }
            Mount::Writable { target, .. } => {
                bind(&by_descriptor(&sources[0]), &inside(target)?).at(Step::Mount)?
            }
            Mount::Layered { target, keep: None, .. } if copies_tree && *target == command.tree => {
                let copy = inside(target)?;
                let stamps = copy_tree(&sources, &copy, &command.limits).at(Step::Copy)?;
                overlays.push(Overlay {
                    target: target.clone(),
                    upper: open(&copy).at(Step::Mount)?,
                    lower: sources.swap_remove(0),
                    keep: None,
                    stamps: Some(stamps),
                });
            }
            Mount::Layered { target, keep, .. } => {
                let keep = keep.as_ref().and_then(|_| sources.pop());
                let upper = overlay(&sources, &inside(target)?, index).at(Step::Overlay)?;
                overlays.push(Overlay {
                    target: target.clone(),
                    upper,
                    lower: sources.swap_remove(0),
                    keep,
                    stamps: None,
                });
            }
        }
    }
    if image.is_none() {
        make_read_only(&inside("/dev")?, 0).at(Step::Mount)?;
        if copies_tree {
            for folder in SCAFFOLDING {
                create_folder(&inside(folder)?, 0o555).at(Step::Mount)?;
            }
        } else {
            make_read_only(&root, 0).at(Step::Mount)?;
        }
    }
    pivot(&root).at(Step::Mount)?;
    Ok(overlays)
}

fn stage_size(bytes: u64, files: u64) -> String {
    format!("size={bytes},nr_inodes={files}")
}

/// Before Linux 6.6 a tmpfs has no attributes, and an overlay on it can remove no lower folder.
fn overlays_are_whole() -> bool {
    rustix::fs::setxattr(STAGE, "user.fixbay", b"", XattrFlags::empty()).is_ok()
}

/// The copy is not the command's writing, so the disk limit comes on top of it.
fn copy_tree(layers: &[OwnedFd], target: &Path, limits: &Limits) -> io::Result<Stamps> {
    let resize = |bytes, files| {
        mount::mount_remount(
            STAGE,
            MountFlags::NODEV | MountFlags::NOSUID,
            stage_size(bytes, files),
        )
    };
    resize(1 << 50, u32::MAX.into())?;
    let stamps = copy_layers(layers, target)?;
    let copied_bytes = used_bytes(&rustix::fs::statvfs(STAGE)?);
    resize(copied_bytes + (limits.disk_mb << 20), stamps.0.len() as u64 + MAX_FILES)?;
    Ok(stamps)
}

/// Where `target` is before the root is entered. Until then a link in an image would lead to the host.
fn inside(root: &Path, target: &str) -> io::Result<PathBuf> {
    let path = root.join(target.trim_start_matches('/'));
    match path.ancestors().take_while(|above| *above != root).any(Path::is_symlink) {
        true => Err(io::Error::other(format!("the way to {target} is a symbolic link"))),
        false => Ok(path),
    }
}

/// Mounts an empty folder that commands may write to.
fn provide(target: &Path, mode: u32) -> io::Result<()> {
    let folder = Path::new(STAGE).join(target.to_string_lossy().replace('/', "-"));
    create_folder(&folder, mode)?;
    bind(&folder, target)
}

fn create_folder(folder: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, fs::Permissions::from_mode(mode))
}

/// An engine would do this for an image. It is called inside the root, where links are harmless.
pub fn name_the_host(command: &Command) -> io::Result<()> {
    if command.root.is_none() {
        return Ok(());
    }
    fs::create_dir_all("/etc")?;
    let _ = fs::remove_file("/etc/hosts");
    fs::write("/etc/hosts", HOSTS)
}

/// Called inside the root, with the tree as the command will find it.
pub fn cover(Cover { target, with }: &Cover) -> io::Result<()> {
    let target = Path::new(target);
    let Ok(covered) = fs::metadata(target) else { return Ok(()) };
    // The agent may have removed the replacement, or made it a link to what it should hide.
    let is_sound = |with: &&Path| {
        with.canonicalize().is_ok_and(|real| real == *with) && with.is_dir() == covered.is_dir()
    };
    match with.as_deref().map(Path::new).filter(is_sound) {
        Some(with) => Ok(mount::mount_bind(with, target)?),
        None if covered.is_dir() => mount_new("tmpfs", target, MountFlags::RDONLY, ""),
        None => Ok(mount::mount_bind("/dev/null", target)?),
    }
}

fn open_sources(mount: &Mount) -> io::Result<Vec<OwnedFd>> {
    match mount {
        Mount::ReadOnly { source, .. } | Mount::Writable { source, .. } => Ok(vec![open(source)?]),
        Mount::Layered { layers, keep, .. } => {
            layers.iter().chain(keep).map(|path| open(path)).collect()
        }
    }
}

pub fn open(path: &Path) -> io::Result<OwnedFd> {
    rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
        .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

pub fn by_descriptor(descriptor: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

fn lay_out_system(root: &Path) -> io::Result<()> {
    fs::create_dir(root)?;
    mount::mount_bind(root, root)?;
    for path in SYSTEM_PATHS.map(Path::new) {
        let target = root.join(path.strip_prefix("/").unwrap_or(path));
        match fs::read_link(path) {
            // Such as /bin -> usr/bin.
            Ok(link) if path.parent() == Some(Path::new("/")) => symlink(link, target)?,
            _ if path.exists() => bind_read_only(path, &target)?,
            _ => {}
        }
    }
    fs::create_dir_all(root.join("etc"))?;
    let (user, group) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
    let settings = [
        ("passwd", format!("root:x:0:0::/root:/bin/sh\ntask:x:{user}:{group}::{HOME}:/bin/sh\n")),
        ("group", format!("root:x:0:\ntask:x:{group}:\n")),
        ("hosts", HOSTS.into()),
    ];
    settings.into_iter().try_for_each(|(name, text)| fs::write(root.join("etc").join(name), text))
}

fn lay_out_devices(dev: &Path) -> io::Result<()> {
    for name in DEVICES {
        bind(&Path::new("/dev").join(name), &dev.join(name))?;
    }
    let links = [
        ("fd", "/proc/self/fd"),
        ("stdin", "/proc/self/fd/0"),
        ("stdout", "/proc/self/fd/1"),
        ("stderr", "/proc/self/fd/2"),
        ("ptmx", "pts/ptmx"),
    ];
    for (name, target) in links {
        symlink(target, dev.join(name))?;
    }
    mount_new(
        "devpts",
        &dev.join("pts"),
        MountFlags::NOEXEC,
        "newinstance,ptmxmode=0666,mode=0620,max=64",
    )
}

fn mount_proc(proc: &Path) -> io::Result<()> {
    mount_new("proc", proc, MountFlags::NODEV | MountFlags::NOEXEC, "hidepid=ptraceable")?;
    // These describe the host, and can hold its secrets.
    for file in ["cmdline", "keys"].map(|name| proc.join(name)).iter().filter(|file| file.exists())
    {
        mount::mount_bind("/dev/null", file)?;
    }
    Ok(())
}

/// Returns the throwaway layer.
fn overlay(layers: &[OwnedFd], target: &Path, name: impl Display) -> io::Result<OwnedFd> {
    let [upper, work] = ["upper", "work"].map(|role| format!("{STAGE}/{role}{name}"));
    fs::create_dir(&upper)?;
    fs::create_dir(&work)?;
    let lower: Vec<_> =
        layers.iter().map(|layer| by_descriptor(layer).display().to_string()).collect();
    let options = format!("lowerdir={},upperdir={upper},workdir={work},userxattr", lower.join(":"));
    mount_new("overlay", target, MountFlags::NODEV, &options)?;
    open(Path::new(&upper))
}

fn mount_new(system: &str, target: &Path, flags: MountFlags, options: &str) -> io::Result<()> {
    fs::create_dir_all(target)?;
    Ok(mount::mount(
        system,
        target,
        system,
        flags | MountFlags::NOSUID,
        CString::new(options)?.as_c_str(),
    )?)
}

fn bind(source: &Path, target: &Path) -> io::Result<()> {
    if source.is_dir() {
        fs::create_dir_all(target)?;
    } else if !target.exists() {
        fs::create_dir_all(target.parent().unwrap_or(target))?;
        File::create(target)?;
    }
    Ok(mount::mount_bind_recursive(source, target)?)
}

fn bind_read_only(source: &Path, target: &Path) -> io::Result<()> {
    bind(source, target)?;
    make_read_only(target, libc::AT_RECURSIVE)
}

/// Unlike a remount, this need not restate the flags that the host has locked.
fn make_read_only(target: &Path, flags: libc::c_int) -> io::Result<()> {
    let target = CString::new(target.as_os_str().as_bytes())?;
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: both pointers are to live values, and the size is that of the second.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            target.as_ptr(),
            flags,
            &change,
            size_of_val(&change),
        )
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn pivot(root: &Path) -> io::Result<()> {
    rustix::process::chdir(root)?;
    rustix::process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(rustix::process::chdir("/")?)
}
