//! Decides where each declaration of a fragment goes in a file, and what it replaces.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use similar::TextDiff;

use super::comments::{doc_of, merge, render};
use super::{EditError, Item, Outline};
use crate::reply::did_you_mean;
use crate::splice::{Splices, indentation, with_lf};

/// How alike two `init` functions must be for one to be taken as a new version of the other.
const MIN_LIKENESS: f32 = 0.5;

/// Something that can be replaced on its own, and the declaration that holds it.
#[derive(Clone, Copy)]
struct Unit<'a> {
    source: &'a str,
    holder: &'a Item,
    item: &'a Item,
}

impl<'a> Unit<'a> {
    fn names(self) -> impl Iterator<Item = &'a str> {
        self.item.names.iter().map(String::as_str).filter(|name| *name != "_")
    }

    fn body(self) -> &'a str {
        &self.source[self.item.body..self.item.code_end]
    }

    fn line_comment(self) -> &'a str {
        &self.source[self.item.code_end..self.item.end]
    }

    fn doc(self) -> Vec<String> {
        doc_of(self.source, self.item)
    }

    fn has_same_code(self, other: Self) -> bool {
        self.item.keyword == other.item.keyword && self.body().lines().eq(other.body().lines())
    }

    fn has_same_words(self, other: Self) -> bool {
        self.item.keyword == other.item.keyword
            && self.body().split_whitespace().eq(other.body().split_whitespace())
    }

    fn words_inside_braces(self) -> Vec<&'a str> {
        let inside = self
            .body()
            .split_once('{')
            .map_or(self.body(), |(_, inside)| inside.trim_end_matches('}'));
        inside.split_whitespace().collect()
    }

    /// Whether this can take the place of `old`, or stand next to it in its group.
    fn fits_beside(self, old: Self) -> bool {
        !old.item.is_member()
            || (self.item.keyword == old.item.keyword && self.item.members.is_none())
    }

    fn keyword(self, as_member: bool) -> String {
        if as_member { String::new() } else { format!("{} ", self.item.keyword.as_str()) }
    }

    /// The whole unit, as a declaration or, given an indentation, as a member of a group.
    fn text(self, doc: &[String], indent: Option<&str>) -> String {
        let doc = render(doc, indent.unwrap_or_default());
        format!("{doc}{}{}{}", self.keyword(indent.is_some()), self.body(), self.line_comment())
    }
}

struct Plan<'a> {
    file: &'a Outline<'a>,
    old: Vec<Unit<'a>>,
    /// Indices into `old`.
    by_name: HashMap<&'a str, Vec<usize>>,
    splices: Splices,
    removed: BTreeSet<usize>,
    replaced: BTreeSet<usize>,
    /// Declarations that cannot stand in the group of what they replace, by where that group starts.
    displaced: BTreeMap<usize, Vec<String>>,
}

pub fn place(file: &Outline, sent: &Outline, delete: &[String]) -> Result<Splices, EditError> {
    let old: Vec<Unit> =
        file.units().map(|(holder, item)| Unit { source: file.source, holder, item }).collect();
    let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, unit) in old.iter().enumerate() {
        unit.names().for_each(|name| by_name.entry(name).or_default().push(index));
    }
    let mut plan = Plan {
        file,
        old,
        by_name,
        splices: Splices::default(),
        removed: BTreeSet::new(),
        replaced: BTreeSet::new(),
        displaced: BTreeMap::new(),
    };

    let new = plan.last_copies(sent);
    let targets = plan.targets(&new)?;
    let sent_names: HashSet<&str> = new.iter().flat_map(|unit| unit.names()).collect();
    let deleted = plan.names_to_delete(delete, &sent_names)?;
    plan.removed = deleted
        .iter()
        .flat_map(|name| &plan.by_name[name])
        .chain(targets.iter().flatten())
        .copied()
        .collect();
    plan.check_nothing_is_lost(&new, &targets, &|name| {
        sent_names.contains(name) || deleted.contains(name)
    })?;

    let mut appended = String::new();
    let placed: Vec<_> =
        new.iter().copied().zip(targets.iter().map(|hits| hits.first().copied())).collect();
    for siblings in placed.chunk_by(|a, b| a.0.holder.start == b.0.holder.start) {
        appended.extend(plan.place_siblings(siblings).iter().map(|text| format!("\n{text}\n")));
    }
    plan.remove_the_rest();
    if !appended.is_empty() {
        let line_end = if file.source.ends_with('\n') { "" } else { "\n" };
        plan.splices
            .replace_code(file.source.len()..file.source.len(), format!("{line_end}{appended}"));
    }
    Ok(plan.splices)
}

impl<'a> Plan<'a> {
    fn copies(&self, name: &str) -> &[usize] {
        self.by_name.get(name).map_or(&[], Vec::as_slice)
    }

    /// The fragment's units, less the earlier copies of a repeated name.
    fn last_copies(&self, sent: &'a Outline) -> Vec<Unit<'a>> {
        let mut units = Vec::new();
        let mut seen: HashMap<&str, usize> = HashMap::new();
        for holder in sent.declarations.iter().rev() {
            let mut olds = holder.names.iter().flat_map(|name| self.copies(name));
            let replaces_sequence = olds.any(|index| self.old[*index].item.is_sequence);
            let items =
                if replaces_sequence { std::slice::from_ref(holder) } else { holder.units() };
            for unit in items.iter().rev().map(|item| Unit { source: sent.source, holder, item }) {
                // A file with two `init` functions can be sent two, and one with none any number.
                let has_room = |name| match self.copies(name).len() {
                    0 if name == "init" => true,
                    copies => seen.get(name).is_none_or(|count| *count < copies),
                };
                if unit.names().all(has_room) {
                    unit.names().for_each(|name| *seen.entry(name).or_default() += 1);
                    units.push(unit);
                }
            }
        }
        units.reverse();
        units
    }

    /// For each new unit, the old ones that it replaces, in file order.
    fn targets(&self, new: &[Unit<'a>]) -> Result<Vec<BTreeSet<usize>>, EditError> {
        let mut targets = vec![BTreeSet::new(); new.len()];
        let mut repeated: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (index, unit) in new.iter().enumerate() {
            for name in unit.names() {
                match self.copies(name) {
                    [_, _, ..] => repeated.entry(name).or_default().push(index),
                    copies => targets[index].extend(copies),
                }
            }
        }
        // A blank name identifies nothing, so only the same code counts as the same declaration.
        let mut blanks: Vec<usize> =
            (0..self.old.len()).filter(|it| self.old[*it].names().next().is_none()).collect();
        for (index, unit) in
            new.iter().enumerate().filter(|(_, unit)| unit.names().next().is_none())
        {
            if let Some(found) = self
                .identical(*unit, &blanks)
                .or_else(|| blanks.iter().position(|it| self.old[*it].has_same_words(*unit)))
            {
                targets[index].insert(blanks.remove(found));
            }
        }
        for (name, indices) in repeated {
            let mut free = self.copies(name).to_vec();
            let all_sent = free.len() == indices.len();
            for index in indices {
                let found = if all_sent {
                    Some(0)
                } else {
                    self.identical(new[index], &free).or_else(|| self.most_alike(new[index], &free))
                };
                targets[index].insert(
                    free.remove(found.ok_or_else(|| EditError::SeveralCopies(name.into()))?),
                );
            }
        }
        Ok(targets)
    }

    /// The position in `candidates` of one with the same code, and if possible the same comments.
    fn identical(&self, unit: Unit, candidates: &[usize]) -> Option<usize> {
        let position =
            |test: &dyn Fn(Unit) -> bool| candidates.iter().position(|it| test(self.old[*it]));
        let same_comments =
            |old: Unit| old.doc() == unit.doc() && old.line_comment() == unit.line_comment();
        position(&|old| old.has_same_code(unit) && same_comments(old))
            .or_else(|| position(&|old| old.has_same_code(unit)))
    }

    /// The position in `candidates` of the only one that resembles `unit` more than the others do.
    fn most_alike(&self, unit: Unit, candidates: &[usize]) -> Option<usize> {
        let likeness = |index: &usize| {
            let [old, new] = [self.old[*index], unit].map(|it| it.words_inside_braces());
            TextDiff::from_slices(&old, &new).ratio()
        };
        let mut ranked: Vec<(usize, f32)> = candidates.iter().map(likeness).enumerate().collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        let (best, likeness) = *ranked.first()?;
        (likeness >= MIN_LIKENESS && ranked.get(1).is_none_or(|second| second.1 < likeness))
            .then_some(best)
    }

    /// A name that the fragment declares is replaced, not deleted.
    fn names_to_delete(
        &self,
        delete: &[String],
        sent: &HashSet<&str>,
    ) -> Result<HashSet<&'a str>, EditError> {
        let mut names = HashSet::new();
        for symbol in delete.iter().filter(|symbol| !sent.contains(symbol.as_str())) {
            let name = symbol.clone();
            match self.file.names_matching(symbol)[..] {
                [] => {
                    return Err(EditError::Unknown {
                        hint: did_you_mean(symbol, self.file.names()),
                        name,
                    });
                }
                [found] if sent.contains(found) => {}
                [found] if self.copies(found).len() == 1 => drop(names.insert(found)),
                [_] => return Err(EditError::SeveralCopies(name)),
                ref several => {
                    return Err(EditError::SeveralNames { name, candidates: several.join(", ") });
                }
            }
        }
        Ok(names)
    }

    /// Replacing `a` must not silently take away the `b` of `var a, b = 1, 2`. Only a group sent
    /// for a sequence may leave members out, since that is how one is removed from it.
    fn check_nothing_is_lost(
        &self,
        new: &[Unit],
        targets: &[BTreeSet<usize>],
        is_named: &dyn Fn(&str) -> bool,
    ) -> Result<(), EditError> {
        let regrouped: HashSet<usize> = (new.iter().zip(targets))
            .filter(|(unit, _)| unit.item.members.is_some())
            .flat_map(|(unit, hits)| {
                // A group with the first member, or with `iota` of its own, is a whole new version.
                let is_whole = |old: &Item| {
                    unit.item.is_sequence && unit.body().contains("iota")
                        || old.names.first() == unit.item.names.first() && unit.item.names.len() > 1
                };
                hits.iter().copied().filter(move |index| {
                    self.old[*index].item.is_sequence && is_whole(self.old[*index].item)
                })
            })
            .collect();
        for index in self.removed.iter().filter(|index| !regrouped.contains(index)) {
            let (named, others): (Vec<_>, Vec<_>) =
                self.old[*index].names().partition(|name| is_named(name));
            if let ([name, ..], [_, ..]) = (&named[..], &others[..]) {
                return Err(EditError::Shared {
                    name: name.to_string(),
                    others: crate::reply::list(others, 8),
                });
            }
        }
        Ok(())
    }

    /// Places the units of one declaration of the fragment, and returns those to append.
    fn place_siblings(&mut self, siblings: &[(Unit<'a>, Option<usize>)]) -> Vec<String> {
        let (first, _) = siblings[0];
        if siblings.len() == first.holder.units().len()
            && siblings.iter().all(|(_, target)| target.is_none())
        {
            return vec![first.source[first.holder.range()].into()];
        }
        // New members of a group join the group that their siblings are in.
        let anchor = |(unit, target): &(Unit, Option<usize>)| {
            target.filter(|index| {
                self.old[*index].item.is_member() && unit.fits_beside(self.old[*index])
            })
        };
        let anchors: Vec<_> = siblings.iter().map(anchor).collect();
        let mut previous = None;
        let mut appended = Vec::new();
        for ((unit, target), anchor) in siblings.iter().zip(&anchors) {
            previous = anchor.or(previous);
            match (target, previous, anchors.iter().flatten().next()) {
                (Some(index), ..) => self.replace(*index, *unit),
                (None, Some(index), _) => self.insert_beside(index, *unit, true),
                (None, None, Some(index)) => self.insert_beside(*index, *unit, false),
                (None, None, None) => appended.push(unit.text(&unit.doc(), None)),
            }
        }
        if let Some(index) = previous.filter(|_| first.item.is_member()) {
            let (source, group) = (self.file.source, self.old[index].holder);
            self.replace_doc(
                group,
                &merge(&doc_of(source, group), &doc_of(first.source, first.holder)),
            );
        }
        appended
    }

    fn insert_beside(&mut self, index: usize, new: Unit, after: bool) {
        let old = self.old[index].item;
        let indent = old.is_member().then(|| indentation(self.file.source, old.start));
        let gap = indent.map_or("\n\n".into(), |indent| format!("\n{indent}"));
        let text = new.text(&new.doc(), indent);
        if after {
            self.splices.replace_code(old.end..old.end, gap + &text);
        } else {
            self.splices.replace_code(old.doc..old.doc, text + &gap);
        }
    }

    fn replace(&mut self, index: usize, new: Unit<'a>) {
        let old = self.old[index];
        let doc = merge(&old.doc(), &new.doc());
        if !new.fits_beside(old) {
            // A member's comment does not describe a whole group.
            let doc = if new.item.members.is_some() { new.doc() } else { doc };
            return self.displaced.entry(old.holder.start).or_default().push(new.text(&doc, None));
        }
        if !self.replaced.insert(index) {
            return self.insert_beside(index, new, true);
        }
        self.replace_doc(old.item, &doc);
        let comment = with_lf(if new.line_comment().is_empty() {
            old.line_comment()
        } else {
            new.line_comment()
        });
        if !old.has_same_code(new) || comment.trim() != with_lf(old.line_comment()).trim() {
            let code = format!(
                "{}{}{comment}",
                new.keyword(old.item.is_member()),
                with_member_docs(old, new)
            );
            self.splices.replace_code(old.item.start..old.item.end, code);
        }
    }

    fn replace_doc(&mut self, item: &Item, doc: &[String]) {
        if doc_of(self.file.source, item) != doc {
            self.splices.replace(
                item.doc..item.start,
                render(doc, indentation(self.file.source, item.doc)),
            );
        }
    }

    /// Removes what was deleted or superseded, and any group that this empties.
    fn remove_the_rest(&mut self) {
        let gone: Vec<Unit> =
            self.removed.difference(&self.replaced).map(|index| self.old[*index]).collect();
        for units in gone.chunk_by(|a, b| a.holder.start == b.holder.start) {
            let holder = units[0].holder;
            let displaced = self.displaced.remove(&holder.start).map(|texts| texts.join("\n\n"));
            match (units.len() == holder.units().len(), displaced) {
                (true, None) => self.splices.remove(self.file.source, holder.range()),
                (true, Some(text)) => self.splices.replace_code(holder.range(), text),
                (false, displaced) => {
                    units
                        .iter()
                        .for_each(|unit| self.splices.remove(self.file.source, unit.item.range()));
                    if let Some(text) = displaced {
                        self.splices.replace_code(holder.end..holder.end, format!("\n\n{text}"));
                    }
                }
            }
        }
    }
}

/// The body of `new`. If it is a group, members sent without comments keep those they had in `old`.
fn with_member_docs(old: Unit, new: Unit) -> String {
    let (Some(old_members), Some(members)) = (&old.item.members, &new.item.members) else {
        return new.body().into();
    };
    let earlier: HashMap<_, _> =
        old_members.iter().map(|item| (&item.names, Unit { item, ..old })).collect();
    let mut splices = Splices::default();
    let inside = |at: usize| at - new.item.body;
    for item in members.iter().filter(|item| item.names != ["_"]) {
        let Some(earlier) = earlier.get(&item.names) else { continue };
        let doc = merge(&earlier.doc(), &doc_of(new.source, item));
        splices.replace(inside(item.doc)..inside(item.start), render(&doc, "\t"));
        if item.code_end == item.end && new.source[item.end..].starts_with('\n') {
            splices.replace(inside(item.end)..inside(item.end), with_lf(earlier.line_comment()));
        }
    }
    splices.apply(new.body()).0
}
