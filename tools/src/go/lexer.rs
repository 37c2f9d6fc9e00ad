//! Go's tokens, with the semicolons that Go inserts. It never fails: bad input gives odd tokens.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An identifier or a keyword.
    Word,
    /// A number, a rune or a string.
    Literal,
    Comment,
    Open,
    Close,
    /// A written semicolon, or an inserted one, whose text is empty.
    End,
    Operator,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub start: usize,
    pub text: &'a str,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end()
    }
}

pub struct Lexer<'a> {
    source: &'a str,
    at: usize,
    /// Whether a line break here would end a statement.
    may_end: bool,
}

impl<'a> Lexer<'a> {
    pub fn new(source: &'a str) -> Self {
        let at = if source.starts_with('\u{feff}') { 3 } else { 0 };
        Self { source, at, may_end: false }
    }

    fn take(&mut self, kind: Kind, length: usize) -> Token<'a> {
        let start = self.at;
        self.at = self.source.ceil_char_boundary(start + length);
        let text = &self.source[start..self.at];
        self.may_end = match kind {
            Kind::Word => !continues_statement(text),
            Kind::Literal | Kind::Close => true,
            Kind::Operator => matches!(text, "++" | "--"),
            Kind::Comment => self.may_end,
            Kind::Open | Kind::End => false,
        };
        Token { kind, start, text }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let bytes = self.source.as_bytes();
        while let Some(b' ' | b'\t' | b'\r' | b'\n') = bytes.get(self.at) {
            if bytes[self.at] == b'\n' && self.may_end {
                return Some(self.take(Kind::End, 0));
            }
            self.at += 1;
        }
        let rest = &bytes[self.at..];
        let through = |from: usize, end: &[u8]| {
            memchr::memmem::find(&rest[from..], end).map_or(rest.len(), |at| from + at + end.len())
        };
        let (kind, length) = match rest {
            [] => return self.may_end.then(|| self.take(Kind::End, 0)),
            [b'/', b'/', ..] => {
                let line = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
                (Kind::Comment, line.strip_suffix(b"\r").unwrap_or(line).len())
            }
            [b'/', b'*', ..] => match through(2, b"*/") {
                length if self.may_end && rest[..length].contains(&b'\n') => (Kind::End, 0),
                length => (Kind::Comment, length),
            },
            [b'`', ..] => (Kind::Literal, through(1, b"`")),
            [b'"' | b'\'', ..] => (Kind::Literal, quoted_length(rest)),
            // An exponent's sign splits a number in three, which harms nothing here.
            [b'0'..=b'9', ..] => {
                (Kind::Literal, run_length(rest, |byte| is_word_byte(byte) || byte == b'.'))
            }
            [first, ..] if is_word_byte(*first) => (Kind::Word, run_length(rest, is_word_byte)),
            [b'(' | b'[' | b'{', ..] => (Kind::Open, 1),
            [b')' | b']' | b'}', ..] => (Kind::Close, 1),
            [b';', ..] => (Kind::End, 1),
            [b'.', b'.', b'.', ..] => (Kind::Operator, 3),
            [b'+', b'+', ..] | [b'-', b'-', ..] | [b':' | b'=' | b'!' | b'<' | b'>', b'=', ..] => {
                (Kind::Operator, 2)
            }
            _ => (Kind::Operator, 1),
        };
        Some(self.take(kind, length))
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn run_length(bytes: &[u8], belongs: impl Fn(u8) -> bool) -> usize {
    bytes.iter().position(|byte| !belongs(*byte)).unwrap_or(bytes.len())
}

/// An unclosed literal ends with its line.
fn quoted_length(bytes: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'\n' => break,
            b'\\' => at += 2,
            _ if byte == bytes[0] => return at + 1,
            _ => at += 1,
        }
    }
    at.min(bytes.len())
}

/// The keywords after which Go inserts no semicolon.
fn continues_statement(word: &str) -> bool {
    matches!(
        word,
        "case"
            | "chan"
            | "const"
            | "default"
            | "defer"
            | "else"
            | "for"
            | "func"
            | "go"
            | "goto"
            | "if"
            | "import"
            | "interface"
            | "map"
            | "package"
            | "range"
            | "select"
            | "struct"
            | "switch"
            | "type"
            | "var"
    )
}

/// Splits tokens at the separators that lie outside all brackets.
pub fn split_outside_brackets<'t, 'a>(
    tokens: &'t [Token<'a>],
    is_separator: impl Fn(&Token<'a>) -> bool,
) -> impl Iterator<Item = &'t [Token<'a>]> {
    let mut depth = 0;
    tokens.split(move |token| {
        depth += i32::from(token.kind == Kind::Open) - i32::from(token.kind == Kind::Close);
        depth == 0 && is_separator(token)
    })
}

/// The names in `a, b, c` at the start of `tokens`.
pub fn leading_names<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'a str> + 't {
    let mut more = true;
    tokens.chunks(2).map_while(move |pair| {
        let listed = std::mem::replace(&mut more, pair.get(1).is_some_and(|next| next.text == ","));
        (listed && pair[0].kind == Kind::Word).then_some(pair[0].text)
    })
}
