//! One release of Go on this machine, and the environment that keeps it offline and repeatable.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{BUILD_CACHE, MODULE_CACHE};
use crate::{Cancel, Command, Limits, Mount, Placement, Sandbox, SandboxError, host};

/// Go starts a compiler or a thread for each core, and on a large machine that alone would cross
/// the memory and process limits.
const MAX_CORES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Toolchain {
    /// `GOROOT` on the host.
    pub root: PathBuf,
    /// Such as `go1.26.8`.
    pub version: String,
}

impl Toolchain {
    /// `GOROOT` in the sandbox, and the mounts that provide it.
    fn mounts(&self) -> (String, Vec<Mount>) {
        let sources = self.root.join("src");
        match sources.canonicalize() {
            // Debian splits Go in two and joins the halves with relative links.
            Ok(real) if sources.is_symlink() => {
                let halves = [self.root.clone(), real.parent().unwrap_or(&real).into()];
                (self.root.display().to_string(), halves.map(Mount::in_place).into())
            }
            _ => {
                let target = String::from("/usr/local/go");
                (target.clone(), vec![Mount::ReadOnly { source: self.root.clone(), target }])
            }
        }
    }

    /// `argv` starts with an absolute path, or with the name of one of Go's own programs.
    pub(super) fn command(&self, mut argv: Vec<String>, limits: Limits) -> Command {
        let (root, mounts) = self.mounts();
        if !argv[0].starts_with('/') {
            argv[0] = format!("{root}/bin/{}", argv[0]);
        }
        let env = [
            ("PATH", format!("{root}/bin:/usr/bin:/bin").as_str()),
            ("GOCACHE", BUILD_CACHE),
            ("GOMODCACHE", MODULE_CACHE),
            ("GOMAXPROCS", &host::cores().min(MAX_CORES).to_string()),
            ("GOTOOLCHAIN", "local"),
            ("GOPROXY", "off"),
            ("GOSUMDB", "off"),
            ("CGO_ENABLED", "0"),
        ]
        .map(|(name, value)| (name.into(), value.into()));
        // In a new home, `go` would otherwise start a second process for its telemetry each time.
        let placements = vec![Placement::plain("/home/task/.config/go/telemetry/mode", "off")];
        Command {
            argv,
            folder: "/tmp".into(),
            env: env.into(),
            mounts,
            placements,
            limits,
            ..Command::default()
        }
    }

    /// What gofmt makes of a whole file, or its complaints, each as `LINE:COLUMN: MESSAGE`.
    pub fn format(
        &self,
        sandbox: &Sandbox,
        source: &str,
        cancel: &Cancel,
    ) -> Result<Result<String, String>, SandboxError> {
        let limits = Limits { seconds: 20, output_mb: 64, ..Limits::default() };
        let mut command = self.command(vec!["gofmt".into()], limits);
        (command.is_filter, command.recurs) = (true, true);
        command.placements = vec![Placement::plain("", source)];
        let done = sandbox.capture(&command, cancel)?;
        Ok(match done.end {
            end if end.is_success() => Ok(String::from_utf8_lossy(&done.stdout).into()),
            end if end.is_limit() => Err(format!("gofmt {}", end.describe(&limits))),
            _ => Err(done.stderr.replace("<standard input>:", "")),
        })
    }
}
