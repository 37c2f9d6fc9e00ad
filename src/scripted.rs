//! Agents that follow a script through a real MCP connection, to show and to test an installation.

use anyhow::{Context, Result, ensure};
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::{Outline, fragment_between};
use rmcp::ServiceExt;
use rmcp::model::CallToolRequestParams;
use rmcp::transport::TokioChildProcess;
use serde_json::{Value, json};

use crate::episode::Episode;
use crate::results::Outcome;

/// A tool's name and its arguments.
pub type Step = (&'static str, Value);

/// The calls that turn the base into `fixed`: declaration edits where those can say it.
pub fn edits(fixed: &Worktree) -> Vec<Step> {
    let step = |path: &RepoPath| {
        let after = String::from_utf8_lossy(fixed.get(path).map_or(&[], |file| file.bytes));
        let fragment = match fixed.base().get(path.as_str()) {
            _ if !path.name().ends_with(".go") => None,
            None => Some((after.to_string(), Vec::new())),
            Some(before) => fragment_between(&String::from_utf8_lossy(before.bytes), &after),
        };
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
    fixed.changes().keys().map(step).collect()
}

/// The calls with which an agent might find what `edits` change.
pub fn searches(edits: &[Step]) -> Vec<Step> {
    let found = edits.iter().find_map(|(_, edit)| {
        Some((&edit["path"], Outline::of(edit["code"].as_str()?).names().next()?.to_owned()))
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
