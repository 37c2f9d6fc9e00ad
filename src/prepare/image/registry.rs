//! Pulling from a registry, with no daemon. oci-client checks each download against its digest.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Error, OciErrorCode};
use oci_client::manifest::OciDescriptor;
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};
use serde_json::Value;
use tokio::runtime::Runtime;

use super::credentials;
use crate::download;
use crate::prepare::NotNow;

const ATTEMPTS: u32 = 6;
/// A registry that asks for a longer wait is tried again by a later command.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Description {
    pub digest: String,
    pub layers: Vec<OciDescriptor>,
    pub env: Vec<(String, String)>,
}

pub struct Registry {
    image: Reference,
    auth: RegistryAuth,
    client: Client,
    runtime: Runtime,
}

impl Registry {
    /// A mirror is `HOST[/PREFIX]`, and takes the place of the image's own registry.
    pub fn for_image(reference: &str, mirror: Option<&str>) -> Result<Self> {
        let mut image: Reference = reference.parse()?;
        let (scheme, place) =
            mirror.map(|it| it.split_once("://").unwrap_or(("https", it))).unzip();
        if let Some(place) = place {
            let own = image.whole();
            image = format!("{}{}", place.trim_end_matches('/'), &own[image.registry().len()..])
                .parse()?;
        }
        // As for Docker, a registry on this machine needs no certificate.
        let is_local = ["localhost", "127.0.0.1"]
            .contains(&image.registry().split(':').next().unwrap_or_default());
        let is_plain = scheme == Some("http")
            || is_local && !mirror.is_some_and(|it| it.starts_with("https://"));
        let client = Client::try_from(ClientConfig {
            protocol: if is_plain {
                ClientProtocol::HttpsExcept(vec![image.registry().into()])
            } else {
                ClientProtocol::Https
            },
            connect_timeout: Some(Duration::from_secs(30)),
            read_timeout: Some(Duration::from_secs(120)),
            ..ClientConfig::default()
        })?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { auth: credentials::for_registry(image.registry())?, image, client, runtime })
    }

    pub fn describe(&self) -> Result<Description> {
        let (manifest, digest, config) = self.patiently(async || {
            self.client.pull_manifest_and_config(&self.image, &self.auth).await
        })?;
        let config: Value = serde_json::from_str(&config)?;
        let here = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        if let Some(other) = config["architecture"].as_str().filter(|it| *it != here) {
            bail!(NotNow(format!(
                "it is for {other}, and this machine is {here}; pass --env build"
            )));
        }
        let env = config["config"]["Env"].as_array().into_iter().flatten();
        let env = env
            .filter_map(|pair| pair.as_str()?.split_once('='))
            .map(|(name, value)| (name.into(), value.into()));
        Ok(Description { digest, layers: manifest.layers, env: env.collect() })
    }

    pub fn download(&self, layer: &OciDescriptor, target: &Path) -> Result<()> {
        // By its digest alone: a descriptor can name any URL to fetch it from.
        self.patiently(async || {
            self.client
                .pull_blob(
                    &self.image,
                    layer.digest.as_str(),
                    tokio::fs::File::create(target).await?,
                )
                .await
        })
    }

    fn patiently<T>(&self, attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T> {
        let mut tries = 0;
        loop {
            let error = match self.runtime.block_on(attempt()) {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            tries += 1;
            let has_code = |code| matches!(&error, Error::RegistryError { envelope, .. } if envelope.errors.iter().any(|it| it.code == code));
            let wait = match &error {
                Error::ServerError { code: 429 | 503, url, .. } => self.wait_asked_for(url),
                Error::RegistryError { url, .. } if has_code(OciErrorCode::Toomanyrequests) => {
                    self.wait_asked_for(url)
                }
                Error::ServerError { code: 500.., .. } | Error::RequestError(_) => None,
                // oci-client hides a token server's failure, and goes on without a token.
                Error::UnauthorizedError { .. } if tries < ATTEMPTS && self.token().is_err() => {
                    None
                }
                Error::UnauthorizedError { .. } => {
                    bail!(NotNow(format!(
                        "{} has no such image, or wants a login; check the name, or run docker login{}",
                        self.image.registry(),
                        self.token()
                            .err()
                            .map(|cause| format!(" (its token server: {cause})"))
                            .unwrap_or_default()
                    )))
                }
                Error::RegistryError { .. }
                | Error::ImageManifestNotFoundError(_)
                | Error::ServerError { .. } => {
                    bail!(NotNow(format!("{error}; pass --image-mirror, or --env build")))
                }
                _ => bail!(error),
            };
            let wait = wait.unwrap_or(Duration::from_millis(250 << tries));
            if wait > LONGEST_WAIT {
                bail!(
                    "the registry's rate limit lasts another {} min; run docker login, or pass --image-mirror",
                    wait.as_secs() / 60
                );
            } else if tries == ATTEMPTS
                && (has_code(OciErrorCode::Toomanyrequests)
                    || matches!(error, Error::ServerError { code: 429, .. }))
            {
                // Docker Hub's limit lasts hours, and it does not say how many.
                bail!(
                    "the registry's rate limit is reached; run docker login, or pass --image-mirror"
                );
            } else if tries == ATTEMPTS {
                bail!(error);
            }
            std::thread::sleep(wait);
        }
    }

    fn token(&self) -> Result<Option<String>, Error> {
        self.runtime.block_on(self.client.auth(&self.image, &self.auth, RegistryOperation::Pull))
    }

    /// oci-client keeps an answer's headers to itself, so they are asked for again. Such a request
    /// does not count against a rate limit.
    fn wait_asked_for(&self, url: &str) -> Option<Duration> {
        let is_own =
            url::Url::parse(url).is_ok_and(|url| url.authority() == self.image.resolve_registry());
        download::retry_after(url, self.token().ok().flatten().as_deref().filter(|_| is_own))
    }
}
