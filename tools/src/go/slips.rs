//! Edits that are valid Go and probably not what the agent meant. One that would destroy code is
//! refused; the others get a note, since a diff is easily skimmed.

use std::collections::{BTreeMap, BTreeSet};

use super::{EditError, Item, Keyword, Outline, Resolver};
use crate::declarations::is_elision;
use crate::reply::{list, shorten};

pub fn refuse_abridged(file: &Outline, sent: &Outline) -> Result<(), EditError> {
    let old: BTreeMap<&String, &Item> =
        file.units().flat_map(|(_, it)| it.names.iter().map(move |name| (name, it))).collect();
    for item in &sent.declarations {
        let Some((name, old)) = item.names.iter().find_map(|name| old.get_key_value(name)) else {
            continue;
        };
        let first = sent.comments.partition_point(|comment| comment.start < item.start);
        let comments =
            sent.comments[first..].iter().take_while(|comment| comment.end <= item.code_end);
        let mut comments = comments.map(|comment| &sent.source[comment.clone()]);
        let abridged = |sign: String| Err(EditError::Abridged { name: name.to_string(), sign });
        if let Some(comment) = comments.find(|text| is_elision(text) && !file.source.contains(text))
        {
            return abridged(format!("`{}`", shorten(comment, 80)));
        }
        let has_body = |source: &str, item: &Item| source[..item.code_end].ends_with('}');
        if item.keyword == Keyword::Func
            && has_body(file.source, old)
            && !has_body(sent.source, item)
        {
            return abridged("no body".into());
        }
    }
    Ok(())
}

pub fn notes(
    file: &Outline,
    sent: &Outline,
    deleted: &[String],
    result: &str,
    resolver: &Resolver,
) -> Vec<String> {
    let edited = Outline::of(result);
    let [before, given, after] = [file, sent, &edited].map(|outline| {
        let mut copies: BTreeMap<&str, usize> = BTreeMap::new();
        outline
            .names()
            .filter(|name| *name != "_")
            .for_each(|name| *copies.entry(name).or_default() += 1);
        copies
    });
    let added: Vec<&str> = after
        .keys()
        .copied()
        .filter(|name| !before.contains_key(name) && *name != "init")
        .collect();
    let mut notes = resolver.declared_elsewhere(edited.package, &added);
    let mut note = |names: Vec<&str>, text: &str| {
        notes.extend((!names.is_empty()).then(|| text.replace("{}", &list(names, 8))))
    };

    let repeated =
        given.iter().filter(|(name, copies)| after.get(*name).is_some_and(|kept| kept < copies));
    note(
        repeated.map(|(name, _)| *name).collect(),
        "{} came more than once; the last copy was used.",
    );
    let asked: BTreeSet<&str> =
        deleted.iter().flat_map(|symbol| file.names_matching(symbol)).collect();
    let dropped =
        before.keys().copied().filter(|name| !after.contains_key(name) && !asked.contains(name));
    note(dropped.collect(), "a group with iota is replaced whole, which removed {}.");
    let last_part = |name: &'_ str| name.rsplit('.').next().map(String::from);
    let new_functions: BTreeSet<_> =
        added.iter().filter(|name| !name.contains('.')).map(|name| last_part(name)).collect();
    let namesakes = before
        .keys()
        .copied()
        .filter(|name| name.contains('.') && new_functions.contains(&last_part(name)));
    note(namesakes.collect(), "the method {} is unchanged; what you sent has no receiver.");
    // Comments that belong to no declaration are left out, which matters only for a directive.
    let comments = sent.comments.iter().map(|range| &sent.source[range.clone()]);
    let lost = comments.filter(|text| text.starts_with("//go:") && !result.contains(text));
    note(
        lost.collect(),
        "`{}` stands before no declaration and was left out; add it with edit_file.",
    );
    notes
}
