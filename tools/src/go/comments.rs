//! Which doc comment and directives a replaced declaration ends up with.

use super::Item;
use super::lexer::Lexer;
use crate::splice::with_lf;

/// The comments of an item's doc, with LF line ends.
pub fn doc_of(source: &str, item: &Item) -> Vec<String> {
    Lexer::new(&source[item.doc..item.start]).map(|comment| with_lf(comment.text)).collect()
}

/// Prose and directives are kept apart: rewording a comment must not lose a `//go:embed`.
pub fn merge(old: &[String], new: &[String]) -> Vec<String> {
    let only = |comments: &[String], directives: bool| -> Vec<String> {
        comments.iter().filter(|comment| is_directive(comment) == directives).cloned().collect()
    };
    match (only(new, false).is_empty(), only(new, true).is_empty()) {
        (true, true) => old.into(),
        (false, false) => new.into(),
        (true, false) if only(old, true) == new => old.into(),
        (false, true) if only(old, false) == new => old.into(),
        (true, false) => join(only(old, false), new.into()),
        (false, true) => join(new.into(), only(old, true)),
    }
}

/// gofmt wants an empty comment line between the two.
fn join(mut prose: Vec<String>, directives: Vec<String>) -> Vec<String> {
    if !directives.is_empty() && prose.last().is_some_and(|last| last != "//") {
        prose.push("//".into());
    }
    [prose, directives].concat()
}

/// A doc comment to stand before code that is indented by `indent`.
pub fn render(comments: &[String], indent: &str) -> String {
    comments.iter().map(|comment| format!("{comment}\n{indent}")).collect()
}

/// Go's own rule: `//tool:name` with no space, and three older forms.
fn is_directive(comment: &str) -> bool {
    let Some(text) = comment.strip_prefix("//") else { return false };
    let plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    ["line ", "extern ", "export "].iter().any(|form| text.starts_with(form))
        || text.split_once(':').is_some_and(|(tool, name)| {
            !tool.is_empty() && tool.chars().all(plain) && name.starts_with(plain)
        })
}
