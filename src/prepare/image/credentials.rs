//! A registry's credentials, from where `docker login` keeps them.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::{env, fs, io};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use fixbay_sandboxes::host;
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;

use crate::BadInput;

/// The name under which Docker keeps its own hub's.
const HUB: &str = "https://index.docker.io/v1/";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Stored>,
    creds_store: Option<String>,
    cred_helpers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Stored {
    auth: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Helped {
    username: String,
    secret: String,
}

fn host_of(name: &str) -> &str {
    match name
        .split_once("://")
        .map_or(name, |(_, rest)| rest)
        .split('/')
        .next()
        .unwrap_or_default()
    {
        "index.docker.io" | "registry-1.docker.io" => "docker.io",
        host => host,
    }
}

pub fn for_registry(registry: &str) -> Result<RegistryAuth> {
    let folder = env::var_os("DOCKER_CONFIG")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".docker")));
    let path = folder.unwrap_or_default().join("config.json");
    let Ok(text) = fs::read_to_string(&path) else { return Ok(RegistryAuth::Anonymous) };
    // The error could quote a password.
    let config: Config =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            BadInput(format!(
                "{}: line {}: not Docker's configuration",
                path.display(),
                error.line()
            ))
        })?;

    let is_wanted = |name: &&String| host_of(name) == host_of(registry);
    let helper =
        config.cred_helpers.iter().find(|(name, _)| is_wanted(name)).map(|(_, helper)| helper);
    let server = if host_of(registry) == "docker.io" { HUB } else { registry };
    if let Some(found) =
        helper.or(config.creds_store.as_ref()).and_then(|helper| ask(helper, server).ok())
    {
        return Ok(RegistryAuth::Basic(found.username, found.secret));
    }
    let stored = config
        .auths
        .iter()
        .filter(|(name, _)| is_wanted(name))
        .find_map(|(_, it)| it.auth.as_ref().filter(|it| !it.is_empty()));
    let Some(stored) = stored else { return Ok(RegistryAuth::Anonymous) };
    let pair = BASE64_STANDARD.decode(stored).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let (user, password) =
        pair.as_deref().and_then(|pair| pair.split_once(':')).with_context(|| {
            BadInput(format!(
                "{}: the login for {registry} is damaged; run docker login",
                path.display()
            ))
        })?;
    Ok(RegistryAuth::Basic(user.into(), password.into()))
}

/// A helper fails when it has no login for the server.
fn ask(helper: &str, server: &str) -> io::Result<Helped> {
    let (question, mut writer) = io::pipe()?;
    writer.write_all(server.as_bytes())?;
    drop(writer);
    let done =
        host::command(format!("docker-credential-{helper}")).arg("get").stdin(question).output()?;
    Ok(serde_json::from_slice(&done.stdout)?)
}
