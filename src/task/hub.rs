//! Task files on the Hugging Face Hub. Each is downloaded once, so later commands need no network.

use std::env;

use anyhow::{Result, bail};

use crate::BadInput;
use crate::cache::{self, Cache, Shelf};
use crate::download::download;
use crate::rows::{MAX_FILE_BYTES, RowFile};

pub const SCHEME: &str = "hf:";

const DEFAULT_FILES: [(&str, &str); 2] = [
    ("guildlm/go-swe-bench-v0", "go_swe_bench_v0.jsonl"),
    ("CodeWalk/multi-bug-repair", "data/test.jsonl"),
];

pub fn file(source: &str, cache: &Cache) -> Result<RowFile> {
    let name = source.trim_start_matches(SCHEME).trim_end_matches('/');
    let (dataset, file) = match name.match_indices('/').nth(1) {
        Some((at, _)) => (&name[..at], &name[at + 1..]),
        None => match DEFAULT_FILES.into_iter().find(|(dataset, _)| *dataset == name) {
            Some(known) => known,
            None => bail!(BadInput(format!("{source}: name a file, as in hf:OWNER/NAME/FILE"))),
        },
    };
    let endpoint = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
    let url = format!("{}/datasets/{dataset}/resolve/main/{file}", endpoint.trim_end_matches('/'));
    let entry = cache.entry(Shelf::Downloads, &cache::key((dataset, file)), |folder| {
        let (token, target) = (env::var("HF_TOKEN").ok(), folder.join("rows"));
        match download(&url, token.as_deref(), &target, MAX_FILE_BYTES) {
            Err(ref error) if let Some(ureq::Error::StatusCode(status @ (401 | 403 | 404))) = error.downcast_ref() => {
                bail!(BadInput(format!("{source}: the Hub answered {status}; check the name, and set HF_TOKEN if it is private")))
            }
            downloaded => downloaded?,
        }
        // An error page from a proxy must not be kept as the data set.
        Ok(RowFile::read(&target, source)?.rows().map(drop)?)
    })?;
    Ok(RowFile::read(&entry.path.join("rows"), source)?)
}
