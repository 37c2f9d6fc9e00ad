//! Joins the user's terminal to a pseudo-terminal that a sandbox made for itself. The user's own
//! is never passed in, since a program could type into it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::stdio::stdin;
use rustix::termios::{self, OptionalActions, Termios};

const RESIZE_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

struct Restore(Termios);

impl Drop for Restore {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}

/// Returns once nothing in the sandbox has its end open, or the user's terminal is gone.
pub fn relay(far: OwnedFd) -> io::Result<()> {
    let before = Restore(termios::tcgetattr(stdin())?);
    let mut raw = before.0.clone();
    raw.make_raw();
    termios::tcsetattr(stdin(), OptionalActions::Drain, &raw)?;
    // A program that prints and does not read must not block what it prints.
    rustix::io::ioctl_fionbio(&far, true)?;
    let (mut far, mut typed, mut buffer) = (File::from(far), Vec::new(), [0; 8192]);
    loop {
        termios::tcsetwinsize(&far, termios::tcgetwinsize(stdin())?)?;
        let wanted = if typed.is_empty() { PollFlags::IN } else { PollFlags::IN | PollFlags::OUT };
        let mut ends =
            [PollFd::new(&far, wanted), PollFd::from_borrowed_fd(stdin(), PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ends, Some(&RESIZE_CHECK)))?;
        if !ends[1].revents().is_empty() {
            match rustix::io::read(stdin(), &mut buffer)? {
                0 => return Ok(()),
                length => typed.extend(&buffer[..length]),
            }
        }
        if let Ok(length) = far.write(&typed) {
            typed.drain(..length);
        }
        match far.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return Ok(()),
            Ok(length) => {
                io::stdout().write_all(&buffer[..length])?;
                io::stdout().flush()?;
            }
        }
    }
}
