//! Where Go code ends in a model's answer.

use super::lexer::{Kind, Lexer};

/// The first three backticks that are in no comment and no quoted string. Anywhere else they are
/// not Go, so they are a Markdown fence.
pub fn next_fence(code: &str) -> Option<usize> {
    let mut quoted = Lexer::new(code)
        .filter(|it| it.kind == Kind::Comment || it.text.starts_with(['"', '\'']))
        .peekable();
    memchr::memmem::find_iter(code.as_bytes(), "```").find(|at| {
        while quoted.next_if(|token| token.end() <= *at).is_some() {}
        quoted.peek().is_none_or(|token| token.start > *at)
    })
}
