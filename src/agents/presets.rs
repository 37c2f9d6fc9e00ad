//! How to start each well-known agent with fixbay's tools and no others. Its own file, shell and
//! web tools could reach the answers.

use std::path::Path;

use serde_json::{Value, json};

/// The server's name in every client. Gemini CLI allows no underscore in it.
const SERVER: &str = "fixbay";

/// Longer than any call, time in the queue included.
const CALL_SECONDS: u64 = 86_400;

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
    json!({ "mcpServers": { SERVER: { "type": "http", "url": url } } })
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
    let mut env = vec![("MCP_TOOL_TIMEOUT", (CALL_SECONDS * 1000).to_string())];
    env.extend(occasion.base_url.map(|url| {
        ("ANTHROPIC_BASE_URL", url.trim_end_matches('/').trim_end_matches("/v1").into())
    }));
    Launch { argv: words(&fixed, occasion.model), env, config: common_config(occasion.url) }
}

fn codex(occasion: &Occasion) -> Launch {
    let mut settings = vec![
        "web_search=\"disabled\"".to_owned(),
        format!(
            "mcp_servers.{SERVER}={{url={},required=true,tool_timeout_sec={CALL_SECONDS},default_tools_approval_mode=\"approve\"}}",
            json!(occasion.url)
        ),
    ];
    let features =
        ["shell_tool", "unified_exec", "view_image", "multi_agent", "goals", "apps", "plugins"];
    settings.extend(features.map(|feature| format!("features.{feature}=false")));
    if let Some(url) = occasion.base_url {
        settings.push(format!(
            "model_providers.{SERVER}={{name=\"{SERVER}\",base_url={},env_key=\"OPENAI_API_KEY\"}}",
            json!(url)
        ));
        settings.push(format!("model_provider=\"{SERVER}\""));
    }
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
    argv.extend(settings.into_iter().flat_map(|setting| ["--config".into(), setting]));
    Launch { argv, config: common_config(occasion.url), ..Launch::default() }
}

fn gemini(occasion: &Occasion) -> Launch {
    // It reads the settings of its working folder only if it trusts that.
    let mut env = vec![("GEMINI_CLI_TRUST_WORKSPACE", "true".into())];
    env.extend(occasion.base_url.map(|url| ("GOOGLE_GEMINI_BASE_URL", url.into())));
    let mut config = json!({
        "mcpServers": { SERVER: { "httpUrl": occasion.url, "trust": true, "timeout": CALL_SECONDS * 1000 } },
        "tools": { "core": [format!("mcp_{SERVER}_*")] },
    });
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
    let permission = json!({ "*": "deny", format!("{SERVER}_*"): "allow" });
    // An agent of its own, since the user's settings may give the usual ones more.
    let mut config = json!({
        "mcp": { SERVER: { "type": "remote", "url": occasion.url, "oauth": false, "timeout": CALL_SECONDS * 1000 } },
        "agent": { SERVER: { "mode": "primary", "permission": permission } },
        "permission": permission, "autoupdate": false, "share": "disabled",
    });
    let mut model = occasion.model.map(String::from);
    if let Some((url, name)) = occasion.base_url.zip(occasion.model) {
        let options = json!({ "baseURL": url, "apiKey": "{env:OPENAI_API_KEY}" });
        config["provider"] = json!({ SERVER: { "npm": "@ai-sdk/openai-compatible", "options": options, "models": { name: {} } } });
        model = Some(format!("{SERVER}/{name}"));
    }
    let env = vec![("OPENCODE_CONFIG", occasion.config_path.display().to_string())];
    Launch { argv: words(&["opencode", "run", "--agent", SERVER], model.as_deref()), env, config }
}
