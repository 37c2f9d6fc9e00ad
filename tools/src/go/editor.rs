//! One declaration edit from start to end: place, format, then settle the imports.

use std::collections::HashSet;

use fixbay_sandboxes::SandboxError;

use super::{Outline, Resolver, formatting, fragment, imports, placing, slips};
use crate::declarations::{EditError, Edited};

const MAX_FRAGMENT_BYTES: usize = 4 << 20;

/// Formats a whole file, or gives gofmt's complaints.
pub type Gofmt<'a> = &'a dyn Fn(&str) -> Result<Result<String, String>, SandboxError>;

pub struct Editor<'a> {
    pub gofmt: Gofmt<'a>,
    pub resolver: Resolver<'a>,
}

impl Editor<'_> {
    /// `source` is `None` for a file that does not exist yet.
    pub fn edit(
        &self,
        source: Option<&str>,
        code: &str,
        delete: &[String],
    ) -> Result<Edited, EditError> {
        if code.len() > MAX_FRAGMENT_BYTES {
            return Err(EditError::TooLarge(MAX_FRAGMENT_BYTES >> 20));
        }
        let (code, mut deleted) = fragment::unwrap(code);
        deleted.extend_from_slice(delete);
        let sent = Outline::of(&code);
        if sent.fault.is_some() {
            return Err(self.explain(&sent));
        }
        let creates = source.is_none() && !sent.package.is_empty();
        if sent.declarations.is_empty() && sent.imports.is_empty() && deleted.is_empty() && !creates
        {
            return Err(EditError::Empty);
        }
        let before = match source {
            Some(source) => source.into(),
            None => self.new_file(&sent),
        };
        let file = Outline::of(&before);
        if file.package.is_empty() {
            return Err(EditError::Other(
                "this file has no package clause; add one with edit_file".into(),
            ));
        }
        slips::refuse_abridged(&file, &sent)?;

        let mut names = HashSet::new();
        let text = if source.is_none()
            && sent.names().all(|name| matches!(name, "_" | "init") || names.insert(name))
        {
            // With nothing to replace and nothing repeated, a new file is the fragment itself.
            let whole = if creates { code.clone() } else { format!("{before}\n{code}") };
            (self.gofmt)(&whole)?.ok()
        } else {
            let (text, unformatted) = placing::place(&file, &sent, &deleted)?.apply(&before);
            formatting::format_ranges(text, &unformatted, self.gofmt)?
        };
        let text = text.ok_or_else(|| self.explain(&sent))?;
        let mut notes = slips::notes(&file, &sent, &deleted, &text, &self.resolver);
        let is_settled = text == before && sent.imports.is_empty();
        let text = if is_settled {
            text
        } else {
            imports::settle(&before, text, &sent, &self.resolver, &mut notes)
        };
        Ok(Edited { text, notes })
    }

    /// A new file starts with what the fragment has up to its package clause, build tags included.
    fn new_file(&self, sent: &Outline) -> String {
        match sent.package {
            "" => format!("package {}\n", self.resolver.package_name()),
            _ => format!("{}\n", sent.source[..sent.package_end].trim_start()),
        }
    }

    /// Asks gofmt what is wrong with a fragment.
    fn explain(&self, sent: &Outline) -> EditError {
        let code = sent.source;
        let clause = if sent.package.is_empty() { "package p;" } else { "" };
        let complaint = match (self.gofmt)(&format!("{clause}{code}\n")) {
            Ok(result) => result
                .err()
                .unwrap_or_else(|| "it cannot stand where it has to go; use edit_file".into()),
            Err(error) => return error.into(),
        };
        if let Ok(Ok(_)) = (self.gofmt)(&format!("package p; func _() {{ {code}\n}}")) {
            return EditError::Statements;
        }
        let first = complaint.lines().next().unwrap_or_default();
        EditError::Syntax(match first.splitn(3, ':').collect::<Vec<_>>()[..] {
            [line, _, message] if let Ok(line) = line.parse::<usize>() => {
                let (number, text) = code.lines().enumerate().take(line).last().unwrap_or_default();
                format!("line {}:{message}\n{}", number + 1, crate::reply::shorten(text, 200))
            }
            _ => first.into(),
        })
    }
}
