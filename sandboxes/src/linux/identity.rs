//! Which host user stands behind the one user of a sandbox.

use std::sync::LazyLock;
use std::{fs, io};

use rustix::process::{Gid, Pid, Uid, getegid, geteuid};
use rustix::thread::{self, CapabilitiesSecureBits};

/// The user and group id of every command, and its host id too when fixbay runs as root.
pub const TASK_ID: u32 = 65534;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Identity {
    /// Root, able to hand commands to an unprivileged host user.
    Root,
    /// The host's root in a namespace that has no other user to offer.
    LoneRoot,
    /// An ordinary user, or one who is only called root in a namespace of their own.
    Ordinary,
    /// A container's root, who hands commands to the user that owns the cache's layers.
    Contained { user: u32, group: u32 },
}

impl Identity {
    pub fn current() -> Self {
        static CURRENT: LazyLock<Identity> = LazyLock::new(|| {
            let ranges = if geteuid().is_root() { id_ranges("uid_map") } else { Vec::new() };
            if ranges
                .iter()
                .any(|[first, _, count]| (*first..first + count).contains(&TASK_ID.into()))
            {
                Identity::Root
            } else if ranges.contains(&[0, 0, 1]) {
                Identity::LoneRoot
            } else {
                Identity::Ordinary
            }
        });
        *CURRENT
    }

    pub fn contained(user: u32, group: u32) -> io::Result<Self> {
        // Even with no capability, the host's root may change the kernel's settings.
        if user == 0 && id_ranges("uid_map").iter().any(|range| range[..2] == [0, 0]) {
            return Err(io::Error::other("this engine would run task code as the host's root"));
        }
        Ok(Self::Contained { user, group })
    }

    pub fn is_contained(self) -> bool {
        matches!(self, Self::Contained { .. })
    }

    /// Writes the id maps of a process that has just entered a new user namespace.
    pub fn map(self, process: Pid) -> io::Result<()> {
        let write = |name: &str, text: &str| fs::write(format!("/proc/{process}/{name}"), text);
        match self {
            // Every id keeps its number, so that init can reach whatever root could.
            Self::Root => ["uid_map", "gid_map"].into_iter().try_for_each(|name| {
                let lines = id_ranges(name)
                    .into_iter()
                    .map(|[id, _, count]| format!("{id} {id} {count}\n"));
                write(name, &lines.collect::<String>())
            }),
            Self::LoneRoot => Err(io::Error::other(format!(
                "fixbay runs as root, and user {TASK_ID} is not there to run task code; start it as an ordinary user"
            ))),
            Self::Ordinary | Self::Contained { .. } => {
                write("setgroups", "deny")?;
                write("uid_map", &format!("{TASK_ID} {} 1", geteuid().as_raw()))?;
                write("gid_map", &format!("{TASK_ID} {} 1", getegid().as_raw()))
            }
        }
    }

    /// Becomes the task's user. The namespace's capabilities last until the next `exec`.
    pub fn assume(self) -> io::Result<()> {
        let (user, group) = match self {
            Self::Root => (Uid::from_raw(TASK_ID), Gid::from_raw(TASK_ID)),
            Self::Contained { user, group } => (Uid::from_raw(user), Gid::from_raw(group)),
            Self::LoneRoot | Self::Ordinary => return Ok(()),
        };
        // A program can reopen /dev/stdout only if the pipe is its own.
        for pipe in [rustix::stdio::stdout(), rustix::stdio::stderr()] {
            rustix::fs::fchown(pipe, Some(user), Some(group))?;
        }
        // A rootless engine calls its user root, who would otherwise keep capabilities past `exec`.
        let bits = CapabilitiesSecureBits::NO_SETUID_FIXUP | CapabilitiesSecureBits::NO_ROOT;
        thread::set_capabilities_secure_bits(bits)?;
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user)?;
        Ok(())
    }
}

/// Each line of one of this process's id maps: first id here, first id outside, count.
fn id_ranges(map: &str) -> Vec<[u64; 3]> {
    let text = fs::read_to_string(format!("/proc/self/{map}")).unwrap_or_default();
    let numbers: Vec<u64> = text.split_whitespace().flat_map(str::parse).collect();
    numbers.as_chunks().0.to_vec()
}
