//! Sharing a run out among machines.

use std::str::FromStr;

use sha2::{Digest, Sha256};

/// One of several shares. A task's share depends on its id alone, so it is the same on every
/// machine and for any order or choice of rows.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    pub index: u64,
    pub count: u64,
}

impl FromStr for Shard {
    type Err = String;

    /// Schedulers count from 0 or from 1, so share N is share 0.
    fn from_str(text: &str) -> Result<Self, String> {
        match text
            .split_once('/')
            .and_then(|(index, count)| index.parse::<u64>().ok().zip(count.parse().ok()))
        {
            Some((index, count @ 1..)) if index <= count => {
                Ok(Self { index: index % count, count })
            }
            _ => Err("write it as I/N, such as 2/8".into()),
        }
    }
}

impl Shard {
    pub fn holds(self, task: &str) -> bool {
        let digest = Sha256::digest(task);
        digest
            .first_chunk()
            .is_some_and(|start| u64::from_be_bytes(*start) % self.count == self.index)
    }
}
