//! `decl-loop`: declarations in place of whole files, then rounds of repair on what the compiler
//! and the tests say.
//!
//! Nothing here sees a hidden verdict. The log marks where each round ends, and the rounds are
//! graded once the episode is over.

use anyhow::Result;
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::Language;
use fixbay_tools::go::Graph;
use fixbay_tools::reply::clip;
use serde_json::json;

use super::blocks::blocks;
use super::prompts;
use super::session::{Author, Request, Session};
use crate::episode::Record;
use crate::grading::{self, TestState};

/// Upstream's limits on what goes back to the model.
const TOOLCHAIN_BYTES: usize = 3000;
const GATE_BYTES: usize = 2500;

/// `gate` holds the task's kept test, if it has one.
pub fn play(session: &Session, repairs: usize, gate: Option<&Worktree>) -> Result<()> {
    let episode = session.episode;
    let ends = episode
        .records()?
        .into_iter()
        .filter_map(|record| if let Record::Round { notes } = record { Some(notes) } else { None });
    let mut rounds: Vec<Option<Vec<String>>> = ends.collect();
    while rounds.len() <= repairs {
        let notes = match rounds.last() {
            None => play_round(session, 0, String::new())?,
            Some(None) => None,
            Some(Some(notes)) => {
                let is_given = matches!(session.author, Author::Saved(_))
                    || session.logged_answer(rounds.len())?.is_some();
                let report = if is_given {
                    Vec::new()
                } else {
                    [notes.clone(), complaints(session, gate)?].concat()
                };
                match is_given || !report.is_empty() {
                    true => play_round(
                        session,
                        rounds.len(),
                        format!(
                            "\n\n<report>\n{}\n</report>\n\n{}",
                            report.join("\n\n"),
                            prompts::REPAIR
                        ),
                    )?,
                    false => None,
                }
            }
        };
        episode.log_round(notes.clone())?;
        rounds.push(notes);
    }
    Ok(())
}

/// Returns what the editor had to say, or `None` if the author is done.
fn play_round(session: &Session, number: usize, report: String) -> Result<Option<Vec<String>>> {
    let tree = session.episode.tree()?;
    let request = Request {
        number,
        system: prompts::DECLARATIONS,
        prompt: session.problem(&tree) + &report,
        is_long: false,
    };
    let Some(answer) = session.ask(request, || gold_fragments(session))? else { return Ok(None) };
    let blocks = blocks(&answer);
    if blocks.is_empty() {
        let goes_on = number == 0 || matches!(session.author, Author::Saved(_));
        return Ok(
            goes_on.then(|| vec!["Your answer had no ```go block, so nothing was changed.".into()])
        );
    }
    // An earlier process may have made some of this round's calls.
    let records = session.episode.records()?.into_iter().rev();
    let mut made: Vec<_> = records
        .map_while(|record| {
            if let Record::Call(call) = record { Some((call.is_error, call.reply)) } else { None }
        })
        .collect();
    let tagged: Vec<_> = blocks
        .iter()
        .filter(|block| block.tag.is_some())
        .map(|block| block.file(&session.files, &tree))
        .collect();
    let mut notes = Vec::new();
    for block in &blocks {
        let is_quoted = |path| {
            tree.get(path).is_some_and(|file| {
                memchr::memmem::find(file.bytes, block.code.trim().as_bytes()).is_some()
            })
        };
        match (block.file(&session.files, &tree), &block.tag) {
            (None, Some(tag)) => notes.push(format!(
                "The block for {tag} was ignored: only the files above can be changed."
            )),
            (None, None) => {
                notes.push("A block was ignored, since its first line names no file.".into())
            }
            // It is part of an explanation.
            (Some(path), None) if tagged.contains(&Some(path)) || is_quoted(path) => {}
            (Some(path), _) => {
                let call = || {
                    session
                        .call("apply_decl_edit", json!({ "path": path, "code": block.code }))
                        .map(|reply| (reply.is_error, reply.text))
                };
                let (is_refused, reply) = made.pop().map_or_else(call, Ok)?;
                notes.extend(is_refused.then(|| without_tools(&reply)));
            }
        }
    }
    Ok(Some(notes))
}

/// The editor's advice to use another tool is of no use to a model that has none.
fn without_tools(refusal: &str) -> String {
    let advice = ["; use edit_file", ", or use edit_file"]
        .into_iter()
        .find_map(|advice| refusal.find(advice));
    refusal[..advice.unwrap_or(refusal.len())].into()
}

fn gold_fragments(session: &Session) -> Result<String> {
    let fixed = grading::fixed(&session.episode.prepared)?;
    let fragment = |path: &RepoPath| {
        let after = String::from_utf8_lossy(fixed.get(path)?.bytes);
        let before =
            fixed.base().get(path.as_str()).map(|file| String::from_utf8_lossy(file.bytes));
        let (code, deleted) = before
            .and_then(|before| Language::Go.fragment_between(&before, &after))
            .unwrap_or((after.into(), Vec::new()));
        let directives: String =
            deleted.iter().map(|name| format!("// decledit: delete {name}\n\n")).collect();
        Some(prompts::file(path, &(directives + &code)))
    };
    Ok(session.files.iter().filter_map(fragment).collect::<Vec<_>>().join("\n\n"))
}

/// What is newly wrong, by the compiler, the tests of the base and the kept test.
fn complaints(session: &Session, gate: Option<&Worktree>) -> Result<Vec<String>> {
    let (tree, prepared) = (session.episode.tree()?, &session.episode.prepared);
    if tree.changes().is_empty() || session.episode.progress()?.ending.is_some() {
        return Ok(Vec::new());
    }
    let cut = |text: &str, most| clip(text.trim_end(), most, "mend these first");
    let built = session.call("go_build", json!({}))?;
    if built.data.is_some_and(|data| data["ok"] == false) {
        return Ok(vec![cut(&built.text, TOOLCHAIN_BYTES)]);
    }
    let graph = Graph::of(&tree);
    let mut packages = graph.changed(&tree);
    packages.extend(prepared.task.key.tested_packages());
    packages.retain(|package| graph.has_tests(package));
    let mut found = Vec::new();
    if !packages.is_empty() {
        let packages: Vec<_> = packages.iter().map(ToString::to_string).collect();
        let tested = session.call("go_test_visible", json!({ "packages": packages }))?;
        found.extend(
            tested
                .data
                .filter(|data| data["new_failures"] == true)
                .map(|_| cut(&tested.text, TOOLCHAIN_BYTES)),
        );
    }
    if let Some(trial) =
        gate.map(|tests| grading::try_own_tests(prepared, tests, &tree)).transpose()?
        && trial.state != TestState::Green
    {
        found.push(format!(
            "A test written from the message does not pass:\n{}",
            cut(&trial.output, GATE_BYTES)
        ));
    }
    Ok(found)
}
