//! Which `x` in `x.Y` must be a package, because nothing in the file declares it where it stands.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::Outline;
use super::lexer::{Kind, Lexer, Token, leading_names, split_outside_brackets};

/// Each such `x`, with every `Y` selected from it.
pub fn qualifiers<'a>(outline: &Outline<'a>) -> BTreeMap<&'a str, BTreeSet<&'a str>> {
    let top_level: HashSet<&str> = outline.names().collect();
    let mut found: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for declaration in &outline.declarations {
        let code = &outline.source[declaration.start..declaration.code_end];
        let scopes = Scopes::of(code);
        for (at, window) in scopes.tokens.windows(3).enumerate() {
            let [name, dot, selected] = window else { continue };
            if (name.kind, dot.text, selected.kind) == (Kind::Word, ".", Kind::Word)
                && scopes.text(at.wrapping_sub(1)) != "."
                && !top_level.contains(name.text)
                && !scopes
                    .locals
                    .get(name.text)
                    .is_some_and(|spans| spans.iter().any(|span| span.contains(&at)))
            {
                found.entry(name.text).or_default().insert(selected.text);
            }
        }
    }
    found
}

/// Positions are indices into `tokens`.
struct Scopes<'a> {
    tokens: Vec<Token<'a>>,
    /// For an opening bracket, its partner; for any other token, itself.
    closers: Vec<usize>,
    locals: HashMap<&'a str, Vec<Range<usize>>>,
}

/// The inside of a pair of brackets.
struct Frame {
    end: usize,
    /// Names declared here go out of scope at the next `case`.
    declared: Vec<(usize, usize)>,
    /// While in the header of `if`, `for` or `switch`: where its block opens, and where the whole
    /// statement ends.
    header: Option<(usize, usize)>,
}

impl<'a> Scopes<'a> {
    fn of(code: &'a str) -> Self {
        let tokens: Vec<_> = Lexer::new(code).filter(|token| token.kind != Kind::Comment).collect();
        let mut closers: Vec<usize> = (0..tokens.len()).collect();
        let mut open = Vec::new();
        for (at, token) in tokens.iter().enumerate() {
            match token.kind {
                Kind::Open => open.push(at),
                Kind::Close => open.pop().into_iter().for_each(|opener| closers[opener] = at),
                _ => {}
            }
        }
        let mut scopes = Self { tokens, closers, locals: HashMap::new() };
        scopes.find_locals();
        scopes
    }

    fn text(&self, at: usize) -> &'a str {
        self.tokens.get(at).map_or("", |token| token.text)
    }

    /// The first position from `start`, passing over bracketed stretches, that `stop` accepts or
    /// that closes the enclosing bracket.
    fn seek(&self, start: usize, stop: impl Fn(usize, &Token) -> bool) -> usize {
        let mut at = start;
        while self.tokens.get(at).is_some_and(|token| token.kind != Kind::Close && !stop(at, token))
        {
            at = self.closers[at] + 1;
        }
        at.min(self.tokens.len())
    }

    fn declare(&mut self, name: &'a str, span: Range<usize>) {
        self.locals.entry(name).or_default().push(span);
    }

    fn find_locals(&mut self) {
        let mut frames: Vec<Frame> = Vec::new();
        for at in 0..self.tokens.len() {
            while frames.pop_if(|frame| frame.end <= at).is_some() {}
            match (self.text(at), frames.last_mut()) {
                ("(" | "[" | "{", _) => {
                    frames.push(Frame { end: self.closers[at], declared: Vec::new(), header: None })
                }
                ("func", _) => self.declare_parameters(at),
                ("if" | "for" | "switch", Some(frame)) => frame.header = Some(self.header(at)),
                ("case" | "default", Some(frame)) => {
                    for (name, from) in frame.declared.drain(..) {
                        let spans = self.locals.entry(self.tokens[name].text).or_default();
                        spans
                            .iter_mut()
                            .rev()
                            .find(|span| span.start == from)
                            .into_iter()
                            .for_each(|span| span.end = at);
                    }
                }
                (":=", Some(frame)) => {
                    let header = frame.header.filter(|(block, _)| at < *block);
                    let from = self.seek(at, |at, it| {
                        it.kind == Kind::End
                            || it.text == ":"
                            || header.is_some_and(|it| it.0 == at)
                    });
                    let commas = (1..)
                        .take_while(|step| self.text(at.wrapping_sub(2 * step)) == ",")
                        .count();
                    for name in (0..=commas).filter_map(|step| at.checked_sub(2 * step + 1)) {
                        self.declare(self.text(name), from..header.map_or(frame.end, |it| it.1));
                        frame.declared.extend(header.is_none().then_some((name, from)));
                    }
                }
                ("var" | "const" | "type", Some(frame)) => {
                    let grouped = self.text(at + 1) == "(";
                    let mut spec = at + 1 + usize::from(grouped);
                    loop {
                        let from = self.seek(spec, |_, token| token.kind == Kind::End);
                        for name in (spec..)
                            .step_by(2)
                            .take(leading_names(&self.tokens[spec.min(from)..from]).count())
                        {
                            self.declare(self.text(name), from..frame.end);
                            frame.declared.push((name, from));
                        }
                        spec = from + 1;
                        if !grouped || spec >= self.closers[at + 1] {
                            break;
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// A header can hold braces of its own, as in `range []int{1}`. The block is the first pair
    /// after which the statement is over or goes on with `else`.
    fn header(&self, keyword: usize) -> (usize, usize) {
        let is_block = |at: usize, token: &Token| {
            token.text == "{" && matches!(self.text(self.closers[at] + 1), "" | "}" | "else")
        };
        let block = self.seek(keyword, is_block);
        let end = self.seek(block, |at, token| {
            is_block(at, token) && self.text(self.closers[at] + 1) != "else"
        });
        (block, self.closers.get(end).copied().unwrap_or(end))
    }

    /// The names in a signature's lists are in scope in the body, if there is one.
    fn declare_parameters(&mut self, keyword: usize) {
        let body = self.seek(keyword + 1, |at, token| match token.text {
            "{" => !matches!(self.text(at - 1), "struct" | "interface"),
            text => token.kind == Kind::End || matches!(text, "," | "=" | ":"),
        });
        // After `]`, this is the element type of a composite literal.
        if self.text(body) != "{" || (keyword > 0 && self.text(keyword - 1) == "]") {
            return;
        }
        let mut list = self.seek(keyword, |_, token| token.kind == Kind::Open);
        while list < body {
            let inside = self.tokens.get(list + 1..self.closers[list]).unwrap_or_default();
            let names: Vec<&str> = split_outside_brackets(inside, |token| token.text == ",")
                .filter(|entry| entry.get(1).is_none_or(|next| next.text != "."))
                .filter_map(|entry| Some(entry.first()?.text))
                .collect();
            names.into_iter().for_each(|name| self.declare(name, body..self.closers[body]));
            list = self.seek(self.closers[list] + 1, |_, token| token.kind == Kind::Open);
        }
    }
}
