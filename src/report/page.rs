//! A report as one page that needs nothing else.
//!
//! All that models and repositories wrote travels as JSON, and the script puts it in text nodes
//! only. Each episode's details are packed apart and unpacked when they are opened, which keeps a
//! page of thousands quick.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use fixbay_sandboxes::{Excerpt, RepoPath};
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::summary::why_it_failed;
use super::{Report, Run};
use crate::episode::{self, Record};
use crate::results::{GRADER_OUTPUT, Outcome, PATCH};

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");

/// All episodes' details share this much, before packing.
const DETAIL_BYTES: usize = 160 << 20;
const MOST_FOR_ONE: usize = 1 << 20;

pub fn page(report: &Report, runs: &[Run]) -> Result<String> {
    let episodes = runs.iter().enumerate().flat_map(|(index, run)| {
        run.outcomes.values().map(move |(folder, outcome)| (index, &run.folders[*folder], outcome))
    });
    let room = (DETAIL_BYTES / episodes.clone().count().max(1)).min(MOST_FOR_ONE);
    let (mut rows, mut packed) = (Vec::new(), String::new());
    for (run, folder, outcome) in episodes {
        let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packer.write_all(details(folder, outcome, room).to_string().as_bytes())?;
        packed += &format!(
            "<script type=\"text/plain\" id=\"episode-{}\">{}</script>\n",
            rows.len(),
            BASE64_STANDARD.encode(packer.finish()?)
        );
        let usage = outcome.effort.usage;
        rows.push(json!({
            "run": run, "task": outcome.attempt.task, "sample": outcome.attempt.sample, "status": outcome.status,
            "why": why_it_failed(outcome), "reason": outcome.reason, "bugs": outcome.bugs, "fixed": outcome.bugs_fixed,
            "flags": Vec::from_iter(outcome.flags.iter().map(ToString::to_string)),
            "calls": outcome.effort.calls, "seconds": outcome.effort.seconds,
            "tokens": usage.map(|it| it.tokens_in + it.tokens_out), "cost": usage.and_then(|it| it.cost),
        }));
    }
    // Nothing in the data can then end its element or start a comment.
    let data = json!({ "report": report, "episodes": rows }).to_string().replace('<', "\\u003c");
    let hash = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
    Ok(format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{hash}'\">\n\
         <title>fixbay report</title>\n<style>{STYLE}</style>\n<main></main>\n<dialog></dialog>\n\
         <script type=\"application/json\" id=\"data\">{data}</script>\n<script>{SCRIPT}</script>\n{packed}</html>\n"
    ))
}

/// An episode's steps, patch and grader output, cut to about `room` bytes.
fn details(out: &Path, outcome: &Outcome, room: usize) -> Value {
    // A result from elsewhere must not pull this machine's files into the page.
    let inside = RepoPath::new(&outcome.episode)
        .ok()
        .and_then(|path| out.join(path.as_str()).canonicalize().ok());
    let Some(folder) =
        inside.filter(|folder| out.canonicalize().is_ok_and(|out| folder.starts_with(out)))
    else {
        return json!({ "steps": [] });
    };
    let is_own = |name: &str| !folder.join(name).is_symlink();
    let file = |name: &str| {
        fs::read(folder.join(name))
            .ok()
            .filter(|_| is_own(name))
            .map(|bytes| Excerpt::of(bytes, room / 4))
    };
    let records = episode::read_log(&folder).unwrap_or_default();
    let cut = |text: &str| Excerpt::of(text, (room / 4 / records.len().max(1)).max(200));
    let steps = records.iter().filter_map(|record| match record {
        Record::Turn(turn) => Some(json!({ "text": cut(&turn.text), "reasoning": turn.reasoning.as_deref().map(cut), "advice": turn.advice })),
        Record::Call(call) => {
            let arguments = call.arguments.iter().map(|(name, value)| (name, cut(&value.as_str().map_or(value.to_string(), String::from))));
            Some(json!({ "number": call.number, "tool": call.tool, "arguments": arguments.collect::<Vec<_>>(), "reply": cut(&call.reply), "refused": call.is_error }))
        }
        _ => None,
    });
    json!({ "folder": out.join(&outcome.episode).to_string_lossy(), "steps": steps.collect::<Vec<_>>(), "patch": file(PATCH), "grader": file(GRADER_OUTPUT) })
}
