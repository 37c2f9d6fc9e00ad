//! Control groups for memory and processes, where this user may make them.
//! Without one, the watchdog and resource limits hold the same bounds less tightly.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::watchdog::{field, process_ceiling};
use crate::Limits;

const PREFIX: &str = "fixbay-";

/// The group that fixbay itself moves into.
const LEAF: &str = "fixbay.main";

/// A folder in which fixbay may make groups, and what they control.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hierarchy {
    folder: PathBuf,
    unified: bool,
    memory: bool,
    pids: bool,
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// The usable hierarchies: version 2 first, then version 1 for the controllers that it lacks.
pub fn find() -> Vec<Hierarchy> {
    let (memberships, mounts) = (read("/proc/self/cgroup"), read("/proc/self/mountinfo"));
    let own = |controller| own_group(&memberships, &mounts, controller);
    let unified = own("").and_then(|own| unified_hierarchy(&own));
    let legacy =
        [("memory", true), ("pids", false)].into_iter().filter_map(|(controller, memory)| {
            Some(Hierarchy { folder: own(controller)?, unified: false, memory, pids: !memory })
        });
    unified.into_iter().chain(legacy).filter(Hierarchy::is_writable).collect()
}

/// The folder of this process's group. The controller is empty for version 2.
fn own_group(memberships: &str, mounts: &str, controller: &str) -> Option<PathBuf> {
    let has_controller = |list: &str| list.split(',').any(|name| name == controller);
    let group = memberships.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        has_controller(controllers).then_some(Path::new(group))
    })?;
    mounts.lines().find_map(|line| {
        let (mount, system) = line.split_once(" - ")?;
        let matches = match system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controller.is_empty(),
            ["cgroup", _, options] => has_controller(options),
            _ => false,
        };
        let mut paths = mount.split(' ').skip(3).filter(|_| matches);
        let (root, mount_point) = (paths.next()?, paths.next()?);
        Some(Path::new(mount_point).join(group.strip_prefix(root).ok()?))
    })
}

/// A version 2 group that holds processes cannot give controllers to children. So if this program
/// was handed a group of its own, it moves into a child. Call this before starting any process.
pub fn claim_delegated_cgroup() {
    let Some(own) = own_group(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"), "") else {
        return;
    };
    if is_delegated(&own) && holds_only_this_process(&own) {
        // The watchdog serves where this fails.
        let _ = move_into_leaf(&own);
    }
}

/// Groups are only ever made inside fixbay's own, so that every limit set on fixbay binds them too.
fn unified_hierarchy(own: &Path) -> Option<Hierarchy> {
    let folder = if own.ends_with(LEAF) { own.parent()? } else { own };
    let enabled = fs::read_to_string(folder.join("cgroup.subtree_control")).ok()?;
    let is_enabled = |name| enabled.split_whitespace().any(|it| it == name);
    let (memory, pids) = (is_enabled("memory"), is_enabled("pids"));
    (memory || pids).then(|| Hierarchy { folder: folder.into(), unified: true, memory, pids })
}

/// systemd marks the groups in which it lets others make their own.
fn is_delegated(folder: &Path) -> bool {
    let is_set = |name: &&str| rustix::fs::getxattr(folder, *name, &mut [0; 8]).is_ok();
    ["user.delegate", "trusted.delegate"].iter().any(is_set)
}

fn holds_only_this_process(folder: &Path) -> bool {
    let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    members.trim() == std::process::id().to_string()
}

fn move_into_leaf(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder.join(LEAF))?;
    fs::write(folder.join(LEAF).join("cgroup.procs"), "0")?;
    let enable = |change| fs::write(folder.join("cgroup.subtree_control"), change);
    enable("+memory").and(enable("+pids"))
}

impl Hierarchy {
    fn is_writable(&self) -> bool {
        let may_write =
            |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
        may_write(&self.folder) && may_write(&self.folder.join("cgroup.procs"))
    }
}

pub fn describe(hierarchies: &[Hierarchy]) -> String {
    let by = |controls: fn(&Hierarchy) -> bool, otherwise| match hierarchies
        .iter()
        .find(|it| controls(it))
    {
        Some(Hierarchy { unified: true, .. }) => "cgroup v2",
        Some(_) => "cgroup v1",
        None => otherwise,
    };
    let memory = by(|it| it.memory, "a watchdog");
    format!(
        "memory by {memory}, processes by {}",
        by(|it| it.pids, "a resource limit and a watchdog")
    )
}

/// Removes groups whose supervisor is gone. The kernel refuses for one that is still in use.
pub fn sweep(hierarchies: &[Hierarchy]) {
    for group in hierarchies.iter().flat_map(|it| fs::read_dir(&it.folder)).flatten().flatten() {
        let name = group.file_name();
        let supervisor =
            name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.split('-').next());
        if supervisor.is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
            let _ = fs::remove_dir(group.path());
        }
    }
}

/// One command's groups. Their files are opened early, since init cannot see them later.
#[derive(Default)]
pub struct Groups {
    folders: Vec<PathBuf>,
    entrances: Vec<File>,
    memory: Option<MemoryFiles>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    Enough,
    LimitReached,
    /// A process was killed within the command's limit, since the machine or a group above had too little.
    HostRanOut,
}

struct MemoryFiles {
    events: File,
    /// Version 1 does not say whose limit was reached, so there the highest use must tell.
    peak: Option<File>,
    limit: u64,
}

impl MemoryFiles {
    fn open(folder: &Path, unified: bool, limit: u64) -> io::Result<Self> {
        let open = |name| File::open(folder.join(name));
        if unified {
            return Ok(Self { events: open("memory.events")?, peak: None, limit });
        }
        let peak = open("memory.memsw.max_usage_in_bytes").or(open("memory.max_usage_in_bytes"))?;
        Ok(Self { events: open("memory.oom_control")?, peak: Some(peak), limit })
    }

    fn state(&self) -> Option<Memory> {
        let events = read_again(&self.events)?;
        if field(&events, "oom_kill ") == 0 {
            return Some(Memory::Enough);
        }
        let is_own = match &self.peak {
            Some(peak) => field(&read_again(peak)?, "") >= self.limit / 100 * 99,
            None => field(&events, "oom ") > 0,
        };
        Some(if is_own { Memory::LimitReached } else { Memory::HostRanOut })
    }
}

fn read_again(file: &File) -> Option<String> {
    let mut buffer = [0; 512];
    let length = file.read_at(&mut buffer, 0).ok()?;
    Some(String::from_utf8_lossy(&buffer[..length]).into())
}

impl Groups {
    pub fn create(hierarchies: &[Hierarchy], limits: &Limits) -> io::Result<Self> {
        let mut groups = Self::default();
        for hierarchy in hierarchies {
            let prefix = format!("{PREFIX}{}-", std::process::id());
            let folder =
                tempfile::Builder::new().prefix(&prefix).tempdir_in(&hierarchy.folder)?.keep();
            groups.folders.push(folder.clone());
            let set = |name: &str, value: u64| fs::write(folder.join(name), value.to_string());
            let bytes = limits.memory_mb << 20;
            let (memory, swap, entrance) = if hierarchy.unified {
                ("memory.max", ("memory.swap.max", 0), "cgroup.procs")
            } else {
                // Moving one thread through `tasks` skips a kernel-wide lock.
                ("memory.limit_in_bytes", ("memory.memsw.limit_in_bytes", bytes), "tasks")
            };
            if hierarchy.memory {
                set(memory, bytes)?;
                if folder.join(swap.0).exists() {
                    set(swap.0, swap.1)?;
                }
                groups.memory = Some(MemoryFiles::open(&folder, hierarchy.unified, bytes)?);
            }
            if hierarchy.pids {
                set("pids.max", process_ceiling(limits))?;
            }
            groups.entrances.push(File::options().write(true).open(folder.join(entrance))?);
        }
        Ok(groups)
    }

    /// Moves the calling process, which must have one thread, into the groups.
    pub fn join(&self) -> io::Result<()> {
        self.entrances.iter().try_for_each(|mut entrance| entrance.write_all(b"0"))
    }

    /// `None` if no group bounds memory.
    pub fn memory(&self) -> Option<Memory> {
        self.memory.as_ref()?.state()
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        for folder in &self.folders {
            // `sweep` gets one that is still busy.
            let _ = fs::remove_dir(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_found_under_the_mount_that_holds_it() {
        let mounts = "30 25 0:26 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
                      31 25 0:27 /docker/abc /sys/fs/cgroup/memory rw shared:9 - cgroup cgroup rw,memory\n";
        let memberships = "4:memory:/docker/abc/job\n0::/user.slice/a.scope\n";
        let found = |controller| own_group(memberships, mounts, controller);
        assert_eq!(found("memory"), Some("/sys/fs/cgroup/memory/job".into()));
        assert_eq!(found(""), Some("/sys/fs/cgroup/unified/user.slice/a.scope".into()));
        assert_eq!(found("pids"), None);
    }

    #[test]
    fn no_group_is_made_outside_fixbays_own() {
        let slice = tempfile::tempdir().unwrap();
        let scope = slice.path().join("a.scope");
        fs::create_dir_all(scope.join(LEAF)).unwrap();
        fs::write(slice.path().join("cgroup.subtree_control"), "cpu memory pids\n").unwrap();
        fs::write(scope.join("cgroup.subtree_control"), "\n").unwrap();
        fs::write(scope.join("memory.max"), "max\n").unwrap();
        assert!(unified_hierarchy(&scope).is_none());
        fs::write(scope.join("cgroup.subtree_control"), "memory pids\n").unwrap();
        assert_eq!(unified_hierarchy(&scope.join(LEAF)).unwrap().folder, scope);
    }

    #[test]
    fn a_kill_within_the_commands_limit_is_the_hosts() {
        let group = tempfile::tempdir().unwrap();
        let state = |unified, files: &[(&str, &str)]| {
            for (name, text) in files {
                fs::write(group.path().join(name), text).unwrap();
            }
            MemoryFiles::open(group.path(), unified, 1000).unwrap().state().unwrap()
        };
        assert_eq!(state(true, &[("memory.events", "max 9\noom 0\noom_kill 0\n")]), Memory::Enough);
        assert_eq!(state(true, &[("memory.events", "oom 0\noom_kill 1\n")]), Memory::HostRanOut);
        assert_eq!(state(true, &[("memory.events", "oom 1\noom_kill 1\n")]), Memory::LimitReached);
        let killed = ("memory.oom_control", "oom_kill_disable 0\noom_kill 1\n");
        let peak = "memory.max_usage_in_bytes";
        assert_eq!(state(false, &[killed, (peak, "400\n")]), Memory::HostRanOut);
        assert_eq!(state(false, &[killed, (peak, "1000\n")]), Memory::LimitReached);
    }
}
