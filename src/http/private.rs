//! A server on loopback with no control routes, through which a run serves its own agents.

use std::collections::HashMap;
use std::net::SocketAddr;

use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Path, Request, State};
use axum::response::Response;
use axum::{Router, middleware, routing};
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::{CALL_LIMIT, Hosts, Refusal, answer_mcp, guard, new_secret, without_delay};
use crate::episode::Episode;
use crate::mcp::Server;

/// Each episode by its secret.
#[derive(Clone, Default)]
struct Guests(Arc<Mutex<HashMap<String, Server>>>);

pub struct Private {
    address: SocketAddr,
    guests: Guests,
    _runtime: Runtime,
}

/// An episode is served for as long as this lives.
pub struct Guest {
    pub url: String,
    secret: String,
    guests: Guests,
}

impl Private {
    pub fn start() -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (listener, guests) =
            (runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?, Guests::default());
        let address = listener.local_addr()?;
        let routes =
            Router::new().route("/{secret}/mcp", routing::any(answer)).with_state(guests.clone());
        let routes = routes.layer(middleware::from_fn_with_state(Hosts::default(), guard::check));
        runtime.spawn(async { axum::serve(without_delay(listener), routes).await });
        Ok(Self { address, guests, _runtime: runtime })
    }

    pub fn admit(&self, episode: Arc<Episode>) -> Guest {
        let secret = new_secret();
        self.guests.0.lock().insert(secret.clone(), Server::new(episode, CALL_LIMIT));
        Guest {
            url: format!("http://{}/{secret}/mcp", self.address),
            secret,
            guests: self.guests.clone(),
        }
    }
}

async fn answer(
    State(guests): State<Guests>,
    Path(secret): Path<String>,
    request: Request,
) -> Result<Response, Refusal> {
    let server = guests.0.lock().get(&secret).cloned().ok_or_else(Refusal::no_episode)?;

    Ok(answer_mcp(server, request).await)
}

impl Drop for Guest {
    fn drop(&mut self) {
        self.guests.0.lock().remove(&self.secret);
    }
}
