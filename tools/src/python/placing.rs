//! Where a declaration goes in its scope, and what is left when one is taken out.

use std::ops::Range;

use super::indenting::{reindent, unit};
use super::outline::{Item, Kind, Outline, members};
use crate::splice::{Splices, indentation, with_lf};

/// A module, or one class in it.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub file: &'a Outline<'a>,
    pub class: Option<&'a Item>,
}

/// The sent declarations on either side of a new one.
#[derive(Clone, Copy)]
pub struct Neighbours<'a> {
    pub before: &'a [Item],
    pub after: &'a [Item],
}

fn is_block(item: &Item) -> bool {
    matches!(item.kind, Kind::Function | Kind::Class)
}

impl<'a> Scope<'a> {
    pub fn block(self) -> &'a [Item] {
        self.class.map_or(&self.file.statements, |class| &class.children)
    }

    pub fn named(self, name: &str) -> Vec<&'a Item> {
        members(self.block())
            .into_iter()
            .filter(|item| item.names.iter().any(|it| it == name))
            .collect()
    }

    fn unit(self) -> &'a str {
        let own = self.class.and_then(|class| unit(self.file, class.start..class.end));
        own.or_else(|| unit(self.file, 0..self.file.source.len())).unwrap_or("    ")
    }

    /// Sent code, as it should stand where `old` does.
    pub fn fitted(self, sent: &Outline, range: Range<usize>, old: &Item) -> String {
        let step = unit(self.file, old.start..old.end).unwrap_or(self.unit());
        reindent(sent, range, indentation(self.file.source, old.start), step)
    }

    /// The old comment lines above stay, unless new ones were sent.
    pub fn replace(self, old: &Item, sent: &Outline, new: &Item, splices: &mut Splices) {
        let start = if new.comment < new.start { old.comment } else { old.start };
        let keeps_comment = new.end == new.code_end && !is_block(old);
        let range = start..if keeps_comment { old.code_end } else { old.end };
        let text = self.fitted(sent, new.range(), old);
        if with_lf(&self.file.source[range.clone()]) != text {
            splices.replace(range, text);
        }
    }

    /// The line ends and indentation that go between two statements.
    fn gap(self, one: &Item, other: &Item, indent: &str) -> String {
        let blank_lines = match [one, other] {
            pair if pair.into_iter().any(is_block) => 1 + usize::from(self.class.is_none()),
            _ => usize::from(one.kind != other.kind),
        };
        "\n".repeat(blank_lines + 1) + indent
    }

    fn joined(self, sent: &Outline, new: &[&Item], indent: &str) -> String {
        let texts = new.iter().map(|item| reindent(sent, item.range(), indent, self.unit()));
        texts.collect::<Vec<_>>().join(&self.gap(new[0], new[0], indent))
    }

    pub fn insert_beside(
        self,
        old: &Item,
        after: bool,
        sent: &Outline,
        new: &[&Item],
        splices: &mut Splices,
    ) {
        let indent = indentation(self.file.source, old.start);
        let (text, gap) = (self.joined(sent, new, indent), self.gap(old, new[0], indent));
        match after {
            true => splices.replace(old.end..old.end, gap + &text),
            false => splices.replace(old.comment..old.comment, text + &gap),
        }
    }

    /// Adds the copies of a name that the scope does not have yet.
    pub fn insert(
        self,
        sent: &Outline,
        new: &[&Item],
        neighbours: Neighbours,
        splices: &mut Splices,
    ) {
        let block = self.block();
        match self.class {
            Some(class) if block.iter().all(|item| item.kind == Kind::Placeholder) => {
                let indent =
                    format!("{}{}", indentation(self.file.source, class.start), self.unit());
                let text = self.joined(sent, new, &indent);
                let last = &block[block.len() - 1];
                match self.file.source[class.body..last.start].contains('\n') {
                    true => splices.replace(last.start..last.code_end, text),
                    false => {
                        splices.replace(class.body..last.code_end, format!("\n{indent}{text}"))
                    }
                }
            }
            None if block.is_empty() => {
                append_to_bare_file(self.file, &self.joined(sent, new, ""), splices)
            }
            _ => match self.position(sent, new[0], neighbours) {
                0 => self.insert_beside(&block[0], false, sent, new, splices),
                index => self.insert_beside(&block[index - 1], true, sent, new, splices),
            },
        }
    }

    /// How many of the scope's statements come before a new one. A module runs from the top, so a
    /// name goes before its first use and after what it needs itself.
    fn position(self, sent: &Outline, new: &Item, neighbours: Neighbours) -> usize {
        let block = self.block();
        let declares = |holder: &Item, is_wanted: &dyn Fn(&str) -> bool| {
            members(std::slice::from_ref(holder)).into_iter().any(|item| {
                item.names.iter().any(|name| is_wanted(name))
                    || item.imports.iter().any(|it| is_wanted(it.name()))
            })
        };
        let place_of = |item: &Item| {
            block
                .iter()
                .rposition(|it| declares(it, &|name| item.names.iter().any(|it| it == name)))
        };
        let is_alike = |item: &&Item| {
            (item.kind == Kind::Assignment) == (new.kind == Kind::Assignment)
                && item.kind != Kind::Docstring
        };
        let beside = (neighbours
            .before
            .iter()
            .rev()
            .filter(is_alike)
            .find_map(place_of)
            .map(|index| index + 1))
        .or_else(|| neighbours.after.iter().filter(is_alike).find_map(place_of));
        let is_main = |item: &Item| {
            item.kind == Kind::Other && self.file.source[item.start..].starts_with("if __name__")
        };
        let usual = match new.kind {
            Kind::Docstring => return 0,
            // Fields and constants stand above the functions, and their order can matter.
            Kind::Assignment => block.iter().position(|item| is_block(item) || is_main(item)),
            _ => block.iter().position(is_main),
        };
        // A function's body runs later, so only its header counts.
        let runs_now = |item: &Item| {
            item.start..if item.kind == Kind::Function { item.body } else { item.code_end }
        };
        let first_use = block
            .iter()
            .position(|item| new.names.iter().any(|name| self.file.mentions(runs_now(item), name)));
        let last_need = block
            .iter()
            .rposition(|item| declares(item, &|name| sent.mentions(runs_now(new), name)));
        let wanted = beside.or(usual).unwrap_or(block.len()).min(first_use.unwrap_or(usize::MAX));
        wanted.max(last_need.map_or(0, |index| index + 1))
    }
}

/// For a file with no statement to stand beside.
pub fn append_to_bare_file(file: &Outline, text: &str, splices: &mut Splices) {
    let end = file.source.trim_end().len();
    splices
        .replace(end..file.source.len(), format!("{}{text}\n", if end == 0 { "" } else { "\n\n" }));
}

/// Takes a statement out with its lines. A block that would be empty gets `pass`.
pub fn remove(file: &Outline, item: &Item) -> Splices {
    let source = file.source;
    let indent = indentation(source, item.start);
    let (above, below) = (&source[..item.comment - indent.len()], &source[item.end..]);
    let is_code = |token: &&ruff_python_ast::token::Token| {
        !token.kind().is_trivia() && !token.kind().is_any_newline()
    };
    let before = file.tokens_in(0..item.start).iter().rfind(is_code).map(|it| it.kind());
    let after = file.tokens_in(item.code_end..usize::MAX).iter().find(is_code).map(|it| it.kind());
    use ruff_python_ast::token::TokenKind::{Colon, Dedent, Indent, Semi};

    let mut splices = Splices::default();
    match (before, after) {
        (Some(Colon | Semi), _) | (_, Some(Semi)) | (Some(Indent), Some(Dedent) | None) => {
            splices.replace(item.range(), "pass")
        }
        _ => {
            // Of the blank lines on its two sides, the wider gap stays, except at a block's start.
            let gap_above = above.len() - above.trim_end().len();
            let gap_below =
                below[..below.len() - below.trim_start().len()].rfind('\n').map_or(0, |at| at + 1);
            let is_first = before == Some(Indent) || above.is_empty();
            let is_last = below.trim().is_empty() || after == Some(Dedent);
            let range = match above.is_empty() || !is_last && (is_first || gap_above >= gap_below) {
                true => above.len()..item.end + gap_below,
                false => above.len() - gap_above..item.end,
            };
            splices.replace(range, "");
        }
    }
    splices
}
