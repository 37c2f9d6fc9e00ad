//! The start and end of an output of any length, in bounded memory.

use std::collections::VecDeque;
use std::fmt;

#[derive(Clone, Debug)]
pub struct Excerpt {
    half: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: usize,
}

impl Excerpt {
    pub fn new(max_bytes: usize) -> Self {
        Self { half: max_bytes / 2, head: Vec::new(), tail: VecDeque::new(), cut: 0 }
    }

    /// `text`, with its middle cut if it is longer than `max_bytes`.
    pub fn of(text: impl AsRef<[u8]>, max_bytes: usize) -> String {
        let mut excerpt = Self::new(max_bytes);
        excerpt.push(text.as_ref());
        excerpt.to_string()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.half - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(self.half);
        self.tail.drain(..excess);
        self.cut += excess;
    }

    /// Continues with all that `other`, which is no smaller, has had.
    pub fn append(&mut self, other: &Self) {
        self.push(&other.head);
        self.cut += other.cut;
        self.push(&Vec::from(other.tail.clone()));
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (head, tail) = (&self.head[..], &Vec::from(self.tail.clone())[..]);
        if self.cut == 0 {
            return out.write_str(&String::from_utf8_lossy(&[head, tail].concat()));
        }
        // The cut is widened to whole lines, unless that would take most of what is left.
        let partial = |bytes: &mut dyn Iterator<Item = &u8>| {
            bytes.take(self.half / 2).position(|byte| *byte == b'\n').map_or(0, |at| at + 1)
        };
        let (before, after) = (partial(&mut head.iter().rev()), partial(&mut tail.iter()));
        let [head, tail] =
            [&head[..head.len() - before], &tail[after..]].map(String::from_utf8_lossy);
        write!(out, "{head}\n[{} bytes cut]\n{tail}", self.cut + before + after)
    }
}
