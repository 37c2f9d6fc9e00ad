//! Fetching over HTTP.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sha2::{Digest, Sha256};
use ureq::config::RedirectAuthHeaders;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, RequestBuilder, ResponseExt};

const ATTEMPTS: u32 = 3;
const MAX_TEXT_BYTES: u64 = 128 << 20;

static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    (Agent::config_builder())
        .tls_config(tls.build())
        .redirect_auth_headers(RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(Duration::from_secs(60)))
        .timeout_recv_body(Some(Duration::from_secs(3600)))
        .build()
        .into()
});

fn with_token(
    request: RequestBuilder<WithoutBody>,
    token: Option<&str>,
) -> RequestBuilder<WithoutBody> {
    token
        .into_iter()
        .fold(request, |request, token| request.header("Authorization", format!("Bearer {token}")))
}

/// A URL without the password or signature that it may hold.
pub fn shown(url: &str) -> String {
    url::Url::parse(url).map_or("a malformed URL".into(), |url| {
        format!("{}{}", url.origin().ascii_serialization(), url.path())
    })
}

fn patiently<T>(url: &str, attempt: impl Fn() -> Result<T, ureq::Error>) -> Result<T> {
    let mut result = attempt();
    for pause in 1..ATTEMPTS {
        if let Err(
            ureq::Error::StatusCode(429 | 500..) | ureq::Error::Io(_) | ureq::Error::Timeout(_),
        ) = result
        {
            std::thread::sleep(Duration::from_secs(pause.into()));
            result = attempt();
        }
    }
    result.with_context(|| format!("cannot download {}", shown(url)))
}

/// Writes the body to `target`. The token is not sent on to another host.
pub fn download(url: &str, token: Option<&str>, target: &Path, max_bytes: u64) -> Result<()> {
    let length = patiently(url, || {
        let body = with_token(AGENT.get(url), token).call()?.into_body().into_reader();
        Ok(io::copy(&mut body.take(max_bytes + 1), &mut File::create(target)?)?)
    })?;
    if length > max_bytes {
        bail!("{} is larger than the limit of {} MB", shown(url), max_bytes >> 20);
    }
    Ok(())
}

/// A page, and its URL after any redirect.
pub fn text(url: &str, accept: &str) -> Result<(String, String)> {
    patiently(url, || {
        let mut response = AGENT.get(url).header("Accept", accept).call()?;
        let text = response.body_mut().with_config().limit(MAX_TEXT_BYTES).read_to_string()?;
        Ok((text, response.get_uri().to_string()))
    })
}

/// How long the server of `url` wants its clients to wait, if it says.
pub fn retry_after(url: &str, token: Option<&str>) -> Option<Duration> {
    let response = with_token(AGENT.head(url), token)
        .config()
        .http_status_as_error(false)
        .build()
        .call()
        .ok()?;
    wait_in(response.headers().get("Retry-After")?.to_str().ok()?)
}

/// A `Retry-After` header has seconds or a date.
pub fn wait_in(header: &str) -> Option<Duration> {
    let until = || {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
        Some(date.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
    };
    header
        .trim()
        .parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .or_else(until)
}

/// A downloaded file's bytes, if they are the pinned ones.
pub fn read_pinned(file: &Path, name: &str, checksum: &str) -> Result<Vec<u8>> {
    let bytes = std::fs::read(file)?;
    let found = hex::encode(Sha256::digest(&bytes));
    if found != checksum {
        bail!("{name} has SHA-256 {found}, not {checksum}; it was not used");
    }
    Ok(bytes)
}
