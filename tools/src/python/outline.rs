//! Where a Python file's declarations are, and what they are called.

use std::ops::Range;

use ruff_python_ast::token::{Token, TokenKind};
use ruff_python_ast::{Decorator, ExceptHandler, Expr, PySourceType, Stmt};
use ruff_text_size::Ranged;

use super::imports::Import;
use crate::splice::indentation;

/// Larger files are generated ones, and are treated as plain text.
pub const MAX_SOURCE_BYTES: usize = 2 << 20;

/// Freeing a syntax tree recurses, and a byte of source can add a level to it.
const STACK_BYTES_A_BYTE: usize = 256;

/// Python's own limit on indentation.
const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Function,
    Class,
    Assignment,
    /// Named `__doc__`.
    Docstring,
    Import,
    /// `pass` or `...`.
    Placeholder,
    Other,
}

/// A statement. Positions are in bytes, and `comment <= start <= head <= body <= code_end <= end`.
#[derive(Clone, Debug)]
pub struct Item {
    pub kind: Kind,
    /// What it declares, without the names of the classes around it.
    pub names: Vec<String>,
    /// Where the comment lines right above it start.
    pub comment: usize,
    pub start: usize,
    /// After the decorators.
    pub head: usize,
    /// After the colon of a function or class.
    pub body: usize,
    pub code_end: usize,
    /// After the comments that follow on its last line or inside its block.
    pub end: usize,
    pub decorators: Vec<Range<usize>>,
    pub first_parameter: Option<String>,
    /// A function whose body is `...`, with or without a docstring.
    pub is_elided: bool,
    pub imports: Vec<Import>,
    /// A class's statements, or those in the branches of an `if`, `try` or `with`.
    pub children: Vec<Item>,
}

impl Item {
    pub fn range(&self) -> Range<usize> {
        self.comment..self.end
    }
}

/// The statements of one scope, with those under a condition in their place.
pub fn members(block: &[Item]) -> Vec<&Item> {
    let each = |item| match item {
        &Item { kind: Kind::Other, ref children, .. } if !children.is_empty() => members(children),
        _ => vec![item],
    };
    block.iter().flat_map(each).collect()
}

#[derive(Debug, Default)]
pub struct Outline<'a> {
    pub source: &'a str,
    pub statements: Vec<Item>,
    /// The first syntax error: where it is, and what.
    pub fault: Option<(usize, String)>,
    tokens: Vec<Token>,
}

fn span(node: &impl Ranged) -> Range<usize> {
    node.start().to_usize()..node.end().to_usize()
}

impl<'a> Outline<'a> {
    pub fn of(source: &'a str) -> Self {
        if source.len() > MAX_SOURCE_BYTES {
            let fault = Some((0, format!("it is larger than {} MB", MAX_SOURCE_BYTES >> 20)));
            return Self { source, fault, ..Self::default() };
        }
        let stack = source.len() * STACK_BYTES_A_BYTE + (1 << 20);
        stacker::maybe_grow(stack, stack, || {
            let parsed = ruff_python_parser::parse_unchecked_source(source, PySourceType::Python);
            let fault = parsed
                .errors()
                .first()
                .map(|it| (it.location.start().to_usize(), it.error.to_string()));
            let mut outline =
                Self { source, fault, tokens: parsed.tokens().to_vec(), statements: Vec::new() };
            outline.statements = outline.block(parsed.suite(), true, 0);
            outline
        })
    }

    fn block(&self, statements: &[Stmt], is_scope: bool, depth: usize) -> Vec<Item> {
        let statements = statements.iter().enumerate().filter(|_| depth < MAX_DEPTH);
        statements.map(|(index, it)| self.item(it, is_scope && index == 0, depth + 1)).collect()
    }

    fn item(&self, statement: &Stmt, is_first: bool, depth: usize) -> Item {
        let Range { start, end: code_end } = span(statement);
        let mut item = Item {
            kind: Kind::Other,
            names: Vec::new(),
            comment: self.comment_start(start),
            start,
            head: start,
            body: code_end,
            code_end,
            end: self.comment_end(start, code_end),
            decorators: Vec::new(),
            first_parameter: None,
            is_elided: false,
            imports: Import::all_in(statement),
            children: Vec::new(),
        };
        let branches = |blocks: Vec<&[Stmt]>| {
            blocks.into_iter().flat_map(|it| self.block(it, false, depth)).collect()
        };
        match statement {
            Stmt::FunctionDef(function) => {
                (item.kind, item.names) = (Kind::Function, vec![function.name.to_string()]);
                item.first_parameter =
                    function.parameters.iter().next().map(|it| it.name().to_string());
                item.is_elided = matches!(&function.body[..], [Stmt::Expr(last)] | [Stmt::Expr(_), Stmt::Expr(last)] if last.value.is_ellipsis_literal_expr());
                self.find_header(&mut item, &function.decorator_list, &function.body);
            }
            Stmt::ClassDef(class) => {
                (item.kind, item.names) = (Kind::Class, vec![class.name.to_string()]);
                item.children = self.block(&class.body, true, depth);
                self.find_header(&mut item, &class.decorator_list, &class.body);
            }
            Stmt::Assign(assign) => {
                item.names = assign.targets.iter().flat_map(bound_names).collect()
            }
            Stmt::AnnAssign(assign) => item.names = bound_names(&assign.target),
            Stmt::TypeAlias(alias) => item.names = bound_names(&alias.name),
            Stmt::Import(_) | Stmt::ImportFrom(_) => item.kind = Kind::Import,
            Stmt::Expr(it) if is_first && it.value.is_string_literal_expr() => {
                (item.kind, item.names) = (Kind::Docstring, vec!["__doc__".into()]);
            }
            Stmt::Expr(it) if it.value.is_ellipsis_literal_expr() => item.kind = Kind::Placeholder,
            Stmt::Pass(_) => item.kind = Kind::Placeholder,
            Stmt::If(it) => {
                let others = it.elif_else_clauses.iter().map(|clause| &clause.body[..]);
                item.children = branches([&it.body[..]].into_iter().chain(others).collect());
            }
            Stmt::Try(it) => {
                let handlers = it
                    .handlers
                    .iter()
                    .map(|ExceptHandler::ExceptHandler(handler)| &handler.body[..]);
                let blocks = [&it.body[..]]
                    .into_iter()
                    .chain(handlers)
                    .chain([&it.orelse[..], &it.finalbody]);
                item.children = branches(blocks.collect());
            }
            Stmt::With(it) => item.children = branches(vec![&it.body]),
            _ => {}
        }
        if item.kind == Kind::Other && !item.names.is_empty() {
            item.kind = Kind::Assignment;
        }
        item
    }

    fn find_header(&self, item: &mut Item, decorators: &[Decorator], body: &[Stmt]) {
        item.decorators = decorators.iter().map(span).collect();
        let after = item.decorators.last().map_or(item.start, |last| last.end);
        let header = self.tokens_in(after..body.first().map_or(item.code_end, |it| span(it).start));
        let keyword = header
            .iter()
            .find(|it| matches!(it.kind(), TokenKind::Async | TokenKind::Def | TokenKind::Class));
        item.head = keyword.map_or(item.start, |it| span(it).start);
        let colon = header.iter().rfind(|it| it.kind() == TokenKind::Colon);
        item.body = colon.map_or(item.code_end, |it| span(it).end).max(item.head);
    }

    /// The tokens that start in a stretch of the source.
    pub(super) fn tokens_in(&self, range: Range<usize>) -> &[Token] {
        let [first, last] = [range.start, range.end]
            .map(|at| self.tokens.partition_point(|it| span(it).start < at));
        &self.tokens[first..last.max(first)]
    }

    /// Whether a stretch of code uses a name.
    pub(super) fn mentions(&self, range: Range<usize>, name: &str) -> bool {
        self.tokens_in(range)
            .iter()
            .any(|it| it.kind() == TokenKind::Name && self.source[span(it)] == *name)
    }

    pub(super) fn comments_in(&self, range: Range<usize>) -> impl Iterator<Item = &'a str> {
        let comments = self.tokens_in(range).iter().filter(|it| it.kind() == TokenKind::Comment);
        comments.map(|it| &self.source[span(it)])
    }

    /// Comments and line ends, which lie between statements.
    fn is_filler(token: &&Token) -> bool {
        token.kind().is_trivia()
            || matches!(token.kind(), TokenKind::Newline | TokenKind::Indent | TokenKind::Dedent)
    }

    fn comment_start(&self, start: usize) -> usize {
        let before = self.tokens_in(0..start).iter().rev().take_while(Self::is_filler);
        let mut reached = start;
        for comment in before.filter(|it| it.kind() == TokenKind::Comment).map(span) {
            let indent = indentation(self.source, comment.start);
            // The interpreter's line and the encoding's belong to the file.
            let is_attached = self.source[comment.end..reached].matches('\n').count() == 1
                && matches!(
                    self.source[..comment.start - indent.len()].chars().next_back(),
                    None | Some('\n')
                )
                && !self.source[comment.clone()].starts_with("#!")
                && indent == indentation(self.source, start)
                && !self.source[comment.clone()].contains("coding:");
            if !is_attached {
                break;
            }
            reached = comment.start;
        }
        reached
    }

    fn comment_end(&self, start: usize, code_end: usize) -> usize {
        let after = self.tokens_in(code_end..usize::MAX).iter().take_while(Self::is_filler);
        let belongs = |comment: &Range<usize>| {
            !self.source[code_end..comment.start].contains('\n')
                || indentation(self.source, comment.start).len()
                    > indentation(self.source, start).len()
        };
        let comments = after.filter(|it| it.kind() == TokenKind::Comment).map(span);
        comments.take_while(belongs).last().map_or(code_end, |comment| comment.end)
    }

    /// Every named statement in the file's order, with the classes around it as `A.B.`.
    pub fn declarations(&self) -> Vec<(String, &Item)> {
        fn walk<'i>(block: &'i [Item], prefix: &str, found: &mut Vec<(String, &'i Item)>) {
            for item in members(block).into_iter().filter(|item| !item.names.is_empty()) {
                found.push((prefix.into(), item));
                walk(&item.children, &format!("{prefix}{}.", item.names[0]), found);
            }
        }
        let mut found = Vec::new();
        walk(&self.statements, "", &mut found);
        found
    }

    pub fn names(&self) -> Vec<String> {
        let declarations =
            self.declarations().into_iter().filter(|(_, item)| item.kind != Kind::Docstring);
        declarations
            .flat_map(|(prefix, item)| item.names.iter().map(move |name| format!("{prefix}{name}")))
            .collect()
    }

    /// What `symbol` can mean, with each one's whole name: `f`, `C.m`, `C::m`, or a bare method name.
    pub fn find(&self, symbol: &str) -> Vec<(String, &Item)> {
        let head = symbol.split(['(', '[']).next().unwrap_or_default().replace("::", ".");
        let wanted = head.split_whitespace().last().unwrap_or_default().trim_end_matches(':');
        let named: Vec<_> = (self.declarations().into_iter())
            .flat_map(|(prefix, item)| {
                item.names.iter().map(move |name| (format!("{prefix}{name}"), item))
            })
            .collect();
        let is_exact = named.iter().any(|(name, _)| name == wanted);
        let ending = format!(".{wanted}");
        named
            .into_iter()
            .filter(|(name, _)| if is_exact { name == wanted } else { name.ends_with(&ending) })
            .collect()
    }

    /// The innermost declaration at a byte, with its whole name.
    pub fn enclosing(&self, at: usize) -> Option<(String, &Item)> {
        let (mut block, mut found) = (&self.statements[..], None::<(String, &Item)>);
        while let Some(item) =
            block.get(block.partition_point(|it| it.end <= at)).filter(|it| it.comment <= at)
        {
            let is_member_value = found.is_some() && item.kind == Kind::Assignment;
            if !item.names.is_empty() && item.kind != Kind::Docstring && !is_member_value {
                let prefix = found.map(|(name, _)| name + ".").unwrap_or_default();
                found = Some((prefix + &item.names.join(", "), item));
            }
            block = &item.children;
        }
        found
    }
}

fn bound_names(target: &Expr) -> Vec<String> {
    let name = |target: &Expr| {
        let plain = target.as_starred_expr().map_or(target, |starred| &starred.value);
        plain.as_name_expr().map(|name| name.id.to_string())
    };
    match target {
        Expr::Tuple(tuple) => tuple.elts.iter().filter_map(name).collect(),
        Expr::List(list) => list.elts.iter().filter_map(name).collect(),
        _ => name(target).into_iter().collect(),
    }
}
