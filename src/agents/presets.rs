//! How to start each well-known agent for one episode, with fixbay's tools and no others.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::clients::{Client, Connection, SERVER};

/// In the agent's working folder. Only Gemini CLI cares where.
pub const CONFIG: &str = ".gemini/settings.json";

/// What an agent is started for.
pub struct Occasion<'a> {
    pub url: &'a str,
    /// Where [`Launch::config`] will be.
    pub config_path: &'a Path,
    pub model: Option<&'a str>,
    pub base_url: Option<&'a str>,
}

/// The prompt goes to standard input.
#[derive(Default)]
pub struct Launch {
    pub argv: Vec<String>,
    pub env: Vec<(&'static str, String)>,
    pub config: Value,
}

pub type Preset = fn(&Occasion) -> Launch;

pub fn named(name: &str) -> Option<Preset> {
    match name {
        "claude" => Some(claude),
        "codex" => Some(codex),
        "gemini" => Some(gemini),
        "opencode" => Some(opencode),
        _ => None,
    }
}

/// The form that most clients read.
pub fn common_config(url: &str) -> Value {
    Client::Cursor.config(&Connection::Url(url))
}

fn words(fixed: &[&str], model: Option<&str>) -> Vec<String> {
    let model = model.into_iter().flat_map(|model| ["--model", model]);
    fixed.iter().copied().chain(model).map(String::from).collect()
}

fn claude(occasion: &Occasion) -> Launch {
    let (config, allowed) = (occasion.config_path.display().to_string(), format!("mcp__{SERVER}"));
    let fixed = [
        "claude",
        "--print",
        "--tools",
        "",
        "--setting-sources",
        "",
        "--no-session-persistence",
        "--strict-mcp-config",
        "--mcp-config",
        &config,
        "--allowedTools",
        &allowed,
    ];
    let mut env =
        vec![("MCP_TOOL_TIMEOUT", (Client::Claude.patience_seconds() * 1000).to_string())];
    env.extend(occasion.base_url.map(|url| {
        ("ANTHROPIC_BASE_URL", url.trim_end_matches('/').trim_end_matches("/v1").into())
    }));
    Launch { argv: words(&fixed, occasion.model), env, config: common_config(occasion.url) }
}

fn codex(occasion: &Occasion) -> Launch {
    let mut config = Client::Codex.config(&Connection::Url(occasion.url));
    if let Some(url) = occasion.base_url {
        config["model_providers"] =
            json!({ SERVER: { "name": SERVER, "base_url": url, "env_key": "OPENAI_API_KEY" } });
        config["model_provider"] = json!(SERVER);
    }
    let settings = config.as_object().into_iter().flatten().flat_map(|(name, value)| {
        value
            .serialize(toml_edit::ser::ValueSerializer::new())
            .map(|value| format!("{name}={value}"))
    });
    let mut argv = words(
        &[
            "codex",
            "exec",
            "--ignore-user-config",
            "--ephemeral",
            "--skip-git-repo-check",
            "--sandbox",
            "read-only",
        ],
        occasion.model,
    );
    argv.extend(settings.flat_map(|setting| ["--config".into(), setting]));
    Launch { argv, config: common_config(occasion.url), ..Launch::default() }
}

fn gemini(occasion: &Occasion) -> Launch {
    // It reads the settings of its working folder only if it trusts that.
    let mut env = vec![("GEMINI_CLI_TRUST_WORKSPACE", "true".into())];
    env.extend(occasion.base_url.map(|url| ("GOOGLE_GEMINI_BASE_URL", url.into())));
    let mut config = Client::Gemini.config(&Connection::Url(occasion.url));
    if occasion.base_url.is_some() {
        config["security"] = json!({ "auth": { "selectedType": "gemini-api-key" } });
    }
    Launch {
        argv: words(
            &["gemini", "--allowed-mcp-server-names", SERVER, "--extensions", "none"],
            occasion.model,
        ),
        env,
        config,
    }
}

fn opencode(occasion: &Occasion) -> Launch {
    let mut config = Client::Opencode.config(&Connection::Url(occasion.url));
    // An agent of its own, since the user's settings may give the usual ones more.
    config["agent"] = json!({ SERVER: { "mode": "primary", "permission": config["permission"] } });
    (config["autoupdate"], config["share"]) = (json!(false), json!("disabled"));
    let mut model = occasion.model.map(String::from);
    if let Some((url, name)) = occasion.base_url.zip(occasion.model) {
        let options = json!({ "baseURL": url, "apiKey": "{env:OPENAI_API_KEY}" });
        config["provider"] = json!({ SERVER: { "npm": "@ai-sdk/openai-compatible", "options": options, "models": { name: {} } } });
        model = Some(format!("{SERVER}/{name}"));
    }
    let env = vec![("OPENCODE_CONFIG", occasion.config_path.display().to_string())];
    Launch { argv: words(&["opencode", "run", "--agent", SERVER], model.as_deref()), env, config }
}
