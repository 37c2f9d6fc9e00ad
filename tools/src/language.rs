//! The seam between languages. Tools that serve both ask here, and name neither parser.

use std::ops::Range;
use std::path::PathBuf;

use fixbay_sandboxes::RepoPath;
use fixbay_sandboxes::go::GoEnv;
use fixbay_sandboxes::python::PythonEnv;

use crate::reply::list;
use crate::{go, python};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Language {
    Go,
    Python,
}

/// What the tools that run code need for one base, shared by all its episodes.
#[derive(Clone, Copy)]
pub enum Kit<'a> {
    Go(&'a GoKit),
    Python(&'a PythonEnv),
}

pub struct GoKit {
    pub env: GoEnv,
    /// The file that [`go::index_packages`] filled.
    pub package_index: PathBuf,
    /// A folder for what is learnt about how the base's tests fare.
    pub baseline: PathBuf,
}

impl Language {
    pub fn of(path: &RepoPath) -> Option<Self> {
        match path.name().rsplit_once('.')?.1 {
            "go" => Some(Self::Go),
            "py" | "pyi" => Some(Self::Python),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        ["Go", "Python"][self as usize]
    }

    pub fn is_test(self, path: &RepoPath) -> bool {
        match self {
            Self::Go => go::is_test(path),
            Self::Python => python::is_test(path),
        }
    }

    /// The `code` and `delete` that make `apply_decl_edit` turn one file into another, if any do.
    pub fn fragment_between(self, before: &str, after: &str) -> Option<(String, Vec<String>)> {
        match self {
            Self::Go => go::fragment_between(before, after),
            Self::Python => python::fragment_between(before, after),
        }
    }

    pub fn outline(self, source: &str) -> Outline<'_> {
        match self {
            Self::Go => Outline::Go(go::Outline::of(source)),
            Self::Python => Outline::Python(python::Outline::of(source)),
        }
    }
}

pub enum Outline<'a> {
    Go(go::Outline<'a>),
    Python(python::Outline<'a>),
}

impl Outline<'_> {
    /// Every declared name, a method as `Type.name`.
    pub fn names(&self) -> Vec<String> {
        match self {
            Self::Go(outline) => outline.names().map(String::from).collect(),
            Self::Python(outline) => outline.names(),
        }
    }

    /// For each declaration that `symbol` can mean, the stretches of source that show it in a form
    /// that could be written back.
    pub fn excerpts(&self, symbol: &str) -> Vec<Vec<Range<usize>>> {
        match self {
            Self::Go(outline) => {
                let names = outline.names_matching(symbol);
                let units = outline
                    .units()
                    .filter(|(_, unit)| unit.names.iter().any(|name| names.contains(&&**name)));
                units.map(|(holder, unit)| outline.excerpt(holder, unit)).collect()
            }
            Self::Python(outline) => {
                let declarations = outline.declarations();
                let excerpt = |(_, item): (_, &python::Item)| {
                    let around = declarations
                        .iter()
                        .filter(|(_, it)| it.start < item.start && item.code_end <= it.code_end);
                    around.map(|(_, class)| class.head..class.body).chain([item.range()]).collect()
                };
                outline.find(symbol).into_iter().map(excerpt).collect()
            }
        }
    }

    /// Each declaration's code, and a line that describes it.
    pub(crate) fn signatures(&self) -> Vec<(Range<usize>, String)> {
        let squeeze = |code: &str| code.split_whitespace().take(200).collect::<Vec<_>>().join(" ");
        match self {
            Self::Go(outline) => {
                let describe = |item: &go::Item| {
                    let code = &outline.source[item.start..item.code_end];
                    match item.members.is_some()
                        || matches!(item.keyword, go::Keyword::Var | go::Keyword::Const)
                    {
                        true => format!("{} {}", item.keyword.as_str(), item.names.join(", ")),
                        false => squeeze(code.split_once(" {").map_or(code, |(head, _)| head)),
                    }
                };
                outline
                    .declarations
                    .iter()
                    .map(|item| (item.start..item.code_end, describe(item)))
                    .collect()
            }
            Self::Python(outline) => {
                let describe = |(classes, item): (String, &python::Item)| {
                    let text = match item.kind {
                        python::Kind::Docstring => return None,
                        python::Kind::Assignment => format!("{} =", item.names.join(", ")),
                        _ => squeeze(outline.source[item.start..item.body].trim_end_matches(':')),
                    };
                    Some((
                        item.start..item.code_end,
                        " ".repeat(classes.matches('.').count()) + &text,
                    ))
                };
                outline.declarations().into_iter().filter_map(describe).collect()
            }
        }
    }

    /// Where the declaration at a byte starts, and its name.
    pub(crate) fn enclosing(&self, at: usize) -> Option<(usize, String)> {
        match self {
            Self::Go(outline) => {
                outline.enclosing(at).map(|item| (item.start, list(&item.names, 3)))
            }
            Self::Python(outline) => outline.enclosing(at).map(|(name, item)| (item.start, name)),
        }
    }
}
