//! Keeps web pages out. A page can reach a server on its reader's machine directly, which its
//! `Origin` shows, or through a name of its own that resolves there, which the `Host` shows.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::Refusal;

/// The names by which the server may be reached, besides `localhost` and any address.
#[derive(Clone, Default)]
pub struct Hosts(pub Arc<[String]>);

/// The host and port that the client asked for.
pub(super) fn authority(request: &Request) -> Option<Authority> {
    request
        .headers()
        .get(header::HOST)?
        .to_str()
        .ok()?
        .parse()
        .ok()
        .filter(|it: &Authority| !it.as_str().contains('@'))
}

pub(super) async fn check(
    State(Hosts(names)): State<Hosts>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let forbid = |reason: &str| Err(Refusal(StatusCode::FORBIDDEN, reason.into()));
    let is_known = |authority: &Authority| {
        let host = authority.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|name| name.eq_ignore_ascii_case(host))
    };
    let Some(asked) = authority(&request).filter(is_known) else {
        return forbid("this server does not go by that name; start it with --allow-host NAME");
    };
    let is_own = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(asked.as_str()))
    };
    if request
        .headers()
        .get_all(header::ORIGIN)
        .iter()
        .any(|origin| !origin.to_str().is_ok_and(is_own))
    {
        return forbid("requests from other origins are refused");
    }
    Ok(next.run(request).await)
}
