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

/// A folder in which fixbay may make groups, and what they control.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hierarchy {
    folder: PathBuf,
    unified: bool,
    memory: bool,
    pids: bool,
}

/// The usable hierarchies: version 2 first, then version 1 for the controllers that it lacks.
pub fn find() -> Vec<Hierarchy> {
    let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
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

/// A version 2 group that holds processes cannot give controllers to children. Its parent serves
/// instead, unless leaving the group would escape a memory limit that someone set on fixbay.
fn unified_hierarchy(own: &Path) -> Option<Hierarchy> {
    let read =
        |folder: &Path, name: &str| fs::read_to_string(folder.join(name)).unwrap_or_default();
    let parent = own.parent().filter(|_| read(own, "memory.max").trim() == "max");
    [Some(own), parent].into_iter().flatten().find_map(|folder| {
        let enabled = read(folder, "cgroup.subtree_control");
        let [memory, pids] =
            ["memory", "pids"].map(|name| enabled.split_whitespace().any(|it| it == name));
        (memory || pids).then(|| Hierarchy { folder: folder.into(), unified: true, memory, pids })
    })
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
    memory_events: Option<File>,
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
            let (memory, swap, events, entrance) = if hierarchy.unified {
                ("memory.max", ("memory.swap.max", 0), "memory.events", "cgroup.procs")
            } else {
                // Moving one thread through `tasks` skips a kernel-wide lock.
                (
                    "memory.limit_in_bytes",
                    ("memory.memsw.limit_in_bytes", bytes),
                    "memory.oom_control",
                    "tasks",
                )
            };
            if hierarchy.memory {
                set(memory, bytes)?;
                if folder.join(swap.0).exists() {
                    set(swap.0, swap.1)?;
                }
                groups.memory_events = Some(File::open(folder.join(events))?);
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

    /// Whether the kernel has killed a process for memory; `None` if no group bounds memory.
    pub fn ran_out_of_memory(&self) -> Option<bool> {
        let mut buffer = [0; 512];
        let length = self.memory_events.as_ref()?.read_at(&mut buffer, 0).ok()?;
        Some(field(&String::from_utf8_lossy(&buffer[..length]), "oom_kill ") > 0)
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
    fn a_memory_limit_set_on_fixbay_is_not_escaped() {
        let slice = tempfile::tempdir().unwrap();
        let scope = slice.path().join("a.scope");
        fs::create_dir(&scope).unwrap();
        fs::write(slice.path().join("cgroup.subtree_control"), "cpu memory pids\n").unwrap();
        fs::write(scope.join("memory.max"), "max\n").unwrap();
        assert_eq!(unified_hierarchy(&scope).unwrap().folder, slice.path());
        fs::write(scope.join("memory.max"), "1073741824\n").unwrap();
        assert!(unified_hierarchy(&scope).is_none());
    }
}
