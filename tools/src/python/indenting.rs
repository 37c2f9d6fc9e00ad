//! Moving sent code to another depth and to the file's own style, without changing what it means.

use std::collections::HashSet;
use std::ops::Range;

use ruff_python_ast::token::TokenKind;
use ruff_text_size::Ranged;

use super::Outline;
use crate::splice::indentation;

/// What the first block in a stretch of code adds to the indentation at its start.
pub fn unit<'a>(outline: &Outline<'a>, range: Range<usize>) -> Option<&'a str> {
    let base = indentation(outline.source, range.start);
    let indent = outline.tokens_in(range).iter().find(|it| it.kind() == TokenKind::Indent)?;
    let deeper = indentation(outline.source, indent.end().to_usize());
    deeper.strip_prefix(base).filter(|unit| !unit.is_empty())
}

/// A stretch of whole statements as it should stand after `target` on a line.
pub fn reindent(sent: &Outline, range: Range<usize>, target: &str, file_unit: &str) -> String {
    let (mut statements, mut literals, mut docstrings) = (HashSet::new(), Vec::new(), Vec::new());
    let mut is_first = true;
    for token in sent.tokens_in(range.clone()).iter().filter(|it| !it.kind().is_trivia()) {
        let span = token.start().to_usize()..token.end().to_usize();
        match token.kind() {
            TokenKind::Indent | TokenKind::Dedent => continue,
            TokenKind::String if is_first => docstrings.push(span.clone()),
            TokenKind::String | TokenKind::FStringMiddle | TokenKind::TStringMiddle => {
                literals.push(span.clone())
            }
            _ => {}
        }
        statements.extend(is_first.then_some(span.start));
        is_first = token.kind() == TokenKind::Newline;
    }
    let holds = |spans: &[Range<usize>], at: usize| {
        spans.get(spans.partition_point(|span| span.end < at)).is_some_and(|span| span.start < at)
    };

    let sent_unit = unit(sent, range.clone()).unwrap_or(file_unit);
    // The indentation of each open block: as sent, and as it should be.
    let mut blocks = vec![(indentation(sent.source, range.start), target.to_owned())];
    let mut lines = sent.source[range.clone()].split_inclusive('\n');
    let mut text = lines.next().unwrap_or_default().to_owned();
    let mut at = range.start + text.len();
    for line in lines {
        let code = line.trim_start_matches([' ', '\t']);
        let indent = &line[..line.len() - code.len()];
        if statements.contains(&(at + indent.len())) && sent_unit != file_unit {
            while blocks.len() > 1 && blocks.last().is_some_and(|(old, _)| old.len() > indent.len())
            {
                blocks.pop();
            }
            if blocks.last().is_some_and(|(old, _)| old.len() < indent.len()) {
                blocks.push((indent, format!("{target}{}", file_unit.repeat(blocks.len()))));
            }
        }
        let block =
            blocks.iter().rev().find_map(|(old, new)| Some((new, indent.strip_prefix(old)?)));
        match block.filter(|_| !holds(&literals, at) && line != "\n") {
            None => text += line,
            // What is left may line up with the line above, so only whole steps are converted.
            Some((new, rest))
                if rest.replace(sent_unit, "").is_empty() && !holds(&docstrings, at) =>
            {
                text += &format!("{new}{}{code}", rest.replace(sent_unit, file_unit));
            }
            Some((new, rest)) => text += &format!("{new}{rest}{code}"),
        }
        at += line.len();
    }
    text
}
