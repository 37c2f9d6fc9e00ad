//! An episode as an MCP server, for both the 2025 revisions and 2026-07-28.
//!
//! This file knows the protocol and clients' patience. What a call does is the episode's business.

use std::sync::Arc;
use std::time::Duration;

use fixbay_sandboxes::{Cancel, SandboxError};
use fixbay_tools::Arguments;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, GetPromptRequestParams,
    GetPromptResponse, GetPromptResult, Implementation, ListPromptsResult, ListToolsResult,
    MetaObject, PaginatedRequestParams, ProgressNotificationParam, Prompt, PromptMessage, Role,
    ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, interval_at, timeout};

use crate::episode::{Core, Episode, Reply};
use crate::results::{Ending, Outcome};
use crate::terminal;

const PROMPT: &str = "task";
const SUBMIT: &str = "submit";

/// Most calls are over before the first progress note would be of use.
const FIRST_PROGRESS: Duration = Duration::from_secs(1);
const PROGRESS_PERIOD: Duration = Duration::from_secs(5);

/// Commands stop this long before a call's limit, so that their own reply can be given.
const REPLY_MARGIN: Duration = Duration::from_secs(4);

struct Stop(Cancel);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

#[derive(Clone)]
pub struct Server {
    pub episode: Arc<Episode>,
    call_limit: Duration,
    /// A fair lock, so that calls sent together run in the order sent.
    turn: Arc<Mutex<()>>,
}

impl Server {
    pub fn new(episode: Arc<Episode>, call_limit: Duration) -> Self {
        episode.work_ahead();
        Self { episode, call_limit, turn: Arc::default() }
    }

    pub async fn take_turn(&self) -> OwnedMutexGuard<()> {
        self.turn.clone().lock_owned().await
    }

    pub fn is_busy(&self) -> bool {
        self.turn.try_lock().is_err()
    }

    /// Ends the episode for someone other than its agent, and grades it.
    pub async fn finish(&self, how: Ending) -> anyhow::Result<Outcome> {
        let (_turn, episode) = (self.take_turn().await, self.episode.clone());
        let _core = self.episode.core_for(SUBMIT).await;
        spawn_blocking(move || episode.finish(how)).await?
    }

    /// Carries out a call, and gives up on it at the limit. The time that it waits for a core does
    /// not count, since the agent could do nothing about it.
    async fn answer(&self, name: String, arguments: Arguments) -> Reply {
        let is_submit = self.episode.tools().submits(&name, &arguments);
        // Submitting through a tool that needs the toolchain must not wait for that.
        let needs_preparation = !is_submit && self.episode.needs_preparation(&name);
        let too_slow = || {
            Reply::error(match is_submit {
                true => "Grading is still going on. Call submit again for the score.",
                false => {
                    "The repository is still being prepared, and nothing was changed. Make the call again."
                }
            })
        };
        let arrived = Instant::now();
        let ready = async {
            let (turn, episode, name) =
                (self.take_turn().await, self.episode.clone(), name.clone());
            // A call that gives up here has held no core, and lets the next one go ahead. If
            // preparation fails, the call itself says so.
            if needs_preparation && !self.episode.prepared.is_ready() {
                let _ = spawn_blocking(move || episode.environment_for(&name).map(drop)).await;
            }
            turn
        };
        let Ok(turn) = timeout(self.call_limit, ready).await else { return too_slow() };
        let (limit, server) = (self.call_limit.saturating_sub(arrived.elapsed()), self.clone());
        let answered = async move {
            let core = server.episode.core_for(&name).await;
            let cancel = Cancel::within(limit.saturating_sub(REPLY_MARGIN));
            // This stops a call that was given up on. One that has been answered is past stopping.
            let _stop = (!is_submit).then(|| Stop(cancel.clone()));
            timeout(limit, server.dispatch(name, arguments, cancel, (turn, core))).await.ok()
        };
        // A submission is finished whatever the client does.
        let reply =
            if is_submit { tokio::spawn(answered).await.ok().flatten() } else { answered.await };
        reply.unwrap_or_else(too_slow)
    }

    /// The call runs on a thread of its own, which keeps its turn and its core to the end.
    async fn dispatch(
        &self,
        name: String,
        arguments: Arguments,
        cancel: Cancel,
        held: (OwnedMutexGuard<()>, Option<Core>),
    ) -> Reply {
        let episode = self.episode.clone();
        let call = move || {
            let _held = held;
            episode.call(&name, arguments, &cancel)
        };
        let called = spawn_blocking(call).await;
        called.map_err(anyhow::Error::from).flatten().unwrap_or_else(|error| {
            // The cause can name the commit or the host's paths, so only the operator gets it.
            if !matches!(error.downcast_ref(), Some(SandboxError::Cancelled)) {
                terminal::note(format!("fixbay: {error:#}"));
            }
            Reply::error("The server failed, through no fault of yours, and nothing was changed. Try the call again.")
        })
    }

    async fn report_progress(&self, context: &RequestContext<RoleServer>) -> ! {
        let mut ticks = interval_at(Instant::now() + FIRST_PROGRESS, PROGRESS_PERIOD);
        let mut sent = 0.0;
        loop {
            ticks.tick().await;
            sent += 1.0;
            if let Some(token) = context.meta.get_progress_token() {
                let _ = context
                    .peer
                    .notify_progress(
                        ProgressNotificationParam::new(token, sent).with_message("working"),
                    )
                    .await;
            }
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_prompts().build())
            .with_server_info(Implementation::new("fixbay", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.episode.brief.statement)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let describe = |tool: &fixbay_tools::Tool| {
            let hints = ToolAnnotations::new().read_only(tool.read_only).open_world(false);
            // Nothing outside the episode can be harmed, and clients ask before a destructive call.
            let hints = if tool.read_only { hints } else { hints.destructive(false) };
            Tool::new(tool.name, tool.description, (tool.schema)()).with_annotations(hints)
        };
        Ok(ListToolsResult::with_all_items(
            self.episode.tools().0.iter().copied().map(describe).collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let reply = tokio::select! {
            biased;
            reply = self.answer(request.name.into(), request.arguments.unwrap_or_default()) => reply,
            () = context.ct.cancelled() => Reply::error("The call was cancelled."),
            never = self.report_progress(&context) => never,
        };
        let content = vec![ContentBlock::text(reply.text)];
        let mut result = if reply.is_error {
            CallToolResult::error(content)
        } else {
            CallToolResult::success(content)
        };
        result.meta =
            reply.data.map(|data| MetaObject(Arguments::from_iter([("fixbay".into(), data)])));
        Ok(result.into())
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::with_all_items(vec![Prompt::new(
            PROMPT,
            Some("The bug to fix"),
            None,
        )]))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        if request.name != PROMPT {
            return Err(ErrorData::invalid_params(format!("the only prompt is `{PROMPT}`"), None));
        }
        Ok(GetPromptResult::new(vec![PromptMessage::new_text(
            Role::User,
            &self.episode.brief.statement,
        )])
        .into())
    }
}
