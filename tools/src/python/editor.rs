//! One declaration edit from start to end. Each sent name is settled in turn, on the text that the
//! one before left, and the result must parse.

use std::collections::BTreeSet;

use super::outline::{Item, Kind, MAX_SOURCE_BYTES, Outline, members};
use super::placing::{self, Neighbours, Scope};
use super::{fragment, imports};
use crate::declarations::{EditError, Edited, is_elision};
use crate::reply::{did_you_mean, line_of, list, shorten};
use crate::splice::{Splices, with_lf};

/// The file is parsed again for each.
const MAX_NAMES: usize = 500;

/// `source` is `None` for a file that does not exist yet.
pub fn edit(source: Option<&str>, code: &str, delete: &[String]) -> Result<Edited, EditError> {
    if code.len() > MAX_SOURCE_BYTES {
        return Err(EditError::TooLarge(MAX_SOURCE_BYTES >> 20));
    }
    let (code, is_indented) = fragment::unwrap(code);
    let sent = Outline::of(&code);
    if let Some((at, message)) = &sent.fault {
        let line = line_of(&code, *at).min(code.lines().count());
        let text = code.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let line = line - usize::from(is_indented);
        return Err(EditError::Syntax(format!("line {line}: {message}\n{}", shorten(text, 200))));
    }
    let items = if is_indented { &sent.statements[0].children } else { &sent.statements };
    if items.is_empty() && delete.is_empty() {
        return Err(EditError::Empty);
    } else if is_indented && sent.statements.len() > 1 {
        return Err(EditError::Syntax("its first line is indented, and a later one is not".into()));
    }
    let Some(source) = source else {
        let range = items[0].comment..items[items.len() - 1].end;
        let text = if is_indented {
            super::indenting::reindent(&sent, range, "", "    ")
        } else {
            code.trim().into()
        };
        return Ok(Edited { text: text + "\n", notes: Vec::new() });
    };
    if sent.declarations().len() + imports::all(&sent).count() + delete.len() > MAX_NAMES {
        return Err(EditError::Other(format!(
            "one edit may name {MAX_NAMES} declarations; send it in parts"
        )));
    } else if let Some((at, message)) = Outline::of(source).fault {
        let line = line_of(source, at);
        return Err(EditError::Other(format!(
            "it does not parse, at line {line}: {message}. Use edit_file"
        )));
    }

    let mut editing =
        Editing { text: source.into(), sent: &sent, whole: BTreeSet::new(), notes: Vec::new() };
    delete.iter().try_for_each(|symbol| editing.delete(symbol))?;
    let class = editing.class_meant(items, is_indented)?;
    editing.merge(&class, items)?;
    match Outline::of(&editing.text).fault {
        None => Ok(Edited { text: editing.text, notes: editing.notes }),
        Some(_) => Err(cannot_stand()),
    }
}

fn cannot_stand() -> EditError {
    EditError::Other("the code cannot stand where it has to go; use edit_file".into())
}

fn declared_together(item: &Item) -> EditError {
    EditError::Other(format!(
        "`{}` are declared together; send them together, or use edit_file",
        item.names.join(", ")
    ))
}

struct Editing<'a> {
    text: String,
    sent: &'a Outline<'a>,
    /// Classes that were deleted and sent, and so are replaced and not merged.
    whole: BTreeSet<String>,
    notes: Vec<String>,
}

impl Editing<'_> {
    fn change(
        &mut self,
        plan: impl FnOnce(&Outline) -> Result<Splices, EditError>,
    ) -> Result<(), EditError> {
        let file = Outline::of(&self.text);
        if file.fault.is_some() {
            return Err(cannot_stand());
        }
        self.text = plan(&file)?.apply(&self.text).0;
        Ok(())
    }

    fn delete(&mut self, symbol: &str) -> Result<(), EditError> {
        let file = Outline::of(&self.text);
        let found = file.find(symbol);
        let imported =
            |file: &Outline| imports::all(file).filter(|(_, it)| it.name() == symbol).count();
        let names: BTreeSet<_> = found.iter().map(|(name, _)| name.clone()).collect();
        if imported(&file) > 0 && !names.contains(symbol) {
            return (0..imported(&file))
                .try_for_each(|_| self.remove_import(|it| it.name() == symbol));
        }
        let Some(name) = names.first() else {
            let hint = did_you_mean(symbol, file.names().iter().map(String::as_str));
            return Err(EditError::Unknown { name: shorten(symbol, 200).into(), hint });
        };
        if names.len() > 1 {
            return Err(EditError::SeveralNames {
                name: symbol.into(),
                candidates: list(&names, 8),
            });
        } else if let Some((_, shared)) = found.iter().find(|(_, item)| item.names.len() > 1) {
            return Err(declared_together(shared));
        } else if found.len() == 1 && self.sent.names().contains(name) {
            self.whole.insert(name.clone());
            return Ok(());
        }
        (0..found.len())
            .try_for_each(|_| self.change(|file| Ok(placing::remove(file, file.find(name)[0].1))))
    }

    fn remove_import(
        &mut self,
        is_meant: impl Fn(&imports::Import) -> bool,
    ) -> Result<(), EditError> {
        self.change(|file| {
            let found = imports::all(file).find(|(_, it)| is_meant(it));
            Ok(found
                .map(|(statement, it)| imports::remove(file, statement, it))
                .unwrap_or_default())
        })
    }

    /// The class that methods sent without one belong to, as `A.B.`; empty for the module.
    fn class_meant(&self, items: &[Item], is_indented: bool) -> Result<String, EditError> {
        let file = Outline::of(&self.text);
        let declared = file.declarations();
        let homes = |item: &Item| -> BTreeSet<&str> {
            let namesakes =
                declared.iter().filter(|(_, old)| old.names.first() == item.names.first());
            namesakes.map(|(prefix, _)| prefix.as_str()).collect()
        };
        let is_method = |item: &Item| {
            let is_marked = |it: &std::ops::Range<usize>| {
                ["@classmethod", "@staticmethod"].contains(&&self.sent.source[it.clone()])
            };
            let looks_like_one = item.first_parameter.as_deref() == Some("self")
                || item.decorators.iter().any(is_marked);
            let homes = homes(item);
            match is_indented {
                true => looks_like_one || !homes.is_empty() && !homes.contains(""),
                false => looks_like_one && !homes.contains(""),
            }
        };
        let named = || items.iter().filter(|item| !item.names.is_empty());
        let Some(method) = named().find(|item| is_method(item)) else { return Ok(String::new()) };
        let classes = declared.iter().filter(|(_, item)| item.kind == Kind::Class);
        let classes: Vec<_> =
            classes.map(|(prefix, item)| format!("{prefix}{}.", item.names[0])).collect();
        let fits = |class: &&String| {
            named().map(homes).all(|homes| homes.is_empty() || homes.contains(class.as_str()))
        };
        let candidates: Vec<_> = classes.iter().filter(fits).collect();
        match candidates[..] {
            [class] if is_indented || named().all(is_method) => Ok(class.clone()),
            _ if classes.is_empty() => Ok(String::new()),
            _ => Err(EditError::Other(format!(
                "it is not clear which class `{}` belongs to. Send it indented under `class NAME:`; the class's other members stay. This file has {}",
                method.names[0],
                list(classes.iter().map(|class| class.trim_end_matches('.')), 8)
            ))),
        }
    }

    /// Settles the statements that were sent for one scope.
    fn merge(&mut self, prefix: &str, items: &[Item]) -> Result<(), EditError> {
        for (index, item) in items.iter().enumerate() {
            let neighbours = Neighbours { before: &items[..index], after: &items[index + 1..] };
            match item.kind {
                Kind::Placeholder => {}
                Kind::Import if prefix.is_empty() => {
                    item.imports.iter().try_for_each(|it| self.import(it))?
                }
                Kind::Import | Kind::Other => {
                    let file = Outline::of(&self.text);
                    let scope = scope_at(&file, prefix)?;
                    let is_same = |old: &Item| self.is_same(scope, old, item);
                    if !scope.block().iter().any(is_same) {
                        return Err(EditError::Statements);
                    }
                }
                _ if neighbours.before.iter().any(|earlier| earlier.names == item.names) => {}
                _ => {
                    let copies: Vec<_> = items.iter().filter(|it| it.names == item.names).collect();
                    self.declare(prefix, &copies, neighbours)?;
                }
            }
        }
        Ok(())
    }

    fn is_same(&self, scope: Scope, old: &Item, new: &Item) -> bool {
        with_lf(&scope.file.source[old.start..old.code_end])
            == scope.fitted(self.sent, new.start..new.code_end, old)
    }

    /// An import of the same name from elsewhere gives way, unless it is under a condition.
    fn import(&mut self, import: &imports::Import) -> Result<(), EditError> {
        let file = Outline::of(&self.text);
        let unconditional = || file.statements.iter().flat_map(|item| &item.imports);
        if imports::all(&file).any(|(_, old)| old.is_same(import)) {
            if !unconditional().any(|old| old.is_same(import)) {
                self.notes.push(format!(
                    "`{}` is there under a condition, and was left so.",
                    import.statement()
                ));
            }
            return Ok(());
        }
        let rival =
            unconditional().find(|old| old.name() == import.name() && old.what != "*").cloned();
        self.change(|file| Ok(imports::add(file, import)))?;
        rival.map_or(Ok(()), |rival| self.remove_import(|it| it.is_same(&rival)))
    }

    /// Settles all that was sent under one name, such as a property's getter and setter.
    fn declare(
        &mut self,
        prefix: &str,
        copies: &[&Item],
        neighbours: Neighbours,
    ) -> Result<(), EditError> {
        let (file, sent, new) = (Outline::of(&self.text), self.sent, copies[0]);
        let (scope, name) = (scope_at(&file, prefix)?, format!("{prefix}{}", new.names[0]));
        let old: Vec<_> = members(scope.block())
            .into_iter()
            .filter(|it| it.names.iter().any(|name| new.names.contains(name)))
            .collect();
        if let Some(shared) = old.iter().find(|it| it.names != new.names) {
            return Err(declared_together(if shared.names.len() > 1 { shared } else { new }));
        }
        let mut splices = Splices::default();
        if let ([class], [_]) = (&old[..], copies)
            && (class.kind, new.kind) == (Kind::Class, Kind::Class)
            && !self.whole.contains(&name)
        {
            let notes = merge_header(scope, class, sent, new, &mut splices);
            self.notes.extend(notes);
            self.text = splices.apply(&self.text).0;
            return self.merge(&format!("{name}."), &new.children);
        }

        let mut notes = Vec::new();
        let roles: BTreeSet<_> = copies.iter().map(|item| role(sent.source, item)).collect();
        for wanted in &roles {
            let sent_copies: Vec<_> =
                copies.iter().copied().filter(|it| role(sent.source, it) == *wanted).collect();
            let mut old_copies: Vec<_> =
                old.iter().copied().filter(|it| role(file.source, it) == *wanted).collect();
            // A function may become a value or the other way round, but `f = wrap(f)` needs its `f`.
            let wraps = new.kind == Kind::Assignment
                && sent.mentions(new.start + 1..new.code_end, &new.names[0]);
            if old_copies.is_empty()
                && (old.len(), copies.len()) == (1, 1)
                && wanted.1.is_empty()
                && !wraps
            {
                old_copies.push(old[0]);
            }
            match old_copies.len() {
                _ if old.is_empty() => {
                    scope.insert(sent, copies, neighbours, &mut splices);
                    break;
                }
                0 if wanted.1.ends_with("overload") => {
                    scope.insert_beside(old[0], false, sent, &sent_copies, &mut splices)
                }
                0 => {
                    scope.insert_beside(old[old.len() - 1], true, sent, &sent_copies, &mut splices)
                }
                count if count == sent_copies.len() => {
                    for (old, new) in old_copies.into_iter().zip(sent_copies) {
                        notes.extend(check_replacement(&name, &file, old, sent, new)?);
                        scope.replace(old, sent, new, &mut splices);
                    }
                }
                _ if sent_copies
                    .iter()
                    .all(|new| old_copies.iter().any(|old| self.is_same(scope, old, new))) => {}
                1 => {
                    return Err(EditError::Other(format!(
                        "`{name}` came more than once; send one copy"
                    )));
                }
                _ => return Err(EditError::SeveralCopies(name)),
            }
        }
        self.notes.extend(notes);
        self.text = splices.apply(&self.text).0;
        Ok(())
    }
}

fn scope_at<'a>(file: &'a Outline, prefix: &str) -> Result<Scope<'a>, EditError> {
    prefix.split_terminator('.').try_fold(Scope { file, class: None }, |scope, name| {
        match scope.named(name)[..] {
            [class] if !class.children.is_empty() => Ok(Scope { file, class: Some(class) }),
            _ => Err(EditError::SeveralCopies(name.into())),
        }
    })
}

/// What tells apart the declarations that share a name: being a value, and the decorator that
/// makes one a setter, an overload or a special case.
fn role<'s>(source: &'s str, item: &Item) -> (bool, &'s str) {
    let is_telling = |text: &&str| {
        [".setter", ".deleter", "overload"].iter().any(|it| text.ends_with(it))
            || text.contains(".register") && item.names[0] == "_"
    };
    let decorator = item.decorators.iter().map(|range| &source[range.clone()]).find(is_telling);
    (item.kind == Kind::Assignment, decorator.unwrap_or_default())
}

/// A bare `class C:` only says where its members go. Returns a note on members that were not sent.
fn merge_header(
    scope: Scope,
    old: &Item,
    sent: &Outline,
    new: &Item,
    splices: &mut Splices,
) -> Option<String> {
    let parts = [
        (new.comment..new.start, old.comment..old.start, new.comment < new.start),
        (new.start..new.head, old.start..old.head, !new.decorators.is_empty()),
        (
            new.head..new.body,
            old.head..old.body,
            sent.source[new.head..new.body].contains(['(', '[']),
        ),
    ];
    for (new_part, old_part, _) in parts.into_iter().filter(|(.., was_sent)| *was_sent) {
        let text = scope.fitted(sent, new_part, old);
        if with_lf(&scope.file.source[old_part.clone()]) != text {
            splices.replace(old_part, text);
        }
    }
    // Most of a class looks like all of it, with the rest meant to go.
    let named = members(&old.children)
        .into_iter()
        .filter(|it| it.kind != Kind::Docstring)
        .flat_map(|it| &it.names);
    let (given, kept): (Vec<_>, Vec<_>) =
        named.partition(|name| new.children.iter().any(|it| it.names.contains(name)));
    (given.len() > kept.len() && !kept.is_empty())
        .then(|| format!("{} still has {}; `delete` removes members.", old.names[0], list(kept, 8)))
}

/// Refuses a replacement that stands for code left out, and notes one that drops decorators.
fn check_replacement(
    name: &str,
    file: &Outline,
    old: &Item,
    sent: &Outline,
    new: &Item,
) -> Result<Option<String>, EditError> {
    let mut comments = sent.comments_in(new.start..new.end);
    let sign = match comments.find(|text| is_elision(text) && !file.source.contains(text)) {
        Some(comment) => Some(format!("`{}`", shorten(comment, 80))),
        None => (new.is_elided && !old.is_elided).then(|| "`...` for a body".into()),
    };
    if let Some(sign) = sign {
        return Err(EditError::Abridged { name: name.into(), sign });
    }
    let lost = list(old.decorators.iter().map(|range| shorten(&file.source[range.clone()], 60)), 5);
    Ok((new.decorators.is_empty() && !lost.is_empty())
        .then(|| format!("{name} came without {lost}, so it has no decorator now.")))
}
