//! What the caller and the sandbox say to each other over their socket: one request, one report.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::cgroup::Hierarchy;
use super::error::Failure;
use crate::{Command, File, Finished, Kind, Placement};

/// One line of JSON, followed by the bytes of the placed files.
#[derive(Serialize, Deserialize)]
pub struct Request {
    pub command: Command,
    pub cgroups: Vec<Hierarchy>,
    pub deadline: Option<Duration>,
    placed: Vec<(String, Option<(Kind, usize)>)>,
}

pub type Report = Result<Finished, Failure>;

pub fn send_request(
    socket: &UnixStream,
    command: &Command,
    cgroups: &[Hierarchy],
    deadline: Option<Duration>,
) -> io::Result<()> {
    let placed = (command.placements.iter())
        .map(|at| (at.path.clone(), at.file.as_ref().map(|file| (file.kind, file.bytes.len()))))
        .collect();
    let request = Request { command: command.clone(), cgroups: cgroups.into(), deadline, placed };
    let mut out = BufWriter::new(socket);
    serde_json::to_writer(&mut out, &request)?;
    out.write_all(b"\n")?;
    for file in command.placements.iter().flat_map(|placement| &placement.file) {
        out.write_all(&file.bytes)?;
    }
    out.flush()
}

pub fn receive_request(socket: &UnixStream) -> io::Result<Request> {
    let mut input = BufReader::new(socket);
    let mut line = String::new();
    input.read_line(&mut line)?;
    let mut request: Request = serde_json::from_str(&line)?;
    for (path, header) in std::mem::take(&mut request.placed) {
        let mut bytes = vec![0; header.map_or(0, |(_, length)| length)];
        input.read_exact(&mut bytes)?;
        let file = header.map(|(kind, _)| File { kind, bytes: bytes.into() });
        request.command.placements.push(Placement { path, file });
    }
    Ok(request)
}

pub fn send_report(mut socket: &UnixStream, report: &Report) {
    if let Ok(line) = serde_json::to_string(report) {
        // A caller that has gone needs no report.
        let _ = socket.write_all(format!("{line}\n").as_bytes());
    }
}

/// The first report counts: a later one only describes the consequences of the first.
pub fn receive_report(socket: &UnixStream) -> Option<Report> {
    serde_json::from_str(&BufReader::new(socket).lines().next()?.ok()?).ok()
}
