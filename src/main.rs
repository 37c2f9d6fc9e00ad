//! fixbay's command line. A call flows `mcp | shell | call | run → episode → tool → sandbox`.

#![forbid(unsafe_code)]

mod agents;
mod cache;
mod cli;
mod commands;
mod download;
mod durable;
mod episode;
mod grading;
mod http;
mod idle;
mod making;
mod mcp;
mod patch;
mod predictions;
mod prepare;
mod protocols;
mod report;
mod results;
mod rows;
mod runs;
mod settings;
mod shell;
mod task;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

/// The user's input is at fault, not fixbay or its machine.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

fn main() -> ExitCode {
    fixbay_sandboxes::enter_if_helper();
    fixbay_sandboxes::claim_delegated_cgroup();
    // Sandboxes must be able to read what is cached. The cache and the episodes are closed to
    // other users at their roots.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let level = std::env::var("FIXBAY_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_max_level(level.unwrap_or(tracing::Level::ERROR))
        .init();

    match commands::run(cli::Cli::parse().command) {
        Ok(code) => code,
        Err(error) => {
            terminal::note(format!("fixbay: {error:#}"));
            ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
        }
    }
}
