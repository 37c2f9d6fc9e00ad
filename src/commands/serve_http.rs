//! `serve --http`: many episodes, for trainers and remote agents.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit};
use tokio::net::TcpSocket;

use super::batch::check_tasks;
use super::serve::told_to_stop;
use crate::BadInput;
use crate::cli::Serve;
use crate::http::{self, Hosted, Hosts};
use crate::terminal::note;

const TOKEN: &str = "FIXBAY_TOKEN";
const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
const BACKLOG: u32 = 4096;

pub fn run(options: Serve, address: &str) -> Result<bool> {
    let mut new = options.episode.new;
    new.rules.check_has_tools()?;
    new.settings.resolve()?;
    crate::settings::keep_secret(&new.out.out)?;
    let tasks = check_tasks(new.selection.load(&new.settings)?, &new.settings)?;
    // A port alone stays on this machine.
    let full = if address.trim_start_matches(':').parse::<u16>().is_ok() {
        format!("127.0.0.1:{}", address.trim_start_matches(':'))
    } else {
        address.into()
    };
    let resolved = full.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    let resolved = resolved
        .ok_or_else(|| BadInput(format!("--http {address}: write it as PORT or HOST:PORT")))?;
    let mut names = options.allow_host;
    names.extend(full.rsplit_once(':').map(|(host, _)| host.into()));
    // Each agent holds a connection, and the usual limit is 1,024.
    let most = rustix::process::getrlimit(Resource::Nofile).maximum;
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    let seconds = |seconds: u32| Duration::from_secs(seconds.into());
    let idle_limit = Some(seconds(options.idle_timeout)).filter(|limit| !limit.is_zero());
    let hosted = Arc::new(Hosted::new(
        tasks,
        new.out.out,
        new.rules,
        seconds(options.call_timeout),
        idle_limit,
    ));
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let served = runtime.block_on(serve(hosted, resolved, Hosts(names.into())));
    runtime.shutdown_background();
    served
}

async fn serve(hosted: Arc<Hosted>, address: SocketAddr, hosts: Hosts) -> Result<bool> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    let listener = socket
        .bind(address)
        .and_then(|()| socket.listen(BACKLOG))
        .with_context(|| format!("cannot listen on {address}"))?;
    let token = std::env::var(TOKEN)
        .ok()
        .map(|token| token.trim().to_owned())
        .filter(|token| !token.is_empty());
    let (routes, made) = http::router(hosted.clone(), hosts, token);
    let mut signal = told_to_stop()?;
    made.into_iter().for_each(|token| note(format!("{TOKEN}={token}")));
    note(format!("listening on http://{}", listener.local_addr()?));

    let (stop, stopping) = tokio::sync::oneshot::channel::<()>();
    let server = axum::serve(http::without_delay(listener), routes)
        .with_graceful_shutdown(async { drop(stopping.await) });
    let server = tokio::spawn(server.into_future());
    let upkeep = async {
        loop {
            tokio::time::sleep(UPKEEP_PERIOD).await;
            hosted.tend();
        }
    };
    tokio::select! { () = upkeep => (), () = signal() => () }

    note("finishing the calls under way; open episodes go on at the next start");
    drop(stop);
    let finish = async {
        server.await??;
        hosted.drain().await;
        Ok(true)
    };
    tokio::select! { finished = finish => finished, () = signal() => Ok(false) }
}
