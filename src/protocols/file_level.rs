//! `file-level`: files in, whole files out, in one request.

use anyhow::Result;
use fixbay_sandboxes::RepoPath;
use serde_json::json;

use super::extractor::Extractor;
use super::prompts;
use super::session::{Request, Session};
use crate::grading;

pub fn play(session: &Session, extractor: Extractor) -> Result<()> {
    let base = session.episode.prepared.tree()?;
    let request = Request {
        number: 0,
        system: prompts::FILE_LEVEL,
        prompt: session.problem(&base),
        is_long: false,
    };
    let gold = || {
        let fixed = grading::fixed(&session.episode.prepared)?;
        let files = session.files.iter().filter_map(|path| {
            Some(prompts::file(path, &String::from_utf8_lossy(fixed.get(path)?.bytes)))
        });
        Ok(files.collect::<Vec<_>>().join("\n\n"))
    };
    let answer = session.ask(request, gold)?.unwrap_or_default();
    extractor
        .files(&answer, &session.files, &base)
        .into_iter()
        .try_for_each(|(path, text)| write(session, path, &text))
}

/// Writes a whole file, even one that is not Go, which `edit_file` would take for a slip.
pub fn write(session: &Session, path: &RepoPath, text: &str) -> Result<()> {
    let arguments = json!({ "path": path, "new_text": text });
    if session.call("edit_file", arguments.clone())?.is_error {
        session.call("edit_file", json!({ "path": path, "delete": true }))?;
        session.call("edit_file", arguments)?;
    }
    Ok(())
}
