//! `serve`: one episode over MCP on standard input and output.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rmcp::ServiceExt;
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Serve;
use crate::episode::Episode;
use crate::grading::Expectations;
use crate::mcp::Server;
use crate::terminal::note;

/// How often an idle episode's budget is checked and its memory released.
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);

/// How long the handshake has the cores to itself.
const FIRST_REPLIES: Duration = Duration::from_millis(3);

pub fn run(options: Serve) -> Result<bool> {
    let is_new = options.episode.episode.is_none();
    let episode = super::start_or_resume(options.episode, super::load_task, "mcp", true)?;
    if is_new {
        note(format!("episode {}", episode.folder.path().display()));
    }
    serve_stdio(episode, options.call_timeout)
}

pub fn serve_stdio(episode: Episode, call_seconds: u32) -> Result<bool> {
    let (_attending, episode) = (episode.folder.attend()?, Arc::new(episode));
    // The first reads need no sandbox, so they do not wait for this.
    let prepared = episode.prepared.clone();
    let probing = std::thread::spawn(move || {
        std::thread::sleep(FIRST_REPLIES);
        if let Err(error) = super::probe(&prepared) {
            note(format!("fixbay: {error:#}"));
            std::process::exit(1);
        }
        // Whatever else fails in the background fails again, and is reported, in the call that needs it.
        std::thread::spawn(move || {
            prepared.warm_editor();
            Expectations::ready(&prepared)
        });
    });
    let tended = episode.clone();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(UPKEEP_PERIOD);
            if tended.has_begun() {
                let is_graded = matches!(tended.settle(), Ok(Some(_)));
                tended.prepared.tree().iter().for_each(|tree| tree.base().release_memory());
                if is_graded {
                    break;
                }
            }
        }
    });

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(serve(episode, Duration::from_secs(call_seconds.into())));
    // A call that is waiting for preparation must not keep the process alive.
    runtime.shutdown_background();
    let _ = probing.join();
    served
}

/// Each call of the result waits for one more Ctrl-C or SIGTERM.
pub fn told_to_stop() -> Result<impl AsyncFnMut()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () })
}

async fn serve(episode: Arc<Episode>, call_limit: Duration) -> Result<bool> {
    let mut told_to_stop = told_to_stop()?;
    let session = async {
        match Server::new(episode.clone(), call_limit)
            .serve(rmcp::transport::io::stdio_pipes())
            .await
        {
            Ok(running) => drop(running.waiting().await),
            Err(error) => tracing::warn!(%error, "the client left before its first call"),
        }
    };
    tokio::select! { () = session => (), () = told_to_stop() => () }

    // Leaving does not end an episode, but one that has ended gets its verdict before the exit.
    let settle =
        tokio::task::spawn_blocking(
            move || if episode.has_begun() { episode.settle() } else { Ok(None) },
        );
    tokio::select! {
        outcome = settle => Ok(outcome??.is_none_or(|outcome| outcome.reward.is_some())),
        () = told_to_stop() => Ok(false),
    }
}
