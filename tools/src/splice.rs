//! Replacing stretches of a text while every other byte stays.

use std::ops::Range;

#[derive(Default)]
pub struct Splices {
    edits: Vec<(Range<usize>, String, bool)>,
}

impl Splices {
    /// `text` has LF line ends; it gets the file's own.
    pub fn replace(&mut self, range: Range<usize>, text: impl Into<String>) {
        self.edits.push((range, text.into(), false));
    }

    /// Like [`Self::replace`], for text that holds code which has yet to be formatted.
    pub fn replace_code(&mut self, range: Range<usize>, text: impl Into<String>) {
        self.edits.push((range, text.into(), true));
    }

    /// Removes `range` with its lines if it has them to itself, and then a blank line that would
    /// be left doubled or dangling.
    pub fn remove(&mut self, source: &str, range: Range<usize>) {
        let before = source[..range.start].trim_end_matches([' ', '\t']);
        let after = source[range.end..].trim_start_matches([' ', '\t', ';', '\r']);
        if !(before.ends_with('\n') && (after.is_empty() || after.starts_with('\n'))) {
            let separator = source[range.end..].len()
                - source[range.end..].trim_start_matches([' ', ';']).len();
            return self.replace(range.start..range.end + separator, "");
        }
        let after = after.strip_prefix('\n').unwrap_or(after);
        let above = before.strip_suffix("\r\n").or(before.strip_suffix('\n')).unwrap_or(before);
        let below = after.strip_prefix("\r\n").or(after.strip_prefix('\n'));
        let (start, rest) = match below {
            Some(below) if above.ends_with('(') => (before.len(), below),
            _ if above.ends_with('\n')
                && (below.is_some() || after.is_empty() || after.starts_with(')')) =>
            {
                (above.len(), after)
            }
            _ => (before.len(), after),
        };
        self.replace(start..source.len() - rest.len(), "");
    }

    /// The new text, and where in it the unformatted code is.
    pub fn apply(mut self, source: &str) -> (String, Vec<Range<usize>>) {
        let crlf = source.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
        self.edits.sort_by_key(|(range, ..)| (range.start, range.end));
        let (mut text, mut code, mut copied) = (String::with_capacity(source.len()), Vec::new(), 0);
        for (range, replacement, is_code) in self.edits {
            // Two removals may claim the same blank line.
            text += &source[copied..range.start.max(copied)];
            copied = copied.max(range.end);
            let start = text.len();
            text += &if crlf { replacement.replace('\n', "\r\n") } else { replacement };
            if is_code {
                code.push(start..text.len());
            }
        }
        (text + &source[copied..], code)
    }
}

/// The white space before `at` on its line.
pub fn indentation(source: &str, at: usize) -> &str {
    &source[source[..at].trim_end_matches([' ', '\t']).len()..at]
}

pub fn with_lf(text: &str) -> String {
    text.replace("\r\n", "\n")
}
