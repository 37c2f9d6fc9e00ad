//! Fetching one file over HTTP.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ureq::tls::{RootCerts, TlsConfig};

const ATTEMPTS: u32 = 3;

/// Writes the body to `target`. The token is not sent on after a redirect.
pub fn download(url: &str, token: Option<&str>, target: &Path, max_bytes: u64) -> Result<()> {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    let agent: ureq::Agent = (ureq::Agent::config_builder())
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(Duration::from_secs(60)))
        .timeout_recv_body(Some(Duration::from_secs(3600)))
        .build()
        .into();
    let attempt = || -> Result<u64, ureq::Error> {
        let request = token.iter().fold(agent.get(url), |request, token| {
            request.header("Authorization", format!("Bearer {token}"))
        });
        let body = request.call()?.into_body().into_reader();
        Ok(io::copy(&mut body.take(max_bytes + 1), &mut File::create(target)?)?)
    };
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
    if result.with_context(|| format!("cannot download {url}"))? > max_bytes {
        bail!("{url} is larger than the limit of {} MB", max_bytes >> 20);
    }
    Ok(())
}
