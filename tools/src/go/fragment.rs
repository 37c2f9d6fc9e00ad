//! The code that an agent sends: taking it out of its wrapping, and writing one from two versions
//! of a file.

use std::collections::{BTreeSet, HashSet};

use super::{Item, Outline};
use crate::declarations::without_fences;
use crate::splice::with_lf;

const DELETE_DIRECTIVE: &str = "// decledit: delete ";

/// Returns the code, and the names that its delete directives give. What is dropped leaves blank
/// lines, so that an error's line number is that of the text as sent.
pub fn unwrap(sent: &str) -> (String, Vec<String>) {
    let mut code = with_lf(sent);
    if Outline::of(&code).fault.is_some() {
        code = without_fences(&code);
    }
    let mut deleted = Vec::new();
    let comments = Outline::of(&code).comments;
    for comment in comments.into_iter().rev() {
        let text = &code[comment.clone()];
        let is_file_tag = text.starts_with("// file: ") && code[..comment.start].trim().is_empty();
        let names = text.strip_prefix(DELETE_DIRECTIVE).map(str::split_whitespace);
        if is_file_tag || names.is_some() {
            deleted.extend(names.into_iter().flatten().map(String::from));
            code.replace_range(comment, "");
        }
    }
    (code, deleted)
}

/// The arguments to `apply_decl_edit` that turn `before` into the declarations of `after`: the code,
/// and the names to delete. `None` if the difference cannot be put in terms of names.
pub fn fragment_between(before: &str, after: &str) -> Option<(String, Vec<String>)> {
    let (old, new) = (Outline::of(before), Outline::of(after));
    let text = |source: &str, item: &Item| with_lf(&source[item.range()]);
    let texts = |source: &str, items: &[Item]| {
        items.iter().map(|item| text(source, item)).collect::<HashSet<_>>()
    };
    let (unchanged, remaining) =
        (texts(before, &old.declarations), texts(after, &new.declarations));
    let inits = |outline: &Outline| outline.names().filter(|name| *name == "init").count();
    let loses_blank = old.declarations.iter().any(|it| {
        it.names.iter().all(|name| name == "_") && !remaining.contains(&text(before, it))
    });
    let imports: HashSet<_> = new.imported().collect();
    let loses_side_effect =
        old.imported().any(|import| import.0 == Some("_") && !imports.contains(&import));
    let changes_header = with_lf(&before[..old.package_end]) != with_lf(&after[..new.package_end]);
    if loses_blank
        || loses_side_effect
        || changes_header
        || (inits(&old) != inits(&new) && inits(&old) > 0)
    {
        return None;
    }
    let imports = new.imports.iter().map(|item| text(after, item));
    let changed =
        new.declarations.iter().map(|item| text(after, item)).filter(|it| !unchanged.contains(it));
    let kept: HashSet<&str> = new.names().collect();
    let deleted: BTreeSet<&str> = old.names().filter(|name| !kept.contains(name)).collect();
    let code = imports.chain(changed).collect::<Vec<_>>().join("\n\n");
    (!code.is_empty() || !deleted.is_empty())
        .then(|| (code, deleted.into_iter().map(String::from).collect()))
}
