//! What the Go and the Python editor have in common: their result, their refusals, and the ways
//! in which models wrap and abridge code.

use fixbay_sandboxes::SandboxError;

/// What follows the dots in a comment that stands for code left out.
const ELISION_WORDS: [&str; 7] =
    ["existing", "rest of", "unchanged", "same as", "remaining", "other ", "previous"];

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
    #[error("`code` may have {0} MB; send it in parts")]
    TooLarge(usize),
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
    #[error(
        "`{name}` came with {sign}, but what you send replaces all of it. Send it in full, or use \
         edit_file to change a part"
    )]
    Abridged { name: String, sign: String },
    #[error("{0}")]
    Other(String),
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
}

pub struct Edited {
    pub text: String,
    /// What the diff does not show and the agent should know.
    pub notes: Vec<String>,
}

pub fn is_elision(comment: &str) -> bool {
    let text = comment.trim_matches(['/', '*', '#', ' ']).to_lowercase().replace('…', "...");
    let words = text.trim_matches(['.', ' ', '(', ')', '[', ']']);
    let has_dots = text.starts_with("...") || text.ends_with("...");
    has_dots && (words.is_empty() || ELISION_WORDS.iter().any(|sign| words.contains(sign)))
}

/// What is inside the Markdown fences, if there are any. What is dropped leaves blank lines, so
/// that an error's line number is that of the text as sent.
pub fn without_fences(code: &str) -> String {
    let is_fence = |line: &str| line.trim_start().starts_with("```");
    if !code.lines().any(is_fence) {
        return code.into();
    }
    // A fence with a language always opens, which also covers one that is stuttered.
    let only_closes = code.lines().filter(|line| is_fence(line)).map(str::trim).eq(["```"]);
    let mut inside = only_closes && !is_fence(code.trim_start());
    let lines = code.lines().map(|line| {
        if is_fence(line) {
            inside = !inside || !line.trim().trim_start_matches('`').is_empty();
        }
        if inside && !is_fence(line) { line } else { "" }
    });
    lines.collect::<Vec<_>>().join("\n")
}
