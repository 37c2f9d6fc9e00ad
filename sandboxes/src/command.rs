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
    pub mounts: Vec<Mount>,
    #[serde(skip)]
    pub placements: Vec<Placement>,
    pub limits: Limits,
    /// Send standard error down standard output's pipe, which keeps their order.
    pub merge_output: bool,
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
    /// A throwaway copy of a folder: slower than a layer, whose folders cannot be renamed.
    Copied {
        source: PathBuf,
        target: String,
    },
}

/// A file to write, or to delete, after mounting and before the command starts.
#[derive(Clone, Debug)]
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
    /// The tree's files that it wrote or removed in its throwaway view, and whether each now differs.
    pub written: BTreeMap<String, bool>,
}

/// A finished command with its output.
#[derive(Debug)]
pub struct Captured {
    pub end: End,
    pub stdout: Vec<u8>,
    pub stderr: String,
}
