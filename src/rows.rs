//! Files of JSON rows, as JSON Lines or as one array, with each row's line for error messages.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use fixbay_tools::reply::{line_of, shorten};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::BadInput;

pub const MAX_FILE_BYTES: u64 = 2 << 30;

pub struct RowFile {
    /// As the user wrote it.
    pub name: String,
    text: String,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    file: &'a str,
    line: usize,
    pub json: &'a RawValue,
}

impl RowFile {
    pub fn read(path: &Path, name: &str) -> Result<Self, BadInput> {
        let bad = |cause: &dyn Display| BadInput(format!("{name}: {cause}"));
        let too_large = || bad(&format!("larger than the limit of {} GB", MAX_FILE_BYTES >> 30));
        let file = File::open(path).map_err(|error| bad(&error))?;
        let size = file.metadata().map_or(0, |it| it.len());
        if size > MAX_FILE_BYTES {
            return Err(too_large());
        }
        let mut bytes = Vec::with_capacity(size as usize + 1);
        if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| bad(&error))?
            as u64
            > MAX_FILE_BYTES
        {
            return Err(too_large());
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let line = line_of(error.as_bytes(), error.utf8_error().valid_up_to());
            bad(&format!("line {line}: not UTF-8; save the file as UTF-8"))
        })?;
        Ok(Self::new(name, text))
    }

    pub fn new(name: &str, text: String) -> Self {
        Self { name: name.into(), text }
    }

    pub fn rows(&self) -> Result<Vec<Row<'_>>, BadInput> {
        let text = self.text.trim_start_matches('\u{feff}');
        let malformed = |error: serde_json::Error, start: usize| {
            let rest = text[start..].trim_start();
            let first_line = rest.lines().next().unwrap_or_default();
            // In JSON Lines the error for a row that was cut short shows only on the next line.
            let (line, error) = match serde_json::from_str::<&RawValue>(first_line) {
                Err(own) if first_line.len() > 2 && !rest.starts_with('[') => {
                    (line_of(text, text.len() - rest.len()), own)
                }
                _ => (error.line(), error),
            };
            let cause = match error.is_eof() {
                true => "the row is cut short".into(),
                false => {
                    let near = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
                    let near = &near[near.floor_char_boundary(error.column().saturating_sub(20))..];
                    format!("not valid JSON: {}, near {:?}", cause(&error), shorten(near, 40))
                }
            };
            BadInput(format!("{}: line {line}: {cause}", self.name))
        };
        let mut values: Vec<&RawValue> = Vec::new();
        if text.trim_start().starts_with('[') {
            values = serde_json::from_str(text).map_err(|error| malformed(error, 0))?;
        } else {
            let mut stream = serde_json::Deserializer::from_str(text).into_iter();
            while let (start, Some(value)) = (stream.byte_offset(), stream.next()) {
                values.push(value.map_err(|error| malformed(error, start))?);
            }
        }
        let (mut line, mut counted) = (1, 0);
        let rows = values.into_iter().map(|json| {
            let start = json.get().as_ptr() as usize - text.as_ptr() as usize;
            line += line_of(&text[counted..], start - counted) - 1;
            counted = start;
            let row = Row { file: &self.name, line, json };
            if json.get().starts_with('{') {
                Ok(row)
            } else {
                Err(row.bad("a row must be a JSON object"))
            }
        });
        rows.collect()
    }
}

impl<'a> Row<'a> {
    /// `FILE: line N`.
    pub fn origin(&self) -> String {
        format!("{}: line {}", self.file, self.line)
    }

    /// A value inside this row, as a row of its own.
    pub fn inner(&self, json: &'a RawValue) -> Self {
        let offset = json.get().as_ptr() as usize - self.json.get().as_ptr() as usize;
        Self { line: self.line + line_of(self.json.get(), offset) - 1, json, ..*self }
    }

    pub fn bad(&self, cause: impl Display) -> BadInput {
        BadInput(format!("{}: {cause}", self.origin()))
    }

    pub fn parse<T: Deserialize<'a>>(&self) -> Result<T, BadInput> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(self.json.get()))
            .map_err(|error| {
                let cause = shorten(&cause(error.inner()), 300).into_owned();
                match error.path().iter().next() {
                    Some(field) => self.bad(format!("`{field}`: {cause}")),
                    None => self.bad(cause),
                }
            })
    }
}

/// An error's message without its position, which is relative to one row.
fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).into()
}
