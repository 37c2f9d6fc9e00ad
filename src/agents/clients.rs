//! The settings that give each well-known MCP client fixbay's tools and, where settings can, no
//! others. Its own file, shell and web tools could reach the answers.

use serde_json::{Value, json};

/// The server's name in every client. Gemini CLI allows no underscore in it.
pub const SERVER: &str = "fixbay";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Client {
    #[value(alias = "claude-code")]
    Claude,
    Codex,
    #[value(alias = "gemini-cli")]
    Gemini,
    Opencode,
    Cursor,
}

pub enum Connection<'a> {
    Url(&'a str),
    /// The program, then its arguments.
    Command(&'a [String]),
}

impl Client {
    /// How long it waits for a call, under these settings.
    pub fn patience_seconds(self) -> u32 {
        match self {
            // It has no setting for this.
            Self::Cursor => 60,
            _ => 86_400,
        }
    }

    pub fn config(self, connection: &Connection) -> Value {
        let mut server = match (self, connection) {
            (Self::Opencode, Connection::Url(url)) => {
                json!({ "type": "remote", "url": url, "oauth": false })
            }
            (Self::Opencode, Connection::Command(argv)) => {
                json!({ "type": "local", "command": argv })
            }
            (Self::Gemini, Connection::Url(url)) => json!({ "httpUrl": url }),
            (Self::Codex, Connection::Url(url)) => json!({ "url": url }),
            (_, Connection::Url(url)) => json!({ "type": "http", "url": url }),
            (_, Connection::Command(argv)) => json!({ "command": argv[0], "args": argv[1..] }),
        };
        let milliseconds = json!(self.patience_seconds() * 1000);
        match self {
            Self::Cursor => json!({ "mcpServers": { SERVER: server } }),
            Self::Claude => {
                server["timeout"] = milliseconds;
                json!({ "mcpServers": { SERVER: server } })
            }
            Self::Codex => {
                server["required"] = json!(true);
                server["tool_timeout_sec"] = json!(self.patience_seconds());
                server["default_tools_approval_mode"] = json!("approve");
                let features = [
                    "shell_tool",
                    "unified_exec",
                    "view_image",
                    "multi_agent",
                    "goals",
                    "apps",
                    "plugins",
                ];
                let features = Value::from_iter(features.map(|feature| (feature, false)));
                json!({ "web_search": "disabled", "features": features, "mcp_servers": { SERVER: server } })
            }
            Self::Gemini => {
                (server["trust"], server["timeout"]) = (json!(true), milliseconds);
                json!({ "mcpServers": { SERVER: server }, "tools": { "core": [format!("mcp_{SERVER}_*")] } })
            }
            Self::Opencode => {
                server["timeout"] = milliseconds;
                json!({ "mcp": { SERVER: server }, "permission": { "*": "deny", format!("{SERVER}_*"): "allow" } })
            }
        }
    }

    /// Where the settings go, and what they cannot do.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Claude => {
                "Save this as .mcp.json in an empty folder. Settings cannot turn Claude Code's own tools off, so start it there with:\n  \
                 claude --tools '' --strict-mcp-config --mcp-config .mcp.json --allowedTools mcp__fixbay"
            }
            Self::Codex => {
                "Save this as config.toml in a folder of its own, since it turns Codex's own tools off, and set CODEX_HOME to that."
            }
            Self::Gemini => {
                "Save this as .gemini/settings.json in an empty folder. Start gemini there, and trust the folder."
            }
            Self::Opencode => {
                "Save this as opencode.json in an empty folder, and start opencode there."
            }
            Self::Cursor => {
                "Save this as .cursor/mcp.json in an empty folder, and open that. Turn Cursor's own terminal, file and web tools off, \
                 since they could reach the answers."
            }
        }
    }
}
