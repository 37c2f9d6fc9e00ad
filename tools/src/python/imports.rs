//! Adding an import to a file, and taking one out. None is added or dropped unasked, since in
//! Python an import can be there for its effect or for other modules.

use std::ops::Range;

use ruff_python_ast::{Alias, Stmt};
use ruff_text_size::Ranged;

use super::outline::{Item, Kind, Outline, members};
use super::placing;
use crate::splice::{Splices, indentation};

/// One name of an import statement.
#[derive(Clone, Debug)]
pub struct Import {
    /// With its leading dots; `None` for a plain `import`.
    pub from: Option<String>,
    /// Such as `path` or `numpy as np`.
    pub what: String,
    range: Range<usize>,
}

impl Import {
    pub(super) fn all_in(statement: &Stmt) -> Vec<Self> {
        let (from, names) = match statement {
            Stmt::Import(import) => (None, &import.names),
            Stmt::ImportFrom(import) => {
                let module = import.module.as_deref().unwrap_or_default();
                (Some(".".repeat(import.level as usize) + module), &import.names)
            }
            _ => return Vec::new(),
        };
        let import = |alias: &Alias| Self {
            from: from.clone(),
            what: alias
                .asname
                .as_ref()
                .map_or(alias.name.to_string(), |it| format!("{} as {it}", alias.name)),
            range: alias.start().to_usize()..alias.end().to_usize(),
        };
        names.iter().map(import).collect()
    }

    /// The name by which the file knows it.
    pub fn name(&self) -> &str {
        self.what.rsplit(' ').next().unwrap_or_default()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (&self.from, &self.what) == (&other.from, &other.what)
    }

    pub fn statement(&self) -> String {
        let from = self.from.as_ref().map(|module| format!("from {module} "));
        format!("{}import {}", from.unwrap_or_default(), self.what)
    }
}

/// The module's own imports, each with its statement.
pub fn all<'o>(file: &'o Outline) -> impl Iterator<Item = (&'o Item, &'o Import)> {
    members(&file.statements)
        .into_iter()
        .flat_map(|item| item.imports.iter().map(move |it| (item, it)))
}

pub fn remove(file: &Outline, statement: &Item, import: &Import) -> Splices {
    let index = statement.imports.iter().position(|it| it.range == import.range).unwrap_or(0);
    let (before, after) = (statement.imports[..index].last(), statement.imports.get(index + 1));
    let mut splices = Splices::default();
    match (before, after) {
        (None, None) => return placing::remove(file, statement),
        _ if let Some(line) = own_line(file.source, &import.range) => splices.replace(line, ""),
        (_, Some(next)) => splices.replace(import.range.start..next.range.start, ""),
        (Some(previous), None) => splices.replace(previous.range.end..import.range.end, ""),
    }
    splices
}

/// The line of a name that has one to itself, in a list that is spread over lines.
fn own_line(source: &str, name: &Range<usize>) -> Option<Range<usize>> {
    let start = name.start - indentation(source, name.start).len();
    let rest = source[name.end..].split_inclusive('\n').next()?;
    let is_last = rest.trim_start().strip_prefix(',')?.split('#').next()?.trim().is_empty();
    (source[..start].ends_with('\n') && is_last).then(|| start..name.end + rest.len())
}

pub fn add(file: &Outline, import: &Import) -> Splices {
    let mut splices = Splices::default();
    let is_list = |it: &&Import| {
        it.from.is_some() && it.from == import.from && it.what != "*" && import.what != "*"
    };
    if let Some(last) = file.statements.iter().find_map(|item| item.imports.last().filter(is_list))
    {
        match own_line(file.source, &last.range) {
            Some(line) => {
                let indent = indentation(file.source, last.range.start);
                splices.replace(line.end..line.end, format!("{indent}{},\n", import.what));
            }
            None => splices.replace(last.range.end..last.range.end, format!(", {}", import.what)),
        }
        return splices;
    }

    let is_future = |import: &Import| import.from.as_deref() == Some("__future__");
    let docstring = file.statements.first().filter(|item| item.kind == Kind::Docstring);
    let code = &file.statements[usize::from(docstring.is_some())..];
    let top = code.iter().take_while(|item| !matches!(item.kind, Kind::Function | Kind::Class));
    let imports: Vec<_> = top.filter(|item| item.kind == Kind::Import).collect();
    // Plain imports customarily come first, and `__future__` must.
    let may_precede = |item: &&&Item| {
        is_future(&item.imports[0])
            || !is_future(import) && (import.from.is_some() || item.imports[0].from.is_none())
    };
    let line = import.statement();
    let next = imports.first().filter(|_| !is_future(import)).copied().or(code.first());
    match (imports.iter().rfind(may_precede), next) {
        (Some(last), _) => splices.replace(last.end..last.end, format!("\n{line}")),
        (None, Some(next)) => {
            let gap = match next.kind {
                Kind::Import => "\n",
                Kind::Function | Kind::Class => "\n\n\n",
                _ => "\n\n",
            };
            splices.replace(next.comment..next.comment, line + gap);
        }
        (None, None) => placing::append_to_bare_file(file, &line, &mut splices),
    }
    splices
}
