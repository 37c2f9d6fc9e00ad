//! How far an episode has come, for a status request. A log can be far too large to read for that.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::LOG;

const CALL: &[u8] = br#"{"event":"call""#;
const END: &[u8] = br#"{"event":"end""#;

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub calls: u32,
    pub has_ended: bool,
    /// How much of the log it covers.
    pub(super) log_length: u64,
}

impl Tally {
    pub(super) fn advance_to(&mut self, other: Self) {
        if other.log_length > self.log_length {
            *self = other;
        }
    }

    /// Adds what other processes have logged, by the start of each line alone.
    pub(super) fn caught_up(mut self, folder: &Path) -> io::Result<Self> {
        let file = match File::open(folder.join(LOG)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(self),
            opened => opened?,
        };
        let mut log = BufReader::new(&file);
        log.seek(SeekFrom::Start(self.log_length))?;
        loop {
            let mut start = Vec::new();
            log.by_ref().take(CALL.len() as u64).read_until(b'\n', &mut start)?;
            let end = self.log_length + (start.len() + log.skip_until(b'\n')?) as u64;
            // A line counts once its line end is there.
            let mut last = [0];
            if start.is_empty() || file.read_at(&mut last, end - 1)? == 0 || last != *b"\n" {
                return Ok(self);
            }
            self.calls += u32::from(start == CALL);
            self.has_ended |= start.starts_with(END);
            self.log_length = end;
        }
    }
}
