//! One declaration edit from start to end: place, format, then settle the imports.

use fixbay_sandboxes::SandboxError;

use super::{Outline, Resolver, formatting, fragment, imports, placing};

const MAX_FRAGMENT_BYTES: usize = 4 << 20;

/// Formats a whole file, or gives gofmt's complaints.
pub type Gofmt<'a> = &'a dyn Fn(&str) -> Result<Result<String, String>, SandboxError>;

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("`code` does not parse: {0}")]
    Syntax(String),
    #[error(
        "`code` holds statements, not whole declarations. Send the whole function, or use edit_file \
         to change lines inside one"
    )]
    Statements,
    #[error("nothing to do: give `code` with at least one declaration, or `delete` with names")]
    Empty,
    #[error("`code` may have {} MB; send it in parts", MAX_FRAGMENT_BYTES >> 20)]
    TooLarge,
    #[error("no declaration `{name}` in this file{hint}")]
    Unknown { name: String, hint: String },
    #[error("`{name}` could mean {candidates}; name one of them")]
    SeveralNames { name: String, candidates: String },
    #[error(
        "this file declares `{0}` more than once and it is not clear which is meant; use edit_file"
    )]
    SeveralCopies(String),
    #[error(
        "`{name}` is declared together with {others}. Send the whole declaration as it should be, or \
         delete all its names"
    )]
    Shared { name: String, others: String },
    #[error("this file has no package clause; add one with edit_file")]
    NoPackage,
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
}

pub struct Edited {
    pub text: String,
    /// What the diff does not show and the agent should know.
    pub notes: Vec<String>,
}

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
            return Err(EditError::TooLarge);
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
        let source = source.map_or_else(|| self.new_file(&sent), String::from);
        let file = Outline::of(&source);
        if file.package.is_empty() {
            return Err(EditError::NoPackage);
        }

        let (splices, added) = placing::place(&file, &sent, &deleted)?;
        let (text, unformatted) = splices.apply(&source);
        let text = formatting::format_ranges(text, &unformatted, self.gofmt)?
            .ok_or_else(|| self.explain(&sent))?;
        let mut notes = self.resolver.declared_elsewhere(file.package, &added);
        notes.extend(loose_directives(&sent, &text));
        if text == source && sent.imports.is_empty() {
            return Ok(Edited { text, notes });
        }
        Ok(Edited {
            text: imports::settle(&source, text, &sent, &self.resolver, &mut notes),
            notes,
        })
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

/// Comments that belong to no declaration are left out. That matters only if one is a directive.
fn loose_directives(sent: &Outline, result: &str) -> Vec<String> {
    let comments = sent.comments.iter().map(|range| &sent.source[range.clone()]);
    let lost = comments.filter(|text| text.starts_with("//go:") && !result.contains(text));
    lost.map(|text| {
        format!("`{text}` stands before no declaration and was left out; add it with edit_file.")
    })
    .collect()
}
