//! Where a Go file's declarations are, and what they are called.

use std::ops::Range;

use super::lexer::{Kind, Lexer, Token, leading_names, split_outside_brackets};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyword {
    Import,
    Const,
    Var,
    Type,
    Func,
}

impl Keyword {
    const ALL: [Self; 5] = [Self::Import, Self::Const, Self::Var, Self::Type, Self::Func];

    fn parse(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|keyword| keyword.as_str() == word)
    }

    pub fn as_str(self) -> &'static str {
        ["import", "const", "var", "type", "func"][self as usize]
    }
}

/// A declaration, a parenthesised group, or one member of a group. Positions are in bytes, and
/// `doc <= start <= body <= code_end <= end`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub keyword: Keyword,
    /// A method is `Type.Name`, an import is its path, and a group has all its members' names.
    pub names: Vec<String>,
    /// Where the doc comment starts.
    pub doc: usize,
    pub start: usize,
    /// After the keyword, which a member does not have.
    pub body: usize,
    pub code_end: usize,
    /// After any comment that follows on the last line.
    pub end: usize,
    pub members: Option<Vec<Item>>,
    /// A group of constants whose values depend on their order.
    pub is_sequence: bool,
}

impl Item {
    pub fn range(&self) -> Range<usize> {
        self.doc..self.end
    }

    pub fn is_member(&self) -> bool {
        self.start == self.body
    }

    /// A group's members, or else the item itself.
    pub fn leaves(&self) -> &[Item] {
        self.members.as_deref().unwrap_or(std::slice::from_ref(self))
    }

    /// What can be replaced on its own: a sequence as a whole, other groups member by member.
    pub fn units(&self) -> &[Item] {
        if self.is_sequence { std::slice::from_ref(self) } else { self.leaves() }
    }
}

#[derive(Debug, Default)]
pub struct Outline<'a> {
    pub source: &'a str,
    pub package: &'a str,
    /// The end of the package clause and of any comment on its line.
    pub package_end: usize,
    pub imports: Vec<Item>,
    pub declarations: Vec<Item>,
    /// Where the first thing is that is no declaration, or a bracket without its partner.
    pub fault: Option<usize>,
    pub(super) comments: Vec<Range<usize>>,
}

impl<'a> Outline<'a> {
    pub fn of(source: &'a str) -> Self {
        let strict = Self::read(source, false, false);
        match strict.fault {
            None => strict,
            fault => Self { fault, ..Self::read(source, false, true) },
        }
    }

    /// Reads no further than the imports.
    pub fn header(source: &'a str) -> Self {
        Self::read(source, true, false)
    }

    /// When `recovering`, a keyword at the margin starts a declaration whatever is still open, so
    /// that one missing brace does not hide the rest of the file.
    fn read(source: &'a str, header_only: bool, recovering: bool) -> Self {
        let mut outline = Self { source, ..Self::default() };
        let mut statement: Vec<Token> = Vec::new();
        let mut open: Vec<Token> = Vec::new();
        for token in Lexer::new(source) {
            if recovering
                && Keyword::parse(token.text).is_some()
                && source[..token.start].ends_with('\n')
            {
                open.clear();
                outline.add(&mut statement);
            }
            match token.kind {
                Kind::Comment => outline.comments.push(token.range()),
                Kind::End if open.is_empty() => outline.add(&mut statement),
                _ if header_only
                    && statement.is_empty()
                    && !matches!(token.text, "package" | "import") =>
                {
                    break;
                }
                _ => statement.push(token),
            }
            if token.kind == Kind::Open {
                open.push(token);
            } else if token.kind == Kind::Close
                && !matches!(
                    (open.pop().map(|it| it.text), token.text),
                    (Some("("), ")") | (Some("["), "]") | (Some("{"), "}")
                )
            {
                outline.fault.get_or_insert(token.start);
            }
        }
        outline.fault = outline.fault.or(statement.first().map(|unfinished| unfinished.start));
        outline.add(&mut statement);
        outline
    }

    fn add(&mut self, statement: &mut Vec<Token<'a>>) {
        while statement.pop_if(|last| last.kind == Kind::End).is_some() {}
        match &statement[..] {
            [] => {}
            [keyword, name] if keyword.text == "package" => {
                if self.package.is_empty() {
                    (self.package, self.package_end) =
                        (name.text, self.line_comment_end(name.end()));
                }
            }
            [first, rest @ ..] => match Keyword::parse(first.text)
                .and_then(|keyword| self.item(keyword, first.start, rest))
            {
                Some(item) if item.keyword == Keyword::Import => self.imports.push(item),
                Some(item) => self.declarations.push(item),
                None => drop(self.fault.get_or_insert(first.start)),
            },
        }
        statement.clear();
    }

    /// `tokens` are those after the keyword.
    fn item(&self, keyword: Keyword, start: usize, tokens: &[Token]) -> Option<Item> {
        let (body, code_end) = (tokens.first()?.start, tokens.last()?.end());
        let (mut members, mut is_sequence) = (None, false);
        let names = match tokens {
            [open, inside @ .., close]
                if keyword != Keyword::Func
                    && start < body
                    && (open.text, close.text) == ("(", ")") =>
            {
                let specs: Vec<_> = split_outside_brackets(inside, |it| it.kind == Kind::End)
                    .filter(|it| !it.is_empty())
                    .collect();
                let has = |spec: &[Token], text| spec.iter().any(|token| token.text == text);
                is_sequence = keyword == Keyword::Const
                    && specs.iter().any(|it| has(it, "iota") || !has(it, "="));
                let items = specs.iter().map(|spec| self.item(keyword, spec[0].start, spec));
                members
                    .insert(items.collect::<Option<Vec<_>>>()?)
                    .iter()
                    .flat_map(|it| it.names.clone())
                    .collect()
            }
            _ => Some(names(keyword, tokens)?).filter(|names| !names.is_empty())?,
        };
        let (doc, end) = (self.doc_start(start), self.line_comment_end(code_end));
        Some(Item { keyword, names, doc, start, body, code_end, end, members, is_sequence })
    }

    /// A doc comment is a run of comments, on lines of their own, with no blank line after it.
    fn doc_start(&self, start: usize) -> usize {
        let earlier =
            &self.comments[..self.comments.partition_point(|comment| comment.end <= start)];
        let (mut doc, mut reached) = (start, start);
        for comment in earlier.iter().rev() {
            let gap = &self.source[comment.end..reached];
            if !gap.trim_start().is_empty() || gap.matches('\n').count() > 1 {
                break;
            }
            reached = comment.start;
            let before = self.source[..reached].trim_end_matches([' ', '\t', '\u{feff}']);
            if before.is_empty() || before.ends_with('\n') {
                doc = reached;
            }
        }
        doc
    }

    fn line_comment_end(&self, code_end: usize) -> usize {
        let later =
            &self.comments[self.comments.partition_point(|comment| comment.start < code_end)..];
        let mut end = code_end;
        for comment in later {
            if !self.source[end..comment.start].trim_start_matches([' ', '\t']).is_empty() {
                break;
            }
            end = comment.end;
        }
        end
    }

    /// Every unit, with the declaration that holds it (itself, outside a group).
    pub fn units(&self) -> impl Iterator<Item = (&Item, &Item)> {
        self.declarations
            .iter()
            .flat_map(|holder| holder.units().iter().map(move |unit| (holder, unit)))
    }

    /// The names that `symbol` can mean: `F`, `T.M`, `(*T).M`, `(t T[K]) M`, or a bare method name.
    pub fn names_matching(&self, symbol: &str) -> Vec<&str> {
        let tokens: Vec<_> =
            Lexer::new(symbol).filter(|it| it.kind != Kind::End && it.text != ".").collect();
        let tokens = match &tokens[..] {
            [first, rest @ ..] if Keyword::parse(first.text).is_some() => rest,
            [first, rest @ ..] if first.text == "*" => rest,
            all => all,
        };
        let wanted = match tokens {
            [owner, .., name] if owner.kind == Kind::Word && name.kind == Kind::Word => {
                format!("{}.{}", owner.text, name.text)
            }
            _ => function_name(tokens).unwrap_or_default(),
        };
        let unqualified = wanted.strip_prefix(&format!("{}.", self.package)).unwrap_or_default();
        let method = format!(".{wanted}");
        let tests: [&dyn Fn(&str) -> bool; 3] =
            [&|name| name == wanted, &|name| name == unqualified, &|name| name.ends_with(&method)];
        let mut found =
            tests.iter().map(|test| self.names().filter(|name| test(name)).collect::<Vec<_>>());
        let mut names = found.find(|names| !names.is_empty()).unwrap_or_default();
        names.dedup();
        names
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.declarations.iter().flat_map(|item| &item.names).map(String::as_str)
    }

    /// The stretches of source that show a unit as a declaration that could be written back.
    pub fn excerpt(&self, holder: &Item, unit: &Item) -> Vec<Range<usize>> {
        if unit.is_member() {
            vec![holder.start..holder.body + 1, unit.range(), holder.code_end - 1..holder.code_end]
        } else {
            vec![unit.range()]
        }
    }

    /// The declaration or group member at a byte.
    pub fn enclosing(&self, at: usize) -> Option<&Item> {
        fn find(items: &[Item], at: usize) -> Option<&Item> {
            items.get(items.partition_point(|item| item.end <= at)).filter(|item| item.doc <= at)
        }
        find(find(&self.declarations, at)?.leaves(), at)
    }

    /// Each import, with the name written before its path, if any.
    pub fn imported(&self) -> impl Iterator<Item = (Option<&'a str>, &str)> {
        self.imports.iter().flat_map(Item::leaves).map(|item| {
            let first = Lexer::new(&self.source[item.body..item.code_end]).next();
            (first.filter(|it| it.kind != Kind::Literal).map(|it| it.text), item.names[0].as_str())
        })
    }
}

fn names(keyword: Keyword, tokens: &[Token]) -> Option<Vec<String>> {
    Some(match (keyword, tokens) {
        (Keyword::Func, _) => vec![function_name(tokens)?],
        (Keyword::Import, [path] | [_, path])
            if path.text.len() > 2 && path.text.ends_with(['"', '`']) =>
        {
            vec![path.text.trim_matches(['"', '`']).into()]
        }
        (Keyword::Import, _) => return None,
        _ => leading_names(tokens).map(String::from).collect(),
    })
}

fn function_name(tokens: &[Token]) -> Option<String> {
    if tokens.first()?.kind == Kind::Word {
        return Some(tokens[0].text.into());
    }
    let receiver = split_outside_brackets(tokens, |it| it.kind == Kind::Close).next()?;
    let name = tokens.get(receiver.len() + 1).filter(|it| it.kind == Kind::Word)?;
    let owner = receiver
        .iter()
        .take_while(|it| it.text != "[")
        .filter(|it| it.kind == Kind::Word)
        .last()?;
    Some(format!("{}.{}", owner.text, name.text))
}

/// Each test's name and code.
pub fn test_functions(source: &str) -> Vec<(String, String)> {
    let is_test = |name: &str| {
        name != "TestMain"
            && !name.contains('.')
            && ["Test", "Example", "Fuzz"].iter().any(|it| name.starts_with(it))
    };
    let functions = Outline::of(source)
        .declarations
        .into_iter()
        .filter(|it| it.keyword == Keyword::Func && is_test(&it.names[0]));
    functions
        .map(|it| (it.names[0].clone(), source[it.start..it.code_end].replace('\r', "")))
        .collect()
}
