//! The package index, as a sandbox that installs packages sees it.
//!
//! Installing runs the project's code, so it gets no network. It gets this: the index's pages, and
//! the files that those pages list. Credentials stay outside, and each file is downloaded once.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use regex::{Captures, Regex};
use serde_json::Value;
use url::Url;

use crate::BadInput;
use crate::cache::{self, Cache, Entry, Shelf};
use crate::download::{self, download};

const VARIABLES: [&str; 3] = ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"];
const DEFAULT: &str = "https://pypi.org/simple";
const JSON: &str = "application/vnd.pypi.simple.v1+json";
const MAX_FILE_BYTES: u64 = 4 << 30;
const MAX_REQUEST_BYTES: u64 = 16 << 10;

pub struct Index<'a> {
    url: Url,
    cache: &'a Cache,
    /// The files that pages have listed. A sandbox names one by its place here.
    files: Mutex<Vec<Url>>,
    /// The first time that the index could not be reached.
    pub outage: OnceLock<String>,
}

impl<'a> Index<'a> {
    pub fn new(cache: &'a Cache) -> Result<Self> {
        let chosen = VARIABLES
            .into_iter()
            .find_map(|name| Some((name, std::env::var(name).ok().filter(|it| !it.is_empty())?)));
        let (name, url) = chosen.unwrap_or(("", DEFAULT.into()));
        let url = Url::parse(&format!("{}/", url.trim_end_matches('/')))
            .map_err(|error| BadInput(format!("{name}: {error}")))?;
        Ok(Self { url, cache, files: Mutex::default(), outage: OnceLock::new() })
    }

    /// A package's page, with each file's link leading back here, and the page's type.
    fn page(&self, package: &str) -> Result<(String, &'static str)> {
        let (text, url) = download::text(
            self.url.join(&format!("{package}/"))?.as_str(),
            &format!("{JSON}, text/html;q=0.1"),
        )?;
        let (url, mut files) = (Url::parse(&url)?, self.files.lock());
        let mut relink = |link: &str| {
            let Ok(mut file) = url.join(link) else { return String::new() };
            let checksum = file.fragment().map(|it| format!("#{it}")).unwrap_or_default();
            let link = format!(
                "/files/{}/{}{checksum}",
                files.len(),
                file.path().rsplit('/').next().unwrap_or_default()
            );
            file.set_fragment(None);
            if file.origin() == self.url.origin() {
                let _ = (
                    file.set_username(self.url.username()),
                    file.set_password(self.url.password()),
                );
            }
            files.push(file);
            link
        };
        let Ok(mut page) = serde_json::from_str::<Value>(&text) else {
            let links = Regex::new(r#"href=["']([^"']*)["']"#)?;
            let relinked = links.replace_all(&text, |found: &Captures| {
                format!("href=\"{}\"", relink(&found[1].replace("&amp;", "&")))
            });
            return Ok((relinked.into(), "text/html"));
        };
        for file in page
            .get_mut("files")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .filter_map(|it| it.get_mut("url"))
        {
            *file = relink(file.as_str().unwrap_or_default()).into();
        }
        Ok((page.to_string(), JSON))
    }

    /// The entry whose `file` is the download.
    fn fetch(&self, url: &Url) -> Result<Entry> {
        let key = cache::key((url.host_str(), url.port(), url.path()));
        self.cache.whole_entry(Shelf::Downloads, &key, |folder| {
            download(url.as_str(), None, &folder.join("file"), MAX_FILE_BYTES)
        })
    }

    /// Downloads one of a package's files, for fixbay's own use.
    pub fn file(&self, package: &str, name: &str) -> Result<Entry> {
        self.page(package)?;
        let files = self.files.lock().clone();
        self.fetch(
            files
                .iter()
                .find(|url| url.path().ends_with(name))
                .with_context(|| format!("the package index has no {name}"))?,
        )
    }

    /// Answers one request from the sandbox.
    pub fn serve(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        stream.set_write_timeout(Some(Duration::from_secs(60)))?;
        let lines = BufReader::new((&stream).take(MAX_REQUEST_BYTES)).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let request = head.first().map_or("", String::as_str);
        let (status, (kind, length, mut body)) = match self
            .answer(request.split(' ').nth(1).unwrap_or_default())
        {
            Ok(Some(answer)) => ("200 OK", answer),
            other => {
                let is_absent = |error: &anyhow::Error| {
                    matches!(error.downcast_ref(), Some(ureq::Error::StatusCode(403 | 404 | 410)))
                };
                if let Some(error) = other.err().filter(|error| !is_absent(error)) {
                    let _ = self.outage.set(format!("{error:#}"));
                }
                ("404 Not Found", ("text/plain", 0, Box::new(io::empty()) as Box<dyn Read>))
            }
        };
        write!(
            stream,
            "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
        )?;
        if !request.starts_with("HEAD") {
            io::copy(&mut body, &mut stream)?;
        }
        Ok(())
    }

    fn answer(&self, path: &str) -> Result<Option<Answer>> {
        let is_name = |name: &str| {
            name.starts_with(char::is_alphanumeric)
                && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
        };
        Ok(match path.split('/').collect::<Vec<_>>()[..] {
            // After an outage the result is thrown away, so nothing more is waited for.
            _ if self.outage.get().is_some() => None,
            ["", "simple", package, ""] if is_name(package) => {
                let (page, kind) = self.page(package)?;
                Some((kind, page.len() as u64, Box::new(io::Cursor::new(page))))
            }
            ["", "files", number, name] => {
                let listed = |number: usize| self.files.lock().get(number).cloned();
                let Some(mut url) = number.parse().ok().and_then(listed) else { return Ok(None) };
                if name.ends_with(".metadata") {
                    url.set_path(&format!("{}.metadata", url.path()));
                }
                let file = File::open(self.fetch(&url)?.path.join("file"))?;
                Some(("application/octet-stream", file.metadata()?.len(), Box::new(file)))
            }
            _ => None,
        })
    }
}

/// A body's type, its length and its bytes.
type Answer = (&'static str, u64, Box<dyn Read>);
