//! Agents that follow a script through a real MCP connection, to show and to test an installation.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use fixbay_sandboxes::{File, RepoPath, Worktree};
use fixbay_tools::Language;
use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::transport::TokioChildProcess;
use serde_json::{Value, json};

use crate::episode::Episode;
use crate::patch;
use crate::results::Outcome;
use crate::settings::Setting;

/// A tool's name and its arguments.
pub type Step = (&'static str, Value);

/// The calls that turn the base into `fixed`: declaration edits where those can say it.
pub fn edits(fixed: &Worktree, setting: Setting) -> Result<Vec<Step>> {
    if setting == Setting::Bash {
        let patch = BASE64_STANDARD.encode(patch::render(fixed)?);
        let command = format!("base64 -d <<END | git apply --whitespace=nowarn\n{patch}\nEND");
        return Ok(vec![("bash", json!({ "command": command }))]);
    }
    let step = |(path, file): (&RepoPath, &Option<File>)| {
        let Some(after) = file.as_ref().map(|file| String::from_utf8_lossy(&file.bytes)) else {
            return ("edit_file", json!({ "path": path, "delete": true }));
        };
        let fragment =
            Language::of(path).and_then(|language| match fixed.base().get(path.as_str()) {
                None => (!language.outline(&after).names().is_empty())
                    .then(|| (after.to_string(), Vec::new())),
                Some(before) => {
                    language.fragment_between(&String::from_utf8_lossy(before.bytes), &after)
                }
            });
        match fragment {
            None => ("edit_file", json!({ "path": path, "new_text": after })),
            Some((code, delete)) if delete.is_empty() => {
                ("apply_decl_edit", json!({ "path": path, "code": code }))
            }
            Some((code, delete)) => {
                ("apply_decl_edit", json!({ "path": path, "code": code, "delete": delete }))
            }
        }
    };
    let mut steps: Vec<_> = fixed.changes().iter().map(step).collect();
    // A deletion may make room for a folder of the same name.
    steps.sort_by_key(|(_, arguments)| arguments["delete"] != true);
    Ok(steps)
}

/// The calls with which an agent might find what `edits` change.
pub fn searches(edits: &[Step]) -> Vec<Step> {
    let found = edits.iter().find_map(|(_, edit)| {
        let language = Language::of(&RepoPath::new(edit["path"].as_str()?).ok()?)?;
        let names = language.outline(edit["code"].as_str()?).names();
        let innermost = names.iter().find(|name| {
            !names.iter().any(|other| other.starts_with(&format!("{name}.")))
                || language == Language::Go
        });
        Some((&edit["path"], innermost?.clone()))
    });
    let steps = found.map(|(path, symbol)| {
        [
            ("grep", json!({ "pattern": symbol.rsplit('.').next() })),
            ("read_file", json!({ "path": path, "symbol": symbol })),
        ]
    });
    steps.into_iter().flatten().collect()
}

/// Serves the episode from a second process and plays `steps` against it. `watch` gets each step
/// and its reply.
pub fn play(
    episode: &Episode,
    steps: &[Step],
    watch: &dyn Fn(&Step, &str) -> Result<()>,
) -> Result<Outcome> {
    let mut server =
        tokio::process::Command::from(fixbay_sandboxes::host::command(std::env::current_exe()?));
    // The script has no limit on a call, so none is cut short while the task is prepared.
    server.args(["serve", "--call-timeout", "86400", "--episode"]).arg(episode.folder.path());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let client = ().serve(TokioChildProcess::new(server)?).await?;
        for step @ (tool, arguments) in steps {
            let call = CallToolRequestParams::new(*tool)
                .with_arguments(arguments.as_object().cloned().unwrap_or_default());
            let result = client.call_tool(call).await?;
            let text = result
                .content
                .first()
                .and_then(|block| block.as_text())
                .map_or("", |block| &block.text);
            watch(step, text)?;
            ensure!(result.is_error != Some(true), "{tool} was refused: {text}");
        }
        client.cancel().await?;
        Ok(())
    })?;
    episode.folder.outcome()?.context("the script did not submit")
}
