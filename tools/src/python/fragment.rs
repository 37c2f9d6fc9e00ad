//! The code that an agent sends: taking it out of its wrapping, and writing one from two versions
//! of a file.

use super::outline::{Item, Kind, Outline, members};
use super::{edit, imports};
use crate::declarations::without_fences;
use crate::splice::{indentation, with_lf};

/// Returns the code, and whether it was indented. If so it now has a line above it, and parses as
/// that line's block.
pub fn unwrap(sent: &str) -> (String, bool) {
    let ready = |code: &str| {
        let first = code
            .lines()
            .find(|line| !line.trim().is_empty() && !line.trim_start().starts_with('#'));
        let is_indented = first.is_some_and(|line| line.starts_with([' ', '\t']));
        (format!("{}{code}\n", if is_indented { "if sent:\n" } else { "" }), is_indented)
    };

    let code = with_lf(sent.trim_start_matches('\u{feff}'));
    let plain = ready(&code);
    if Outline::of(&plain.0).fault.is_some() { ready(&without_fences(&code)) } else { plain }
}

/// The arguments to `apply_decl_edit` that turn `before` into `after`, blank lines aside: the code,
/// and the names to delete. `None` if the difference cannot be put in terms of names.
pub fn fragment_between(before: &str, after: &str) -> Option<(String, Vec<String>)> {
    let (old, new) = (Outline::of(before), Outline::of(after));
    let added = imports::all(&new)
        .filter(|(_, it)| !imports::all(&old).any(|(_, known)| known.is_same(it)));
    let mut code: String = added.map(|(_, import)| import.statement() + "\n").collect();
    code += &changed(before, &old.statements, after, &new.statements);
    let names = |outline: &Outline| {
        let imported = imports::all(outline).map(|(_, import)| import.name().to_owned());
        imported.chain(outline.names()).collect::<Vec<_>>()
    };
    let kept = names(&new);
    let has_owner = |name: &str| {
        name.rsplit_once('.').is_none_or(|(class, _)| kept.iter().any(|it| it == class))
    };
    let mut delete: Vec<_> =
        names(&old).into_iter().filter(|name| !kept.contains(name) && has_owner(name)).collect();
    delete.dedup();

    let lines = |text: &str| {
        text.lines().filter(|line| !line.trim().is_empty()).map(String::from).collect::<Vec<_>>()
    };
    let edited = edit(Some(before), &code, &delete).ok()?;
    (lines(&edited.text) == lines(after)).then_some((code, delete))
}

/// The declarations of one scope that differ. A new one comes after the one above it, which tells
/// the editor its place.
fn changed(before: &str, old: &[Item], after: &str, new: &[Item]) -> String {
    let (old, new) =
        (members(old), new.iter().filter(|item| !item.names.is_empty()).collect::<Vec<_>>());
    let namesake = |item: &Item| old.iter().find(|it| it.names == item.names);
    let mut code = String::new();
    for (index, item) in new.iter().enumerate() {
        let is_unchanged = old.iter().any(|it| before[it.range()] == after[item.range()]);
        if is_unchanged && new.get(index + 1).is_none_or(|next| namesake(next).is_some()) {
            continue;
        }
        code += &format!("\n{}", indentation(after, item.start));
        code +=
            &match namesake(item).filter(|it| (it.kind, item.kind) == (Kind::Class, Kind::Class)) {
                Some(class) => match changed(before, &class.children, after, &item.children) {
                    none if none.is_empty() => format!("{} ...\n", &after[item.comment..item.body]),
                    members => format!("{}{members}", &after[item.comment..item.body]),
                },
                None => format!("{}\n", &after[item.range()]),
            };
    }
    code
}
