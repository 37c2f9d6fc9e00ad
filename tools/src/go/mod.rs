//! Reading and editing Go source by declaration.
//!
//! Declarations are found from tokens and brackets alone, so syntax that a later Go adds inside
//! them needs no change here. The task's own gofmt judges whether new code parses.

mod comments;
mod editor;
mod fences;
mod formatting;
mod fragment;
mod graph;
mod imports;
mod lexer;
mod outline;
mod placing;
mod resolver;
mod scopes;
mod slips;

pub use self::editor::{Editor, Gofmt};
pub use self::fences::next_fence;
pub use self::fragment::fragment_between;
pub use self::graph::{
    Graph, embedding_package, is_listed, is_source, is_test, module_directive, modules, target,
};
pub use self::lexer::{Kind as TokenKind, Lexer, Token};
pub use self::outline::{Item, Keyword, Outline, test_functions};
pub use self::resolver::{Resolver, index_packages};
pub use self::scopes::qualifiers;
use crate::declarations::EditError;
