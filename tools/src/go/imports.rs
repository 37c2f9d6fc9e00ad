//! Brings a file's imports in line with its code after an edit. Imports that stay are not moved.

use super::comments::{doc_of, render};
use super::{Item, Outline, Resolver, qualifiers};
use crate::splice::{Splices, indentation};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Import {
    pub alias: Option<String>,
    pub path: String,
}

impl Import {
    pub fn all_in(outline: &Outline) -> Vec<Self> {
        outline
            .imported()
            .map(|(alias, path)| Self { alias: alias.map(String::from), path: path.into() })
            .collect()
    }

    fn spec(&self) -> String {
        let alias = self.alias.as_ref().map(|alias| format!("{alias} ")).unwrap_or_default();
        format!("{alias}\"{}\"", self.path)
    }

    /// Whether it has an effect even if no code mentions it.
    fn is_implicit(&self) -> bool {
        matches!(self.alias.as_deref(), Some("_" | ".")) || self.path == "C"
    }
}

pub fn is_standard(path: &str) -> bool {
    !path.split('/').next().unwrap_or_default().contains('.')
}

/// Merges the fragment's imports into `text`, adds those it lacks and drops those it does not use.
pub fn settle(
    before: &str,
    mut text: String,
    sent: &Outline,
    resolver: &Resolver,
    notes: &mut Vec<String>,
) -> String {
    let outline = Outline::of(&text);
    let used = qualifiers(&outline);
    let name = |import: &Import| resolver.name_of(import);
    let present = Import::all_in(&outline);

    let mut added: Vec<Import> = Vec::new();
    for import in Import::all_in(sent) {
        let is_there =
            |other: &Import| other.path == import.path && name(other).text == name(&import).text;
        if present.iter().chain(&added).any(is_there) {
        } else if import.is_implicit()
            || !name(&import).is_certain
            || used.contains_key(&*name(&import).text)
        {
            added.push(import);
        } else {
            notes.push(format!("{} is not used, so it was not imported.", import.spec()));
        }
    }
    let is_obsolete = |import: &&Import| {
        let own = name(import);
        // In a file with a syntax error, or for a guessed name, seeing no use proves little.
        let is_unused = outline.fault.is_none()
            && !used.contains_key(&*own.text)
            && (own.is_certain || qualifiers(&Outline::of(before)).contains_key(&*own.text));
        !import.is_implicit() && (is_unused || added.iter().any(|new| name(new).text == own.text))
    };
    let removed: Vec<Import> = present.iter().filter(is_obsolete).cloned().collect();
    let provided: Vec<String> =
        present.iter().chain(&added).map(|import| name(import).text).collect();
    let missing =
        used.iter().filter(|(qualifier, _)| !provided.iter().any(|name| name == *qualifier));
    added.extend(
        missing.filter_map(|(qualifier, selected)| {
            resolver.find(outline.package, qualifier, selected)
        }),
    );

    // Adding comes first, so that a group whose only import is exchanged survives.
    for import in &added {
        text = add(&text, import, &comments_in(sent, import), resolver);
    }
    removed.iter().fold(text, |text, import| remove(&text, import))
}

/// The declaration that holds an import, and the import itself.
fn locate<'o>(outline: &'o Outline, import: &Import) -> Option<(&'o Item, &'o Item)> {
    let items = outline
        .imports
        .iter()
        .flat_map(|holder| holder.leaves().iter().map(move |item| (holder, item)));
    items.zip(Import::all_in(outline)).find(|(_, found)| found == import).map(|(place, _)| place)
}

/// The doc comment and the line comment that the fragment has for an import.
fn comments_in<'a>(sent: &Outline<'a>, import: &Import) -> (Vec<String>, &'a str) {
    let found = locate(sent, import)
        .map(|(_, item)| (doc_of(sent.source, item), &sent.source[item.code_end..item.end]));
    found.unwrap_or_default()
}

fn remove(text: &str, import: &Import) -> String {
    let mut splices = Splices::default();
    if let Some((holder, item)) = locate(&Outline::header(text), import) {
        splices
            .remove(text, if holder.leaves().len() == 1 { holder.range() } else { item.range() });
    }
    splices.apply(text).0
}

fn add(text: &str, import: &Import, comments: &(Vec<String>, &str), resolver: &Resolver) -> String {
    let header = Outline::header(text);
    let (doc, spec) = (&comments.0, import.spec() + comments.1);
    // cgo reads the comment before `import "C"`, so that one stands alone.
    let holders =
        || header.imports.iter().filter(|holder| holder.names.iter().any(|path| path != "C"));
    let mut splices = Splices::default();
    match holders()
        .find(|holder| holder.members.is_some())
        .or(holders().next())
        .filter(|_| import.path != "C")
    {
        None => {
            let at = header.imports.last().map_or(header.package_end, |last| last.end);
            splices.replace(at..at, format!("\n\n{}import {spec}", render(doc, "")));
        }
        Some(single) if single.members.is_none() => {
            splices.replace(single.body..single.body, "(\n\t");
            splices.replace(single.end..single.end, "\n)");
            return add(&splices.apply(text).0, import, comments, resolver);
        }
        Some(group) => {
            let (neighbour, after, gap) = neighbour(text, group.leaves(), &import.path, resolver);
            let indent = indentation(text, neighbour.start);
            let (gap, spec) = (format!("{gap}{indent}"), render(doc, indent) + &spec);
            if after {
                splices.replace(neighbour.end..neighbour.end, gap + &spec);
            } else {
                splices.replace(neighbour.doc..neighbour.doc, spec + &gap);
            }
        }
    }
    splices.apply(text).0
}

/// The member to stand next to, whether to come after it, and the line ends between the two.
/// A path joins the run of lines that has the most similar one, in sorted position.
fn neighbour<'m>(
    text: &str,
    members: &'m [Item],
    path: &str,
    resolver: &Resolver,
) -> (&'m Item, bool, &'static str) {
    let standard = |path: &str| is_standard(path) && resolver.folder_of(path).is_none();
    let closeness = |run: &&[Item]| {
        let kin = run
            .iter()
            .map(|member| &member.names[0])
            .filter(|other| standard(other) == standard(path));
        kin.map(|other| other.split('/').zip(path.split('/')).take_while(|(a, b)| a == b).count())
            .max()
    };
    let runs = members.chunk_by(|a, b| text[a.end..b.doc].matches('\n').count() < 2);
    match runs.rev().filter(|run| closeness(run).is_some()).max_by_key(closeness) {
        Some(run) => match run.iter().find(|member| member.names[0].as_str() > path) {
            Some(next) => (next, false, "\n"),
            None => (&run[run.len() - 1], true, "\n"),
        },
        None if standard(path) => (&members[0], false, "\n\n"),
        None => (&members[members.len() - 1], true, "\n\n"),
    }
}
