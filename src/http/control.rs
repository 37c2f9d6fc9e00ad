//! The routes of `serve --http`.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::{Extension, Json, Router, routing};
use serde::Deserialize;
use serde_json::{Value, json};

use super::hosted::Open;
use super::{Hosted, Hosts, Refusal, answer_mcp, guard, new_secret};
use crate::cache;
use crate::results::Ending;

const MAX_CONTROL_BYTES: usize = 64 << 10;
const BODY_LIMIT: Duration = Duration::from_secs(10);

/// The routes, and the token that was made for them if none was given.
pub fn router(
    hosted: Arc<Hosted>,
    hosts: Hosts,
    token: Option<String>,
) -> (Router, Option<String>) {
    let made = token.is_none().then(new_secret);
    let token_hash = cache::key(token.as_ref().or(made.as_ref()));
    let routes = Router::new()
        .route("/episodes", routing::post(start))
        .route("/episodes/{id}", routing::get(show).delete(discard))
        .route("/episodes/{id}/submit", routing::post(submit))
        .route_layer(middleware::from_fn(read_body))
        .route_layer(middleware::from_fn_with_state(token_hash, check_token))
        .route("/episodes/{id}/{secret}/mcp", routing::any(mcp))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "there is no such route".into()))
        .method_not_allowed_fallback(async || {
            Refusal(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method".into())
        })
        .layer(middleware::from_fn_with_state(hosts, guard::check));
    (routes.with_state(hosted), made)
}

/// Hashes are compared, so that the time it takes says nothing of the token.
async fn check_token(
    State(wanted): State<String>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let given = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    match given.filter(|(scheme, token)| {
        scheme.eq_ignore_ascii_case("bearer") && cache::key(token.trim()) == wanted
    }) {
        Some(_) => Ok(next.run(request).await),
        None => Err(Refusal(
            StatusCode::UNAUTHORIZED,
            "send the server's token as `Authorization: Bearer TOKEN`".into(),
        )),
    }
}

/// Even for a route that takes none: a body left unread closes a connection that the client will reuse.
async fn read_body(request: Request, next: Next) -> Result<Response, Refusal> {
    let (mut head, body) = request.into_parts();
    let too_large = |_| {
        Refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body may have {} KB", MAX_CONTROL_BYTES >> 10),
        )
    };
    let too_slow = |_| Refusal(StatusCode::REQUEST_TIMEOUT, "the body did not arrive".into());
    let body = axum::body::to_bytes(body, MAX_CONTROL_BYTES);
    let body =
        tokio::time::timeout(BODY_LIMIT, body).await.map_err(too_slow)?.map_err(too_large)?;
    head.extensions.insert(body);
    Ok(next.run(Request::from_parts(head, Body::empty())).await)
}

async fn find(hosted: &Arc<Hosted>, id: String) -> Result<Arc<Open>, Refusal> {
    hosted.find(id).await?.ok_or_else(Refusal::no_episode)
}

async fn start(
    State(hosted): State<Arc<Hosted>>,
    Extension(body): Extension<Bytes>,
    request: Request,
) -> Result<Json<Value>, Refusal> {
    #[derive(Deserialize)]
    struct Start {
        task: String,
    }
    let origin = guard::authority(&request)
        .map(|authority| format!("http://{authority}"))
        .unwrap_or_default();
    let Start { task } = serde_json::from_slice(&body).map_err(|error| {
        Refusal(StatusCode::BAD_REQUEST, format!("send {{\"task\": ID}}: {error}"))
    })?;
    let (open, secret) = hosted.start(&task).await?;
    let (id, statement) = (open.server.episode.folder.name(), &open.server.episode.brief.statement);
    Ok(Json(
        json!({ "id": id, "mcp_url": format!("{origin}/episodes/{id}/{secret}/mcp"), "statement": statement }),
    ))
}

async fn show(
    State(hosted): State<Arc<Hosted>>,
    Path(id): Path<String>,
) -> Result<Json<Value>, Refusal> {
    let episode = find(&hosted, id).await?.server.episode.clone();
    let described = tokio::task::spawn_blocking(move || {
        let folder = episode.folder.path();
        anyhow::ensure!(folder.exists(), "{} was moved or removed", folder.display());
        let result = episode.folder.outcome()?;
        let (calls, has_ended) = match &result {
            Some(outcome) => (outcome.effort.calls, true),
            None => episode.tally().map(|tally| (tally.calls, tally.has_ended))?,
        };
        let state = if result.is_some() {
            "graded"
        } else if has_ended {
            "grading"
        } else {
            "open"
        };
        anyhow::Ok(
            json!({ "id": episode.folder.name(), "task": episode.prepared.task.id, "state": state, "calls": calls, "result": result }),
        )
    });
    Ok(Json(described.await.map_err(anyhow::Error::from)??))
}

async fn submit(
    State(hosted): State<Arc<Hosted>>,
    Path(id): Path<String>,
) -> Result<Json<Value>, Refusal> {
    let finished = Hosted::finish(find(&hosted, id.clone()).await?, Ending::Submitted).await;
    // If it was discarded meanwhile, that is the answer.
    let shown = show(State(hosted), Path(id)).await?;
    finished?;
    Ok(shown)
}

async fn discard(
    State(hosted): State<Arc<Hosted>>,
    Path(id): Path<String>,
) -> Result<StatusCode, Refusal> {
    hosted.discard(&*find(&hosted, id).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn mcp(
    State(hosted): State<Arc<Hosted>>,
    Path((id, secret)): Path<(String, String)>,
    request: Request,
) -> Result<Response, Refusal> {
    // Why an episode cannot be opened is for the operator, who can ask a control route.
    let open = hosted
        .find(id)
        .await
        .ok()
        .flatten()
        .filter(|open| open.opens_with(&secret))
        .ok_or_else(Refusal::no_episode)?;
    open.touch();
    Ok(answer_mcp(open.server.clone(), request).await)
}
