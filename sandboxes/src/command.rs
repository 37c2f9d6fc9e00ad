//! What to run in a sandbox and how it ended, in terms that any back end can serve.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::File;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// The program's absolute path in the sandbox, then its arguments.
    pub argv: Vec<String>,
    pub folder: String,
    /// Added to `HOME`, `USER`, `PWD` and the like. Nothing is inherited from fixbay.
    pub env: Vec<(String, String)>,
    /// An image's files, to serve as a throwaway root in place of the host's programs.
    pub root: Option<PathBuf>,
    pub mounts: Vec<Mount>,
    /// The target of the mount that holds the tree, if one does.
    pub tree: String,
    /// Make the tree a copy on /tmp's file system, so that whatever can be renamed in a checkout can
    /// be renamed here. An overlay starts sooner.
    pub copies_tree: bool,
    #[serde(skip)]
    pub placements: Vec<Placement>,
    pub covers: Vec<Cover>,
    pub limits: Limits,
    /// Send standard error down standard output's pipe, which keeps their order.
    pub merge_output: bool,
    /// Bring back what is in the tree's throwaway layer and in /tmp at the end.
    pub harvest: bool,
    /// Give it a terminal, joined to the one on fixbay's standard input, in place of the pipes.
    pub interactive: bool,
    /// Another that differs only in its placements is likely to follow.
    pub recurs: bool,
    /// It gets its placements' bytes on standard input, and may be started before they are known.
    /// Only for programs that fixbay trusts to read all of that.
    pub is_filter: bool,
}

impl Command {
    /// Every host path that the sandbox is made from, and whether it is written to.
    pub(crate) fn sources(&mut self) -> impl Iterator<Item = (&mut PathBuf, bool)> {
        let mounted = self.mounts.iter_mut().flat_map(|mount| match mount {
            Mount::ReadOnly { source, .. } => vec![(source, false)],
            Mount::Writable { source, .. } => vec![(source, true)],
            Mount::Layered { layers, keep, .. } => {
                let layers = layers.iter_mut().map(|layer| (layer, false));
                layers.chain(keep.iter_mut().map(|keep| (keep, true))).collect()
            }
        });
        mounted.chain(self.root.iter_mut().map(|root| (root, false)))
    }
}

/// Hides a file or folder of the sandbox behind one of the tree, or behind an empty one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cover {
    pub target: String,
    pub with: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Mount {
    ReadOnly {
        source: PathBuf,
        target: String,
    },
    /// Outside the disk limit, so only for commands that run no task code.
    Writable {
        source: PathBuf,
        target: String,
    },
    /// Read-only layers, topmost first, under a throwaway one. The files written there are
    /// copied to `keep` once every process has ended.
    Layered {
        layers: Vec<PathBuf>,
        target: String,
        keep: Option<PathBuf>,
    },
}

impl Mount {
    pub(crate) fn target(&self) -> &str {
        match self {
            Self::ReadOnly { target, .. }
            | Self::Writable { target, .. }
            | Self::Layered { target, .. } => target,
        }
    }

    /// Read-only, at the path that it has on the host.
    pub fn in_place(source: PathBuf) -> Self {
        Self::ReadOnly { target: source.display().to_string(), source }
    }
}

/// A file to write, or to delete, after mounting and before the command starts. A submodule stands
/// for a folder, which keeps what it already holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub path: String,
    pub file: Option<File>,
}

impl Placement {
    pub fn plain(path: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        Self { path: path.into(), file: Some(File::plain(bytes)) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Time spent waiting for a core that others hold is not counted.
    pub seconds: u64,
    /// Files written count too, since they live in memory.
    pub memory_mb: u64,
    pub disk_mb: u64,
    /// Processes and threads together.
    pub processes: u64,
    pub output_mb: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { seconds: 180, memory_mb: 4096, disk_mb: 2048, processes: 1024, output_mb: 256 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Exited(i32),
    Signalled(i32),
    OutOfTime,
    /// The caller's own deadline came before the time limit.
    PastDeadline,
    OutOfMemory,
    OutOfDisk,
    TooManyProcesses,
    TooMuchOutput,
}

impl End {
    pub fn is_success(self) -> bool {
        self == Self::Exited(0)
    }

    /// Ended by a signal that an operator or the kernel sends, and that no crash raises.
    pub fn is_kill(self) -> bool {
        matches!(self, Self::Signalled(libc::SIGKILL | libc::SIGTERM | libc::SIGINT | libc::SIGHUP))
    }

    pub fn is_limit(self) -> bool {
        !matches!(self, Self::Exited(_) | Self::Signalled(_))
    }

    /// Completes a sentence whose subject is the command.
    pub fn describe(self, limits: &Limits) -> String {
        let stopped = |limit: String| format!("was stopped at the {limit}");
        match self {
            Self::Exited(code) => format!("exited with status {code}"),
            Self::Signalled(signal) => format!("was killed by signal {signal}"),
            Self::OutOfTime => stopped(format!("time limit of {} s", limits.seconds)),
            Self::PastDeadline => stopped("time limit of one call".into()),
            Self::OutOfMemory => stopped(format!("memory limit of {} MB", limits.memory_mb)),
            Self::OutOfDisk => stopped(format!("disk limit of {} MB", limits.disk_mb)),
            Self::TooManyProcesses => {
                stopped(format!("limit of {} processes and threads", limits.processes))
            }
            Self::TooMuchOutput => stopped(format!("output limit of {} MB", limits.output_mb)),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finished {
    pub end: End,
    /// At some point the command mostly waited for cores that others held.
    pub starved: bool,
    /// The machine suspended it, or killed one of its processes for want of memory.
    pub interrupted: bool,
    /// The tree's files that it wrote or removed in its throwaway view, and whether each now differs.
    pub written: BTreeMap<String, bool>,
    pub harvest: Harvest,
}

impl From<End> for Finished {
    fn from(end: End) -> Self {
        Self {
            end,
            starved: false,
            interrupted: false,
            written: BTreeMap::new(),
            harvest: Harvest::default(),
        }
    }
}

/// The placements that lead from the tree's layers and an empty /tmp to how a command left them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Harvest {
    /// If not, there was too much, and there are no placements.
    pub is_whole: bool,
    #[serde(skip)]
    pub placements: Vec<Placement>,
}

impl Harvest {
    pub const MAX_BYTES: u64 = 64 << 20;
    pub const MAX_FILES: usize = 10_000;
}

/// A finished command with its output.
#[derive(Debug)]
pub struct Captured {
    pub end: End,
    pub stdout: Vec<u8>,
    pub stderr: String,
}
