//! pytest's settings, which share files with a project's own. A submission's edit to such a file is
//! kept, with the task's settings put in place of whatever it says of pytest.

use fixbay_sandboxes::RepoPath;
use toml_edit::{DocumentMut, Item, Table};

/// These hold nothing but pytest's settings.
const OWN_FILES: [&str; 4] = ["pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"];
const SHARED_FILES: [&str; 3] = ["pyproject.toml", "setup.cfg", "tox.ini"];

pub fn can_hold_settings(path: &RepoPath) -> bool {
    OWN_FILES.contains(&path.name()) || SHARED_FILES.contains(&path.name())
}

/// The file to grade with. `None` stands for one that does not exist.
pub fn merge(path: &RepoPath, submitted: Option<&[u8]>, trusted: Option<&[u8]>) -> Option<Vec<u8>> {
    let [mine, theirs] =
        [submitted, trusted].map(|bytes| str::from_utf8(bytes.unwrap_or_default()).ok());
    let merged = match (path.name(), mine.zip(theirs)) {
        ("pyproject.toml", Some((mine, theirs))) => merge_toml(mine, theirs),
        ("setup.cfg" | "tox.ini", Some((mine, theirs))) => Some(merge_ini(mine, theirs)),
        _ => None,
    };
    match merged {
        None => trusted.map(Vec::from),
        Some(text) if text.is_empty() && submitted.is_none() => None,
        Some(text) => Some(text.into()),
    }
}

fn merge_toml(submitted: &str, trusted: &str) -> Option<String> {
    let (mut mine, theirs): (DocumentMut, DocumentMut) =
        (submitted.parse().ok()?, trusted.parse().ok()?);
    let settings = |document: &DocumentMut| document.get("tool")?.get("pytest").cloned();
    let written = |item: Option<Item>| {
        DocumentMut::from(Table::from_iter(item.map(|item| ("pytest", item)))).to_string()
    };
    if written(settings(&mine)) == written(settings(&theirs)) {
        return Some(submitted.into());
    }
    let tool = mine.entry("tool").or_insert(toml_edit::table()).as_table_mut()?;
    tool.remove("pytest");
    tool.extend(settings(&theirs).map(|item| ("pytest", item)));
    Some(mine.to_string())
}

fn merge_ini(submitted: &str, trusted: &str) -> String {
    let ((own, rest), (wanted, _)) = (split_ini(submitted), split_ini(trusted));
    if own == wanted { submitted.into() } else { format!("{rest}\n{wanted}") }
}

/// pytest's sections, and all others.
fn split_ini(text: &str) -> (String, String) {
    // pytest splits lines as Python does, at more than line feeds.
    let line_ends =
        ['\n', '\r', '\x0b', '\x0c', '\x1c', '\x1d', '\x1e', '\u{85}', '\u{2028}', '\u{2029}'];
    let (mut own, mut rest, mut is_own) = (String::new(), String::new(), false);
    for line in text.split_inclusive(line_ends) {
        let header = line
            .trim_start_matches('\u{feff}')
            .split(['#', ';'])
            .next()
            .unwrap_or_default()
            .trim_end();
        if let Some(section) = header.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            is_own = matches!(section.trim(), "pytest" | "tool:pytest");
        }
        *(if is_own { &mut own } else { &mut rest }) += line;
    }
    (own, rest)
}
