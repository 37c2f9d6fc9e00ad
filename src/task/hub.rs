//! Task files on the Hugging Face Hub. Each is downloaded once, so later commands need no network.

use std::path::PathBuf;
use std::{env, fs};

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
    let bad_endpoint = || BadInput("HF_ENDPOINT is not a URL".into());
    let mut url = url::Url::parse(&endpoint).map_err(|_| bad_endpoint())?;
    url.path_segments_mut()
        .map_err(|()| bad_endpoint())?
        .pop_if_empty()
        .extend(format!("datasets/{dataset}/resolve/main/{file}").split('/'));
    let entry = cache.whole_entry(Shelf::Downloads, &cache::key(url.as_str()), |folder| {
        let (token, target) = (token(), folder.join("rows"));
        match download(url.as_str(), token.as_deref(), &target, MAX_FILE_BYTES) {
            Err(ref error)
                if let Some(ureq::Error::StatusCode(status)) = error.downcast_ref()
                    && let Some(advice) = advice(*status, token.is_some()) =>
            {
                bail!(BadInput(format!("{source}: the Hub answered {status}; {advice}")))
            }
            downloaded => downloaded?,
        }
        // An error page from a proxy must not be kept as the data set.
        Ok(RowFile::read(&target, source)?.rows().map(drop)?)
    })?;
    Ok(RowFile::read(&entry.path.join("rows"), source)?)
}

fn advice(status: u16, has_token: bool) -> Option<&'static str> {
    Some(match status {
        429 => "try again in five minutes; its limit is higher with HF_TOKEN",
        401 | 403 | 404 if has_token => {
            "check the name, that your token is valid, and that you have accepted any terms"
        }
        401 | 403 | 404 => "check the name, and set HF_TOKEN if it is private",
        _ => return None,
    })
}

/// From the environment, or where `hf auth login` saves it.
fn token() -> Option<String> {
    let home = env::var_os("HF_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache/huggingface")));
    let saved = home.and_then(|home| fs::read_to_string(home.join("token")).ok());
    env::var("HF_TOKEN")
        .into_iter()
        .chain(saved)
        .map(|token| token.trim().to_owned())
        .find(|token| !token.is_empty())
}
