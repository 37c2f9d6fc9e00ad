//! Episodes over HTTP: an MCP address for each, and control routes for whoever starts them.
//!
//! An episode's address holds a secret of its own, which opens nothing else. So it can be handed to
//! the agent, while the token for the control routes stays with the trainer.

mod control;
mod guard;
mod hosted;
mod private;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::serve::{Listener, ListenerExt};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

pub use self::control::router;
pub use self::guard::Hosts;
pub use self::hosted::Hosted;
pub use self::private::Private;
use crate::mcp::Server;

/// A changed file may have 16 MB, and JSON makes it somewhat longer.
const MAX_MCP_BYTES: usize = 24 << 20;

/// How long a call may take once it has a core, where the user does not say.
const CALL_LIMIT: Duration = Duration::from_secs(3600);

/// An answer other than success, as `{"error": …}`.
struct Refusal(StatusCode, String);

impl Refusal {
    /// The same for a wrong secret as for a wrong id.
    fn no_episode() -> Self {
        Self(StatusCode::NOT_FOUND, "there is no such episode".into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, axum::Json(json!({ "error": self.1 }))).into_response()
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let status = if error.is::<crate::BadInput>() {
            StatusCode::BAD_REQUEST
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        Self(status, format!("{error:#}"))
    }
}

fn new_secret() -> String {
    [(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat()
}

/// Answers one MCP request. The address names the episode, so the protocol's sessions are not needed.
async fn answer_mcp(server: Server, request: Request) -> Response {
    // `guard` has checked the host and the origin, for every route alike.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .disable_allowed_hosts()
        .with_max_request_body_bytes(MAX_MCP_BYTES);
    let service = StreamableHttpService::new(
        move || Ok(server.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    service.handle(request).await.into_response()
}

/// A reply's head and body are written apart, and must not wait for each other.
pub fn without_delay(
    listener: TcpListener,
) -> impl Listener<Io = TcpStream, Addr = std::net::SocketAddr> {
    listener.tap_io(|stream| drop(stream.set_nodelay(true)))
}
