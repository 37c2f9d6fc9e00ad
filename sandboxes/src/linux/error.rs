//! Why a sandbox could not do its job, and what the machine's owner can do about it.
//! None of these can be brought about by the command that runs inside.

use std::{fmt, fs, io};

use serde::{Deserialize, Serialize};

/// Overlays without root came in 5.11, and process limits that count one sandbox alone in 5.14.
const OLDEST_KERNEL: (u32, u32) = (5, 14);

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("the call was cancelled")]
    Cancelled,
    #[error("{0}")]
    Failed(Failure),
    #[error("the sandbox was killed from outside before it could report")]
    Vanished,
    #[error("the container engine failed: {0}")]
    Engine(String),
    #[error("cannot run a sandbox: {0}")]
    Io(#[from] io::Error),
}

impl SandboxError {
    /// Whether the sandbox was sound and the program in it could not be started.
    pub(crate) fn is_bad_program(&self) -> bool {
        matches!(self, Self::Failed(Failure { step: Step::Start, .. }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Kernel,
    Cgroup,
    Namespaces,
    Identity,
    Mount,
    Overlay,
    Copy,
    Proc,
    Network,
    Place,
    Confine,
    Start,
    Watch,
    Keep,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    step: Step,
    cause: String,
    /// The kernel refused, as opposed to lacking something.
    denied: bool,
}

pub trait AtStep<T> {
    fn at(self, step: Step) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> AtStep<T> for Result<T, E> {
    fn at(self, step: Step) -> Result<T, Failure> {
        self.map_err(|error| {
            let error: io::Error = error.into();
            let denied = error.kind() == io::ErrorKind::PermissionDenied;
            Failure { step, cause: error.to_string(), denied }
        })
    }
}

pub fn check_kernel(release: &str) -> Result<(), Failure> {
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST_KERNEL {
        return Ok(());
    }
    Err(io::Error::other(format!("it is {release}"))).at(Step::Kernel)
}

impl Failure {
    /// `setting` reads a file under /proc.
    fn remedy(&self, setting: &dyn Fn(&str) -> String) -> Option<String> {
        let is = |name: &str, value: &str| setting(name).trim() == value;
        let needs_privilege =
            matches!(self.step, Step::Namespaces | Step::Identity | Step::Mount | Step::Network);
        let remedy = match self.step {
            Step::Kernel => format!("Use Linux {}.{} or later.", OLDEST_KERNEL.0, OLDEST_KERNEL.1),
            Step::Namespaces if is("sys/user/max_user_namespaces", "0") => {
                "Allow user namespaces: sudo sysctl user.max_user_namespaces=15000".into()
            }
            Step::Namespaces if is("sys/kernel/unprivileged_userns_clone", "0") => {
                "Allow user namespaces: sudo sysctl kernel.unprivileged_userns_clone=1".into()
            }
            Step::Namespaces if self.denied && setting("self/status").contains("Seccomp:\t2") => {
                format!(
                    "A seccomp filter forbids namespaces, as Docker's default one does. {DOCKER}"
                )
            }
            _ if needs_privilege && self.denied => {
                if setting("self/attr/current").starts_with("docker-default") {
                    format!("Docker's AppArmor profile forbids mounts. {DOCKER}")
                } else if is("sys/kernel/apparmor_restrict_unprivileged_userns", "1") {
                    apparmor_remedy()
                } else {
                    format!(
                        "Something here forbids user namespaces. If it is a container: {DOCKER}"
                    )
                }
            }
            Step::Namespaces => {
                "Raise the limits in /proc/sys/user/max_*_namespaces, and check that \
                                 the kernel has CONFIG_USER_NS."
                    .into()
            }
            Step::Proc => format!("Parts of /proc are masked here, as in a container. {DOCKER}"),
            Step::Overlay => {
                "Pass --cache with a folder on ext4, xfs, btrfs or tmpfs (in a container, \
                              a volume). If it is on one, load the module: sudo modprobe overlay"
                    .into()
            }
            Step::Keep => "Free some space in the cache; `fixbay gc` does that.".into(),
            _ => return None,
        };
        Some(remedy)
    }
}

const DOCKER: &str = "Start the container with: --security-opt seccomp=unconfined \
                      --security-opt apparmor=unconfined --security-opt systempaths=unconfined\n\
                      On an Ubuntu 24.04 host, also run there: \
                      sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0";

fn apparmor_remedy() -> String {
    let program = std::env::current_exe().unwrap_or_else(|_| "/path/to/fixbay".into());
    format!(
        "AppArmor restricts user namespaces, as on Ubuntu 24.04. Allow them for fixbay alone: put\n  \
         abi <abi/4.0>,\n  profile fixbay {program:?} flags=(unconfined) {{ userns, }}\n\
         in /etc/apparmor.d/fixbay, then run: sudo apparmor_parser -r /etc/apparmor.d/fixbay"
    )
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.step {
            Step::Kernel => "run on this kernel",
            Step::Cgroup => "set up its cgroup",
            Step::Namespaces => "create namespaces",
            Step::Identity => "map its user",
            Step::Mount => "mount its file system",
            Step::Overlay => "mount an overlay",
            Step::Copy => "copy the tree",
            Step::Proc => "mount /proc",
            Step::Network => "bring up its loopback",
            Step::Place => "write the changed files",
            Step::Confine => "restrict the command",
            Step::Start => "start the command",
            Step::Watch => "watch the command",
            Step::Keep => "save the command's output",
        };
        write!(out, "the sandbox cannot {action}: {}", self.cause)?;
        let setting = |name: &str| fs::read_to_string(format!("/proc/{name}")).unwrap_or_default();
        self.remedy(&setting).map_or(Ok(()), |remedy| write!(out, "\n{remedy}"))?;
        match self.step {
            Step::Namespaces | Step::Identity => {
                write!(
                    out,
                    "\nWith Docker or Podman at hand, --sandbox container needs none of this."
                )
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_known_host_gets_its_own_remedy() {
        let cases = [
            (
                Step::Identity,
                "sys/kernel/apparmor_restrict_unprivileged_userns",
                "1\n",
                "apparmor_parser",
            ),
            (Step::Namespaces, "self/status", "Seccomp:\t2\n", "Docker's default one"),
            (Step::Mount, "self/attr/current", "docker-default (enforce)\n", "Docker's AppArmor"),
            (Step::Namespaces, "sys/kernel/unprivileged_userns_clone", "0\n", "userns_clone=1"),
        ];
        for (step, name, value, wanted) in cases {
            let failure = Err::<(), _>(io::ErrorKind::PermissionDenied).at(step).unwrap_err();
            let remedy =
                failure.remedy(&|asked| if asked == name { value.into() } else { String::new() });
            assert!(remedy.as_ref().unwrap().contains(wanted), "{remedy:?}");
        }
    }

    #[test]
    fn old_kernels_are_refused() {
        assert!(
            check_kernel("5.4.0-91-generic")
                .unwrap_err()
                .to_string()
                .contains("Linux 5.14 or later")
        );
        assert!(check_kernel("5.14.0-427.el9").is_ok());
        assert!(check_kernel("6.1-rc1").is_ok());
    }
}
