//! The way into a sandbox from a container: the engine has made the namespaces, and this process
//! is their first. It calls back for its request and its pipes, and goes on as init.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::cgroup::Groups;
use super::{Identity, init, wire};

/// Where a container has fixbay's binary.
pub const PROGRAM: &str = "/fixbay-init";

/// A folder of the host that holds the caller's socket, and belongs to the task's user.
pub const EXCHANGE: &str = "/exchange";
pub const SOCKET: &str = "socket";

pub(super) fn enter() {
    if let Err(error) = call_back() {
        eprintln!("{error}");
    }
}

fn call_back() -> io::Result<()> {
    // An engine may show the host's users under other numbers, so they are read off a file.
    let owner = fs::metadata(EXCHANGE)?;
    let identity = Identity::contained(owner.uid(), owner.gid())?;
    let socket = UnixStream::connect(Path::new(EXCHANGE).join(SOCKET))?;
    let [out, err] = wire::receive_descriptors(&socket)?;
    rustix::stdio::dup2_stdout(out)?;
    rustix::stdio::dup2_stderr(err)?;
    let mut input = wire::Input::new(&socket);
    init::serve(wire::receive_request(&mut input)?, identity, &Groups::default(), input);
    Ok(())
}
