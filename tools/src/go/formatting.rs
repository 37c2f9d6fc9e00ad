//! Formats the code that an edit wrote, and nothing else in the file.
//!
//! gofmt is given only the declarations that were touched. A group goes whole, so that a new member
//! is aligned with it, but only the touched members are taken back.

use std::ops::Range;

use fixbay_sandboxes::SandboxError;

use super::{Gofmt, Item, Outline};
use crate::splice::Splices;

/// `None` if the code in `ranges`, which are in order, does not parse.
pub fn format_ranges(
    text: String,
    ranges: &[Range<usize>],
    gofmt: Gofmt,
) -> Result<Option<String>, SandboxError> {
    if ranges.is_empty() {
        return Ok(Some(text));
    }
    let next_range =
        |item: &Item| ranges.get(ranges.partition_point(|range| range.end <= item.start));
    let is_written = |item: &Item| next_range(item).is_some_and(|range| range.start <= item.start);
    let outline = Outline::of(&text);
    let touched: Vec<&Item> = outline
        .declarations
        .iter()
        .filter(|item| next_range(item).is_some_and(|range| range.start < item.end))
        .collect();

    let excerpts: Vec<&str> = touched.iter().map(|item| &text[item.start..item.end]).collect();
    let Ok(formatted) = gofmt(&format!("package p\n\n{}\n", excerpts.join("\n\n")))? else {
        return Ok(None);
    };
    let result = Outline::of(&formatted);
    if !result.declarations.iter().map(|it| &it.names).eq(touched.iter().map(|it| &it.names)) {
        return Ok(None);
    }
    let mut splices = Splices::default();
    for (item, neat) in touched.into_iter().zip(&result.declarations) {
        let pairs: Vec<_> = match is_written(item) {
            true => vec![(item, neat)],
            false => item
                .leaves()
                .iter()
                .zip(neat.leaves())
                .filter(|(member, _)| is_written(member))
                .collect(),
        };
        for (item, neat) in pairs {
            // A declaration's line comment may be aligned with neighbours that gofmt was not shown.
            let keeps_gap = !item.is_member() && text[item.code_end..item.end].starts_with(' ');
            let (end, neat_end) =
                if keeps_gap { (item.code_end, neat.code_end) } else { (item.end, neat.end) };
            splices.replace(item.start..end, &formatted[neat.start..neat_end]);
        }
    }
    Ok(Some(splices.apply(&text).0))
}
