//! What the caller and the sandbox say to each other over their socket: a request, the word to
//! start, and a report. Each is a line of JSON, followed by the bytes of its files.

use std::io::{self, BufRead, BufReader, BufWriter, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cgroup::Hierarchy;
use super::error::Failure;
use crate::{Command, File, Finished, Kind, Placement};

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub command: Command,
    pub cgroups: Vec<Hierarchy>,
    /// Send back a socket that listens on the sandbox's loopback.
    pub gateway: bool,
}

pub type Report = Result<Finished, Failure>;

type Headers = Vec<(String, Option<(Kind, usize)>)>;

fn send(socket: &UnixStream, message: &impl Serialize, files: &[Placement]) -> io::Result<()> {
    let headers: Headers = (files.iter())
        .map(|at| (at.path.clone(), at.file.as_ref().map(|file| (file.kind, file.bytes.len()))))
        .collect();
    let mut out = BufWriter::new(socket);
    // A reader who expected descriptors takes this byte, and can still read the rest.
    out.write_all(b" ")?;
    serde_json::to_writer(&mut out, &(message, headers))?;
    out.write_all(b"\n")?;
    for file in files.iter().flat_map(|placement| &placement.file) {
        out.write_all(&file.bytes)?;
    }
    out.flush()
}

/// One reader serves all that a side receives, since it may read past a message.
pub type Input<'a> = BufReader<&'a UnixStream>;

fn receive<T: DeserializeOwned>(input: &mut Input) -> io::Result<(T, Vec<Placement>)> {
    let mut line = String::new();
    input.read_line(&mut line)?;
    let (message, headers): (T, Headers) = serde_json::from_str(&line)?;
    let files = headers.into_iter().map(|(path, header)| {
        let mut bytes = vec![0; header.map_or(0, |(_, length)| length)];
        input.read_exact(&mut bytes)?;
        Ok(Placement { path, file: header.map(|(kind, _)| File { kind, bytes: bytes.into() }) })
    });
    Ok((message, files.collect::<io::Result<_>>()?))
}

pub fn send_request(socket: &UnixStream, request: &Request) -> io::Result<()> {
    send(socket, request, &[])
}

pub fn receive_request(input: &mut Input) -> io::Result<Request> {
    Ok(receive(input)?.0)
}

pub fn send_start(
    socket: &UnixStream,
    deadline: Option<Duration>,
    placements: &[Placement],
) -> io::Result<()> {
    send(socket, &deadline, placements)
}

/// The caller's deadline, and the command's placements.
pub fn receive_start(input: &mut Input) -> io::Result<(Option<Duration>, Vec<Placement>)> {
    receive(input)
}

pub fn send_report(socket: &UnixStream, report: &Report) {
    // A caller that has gone needs no report.
    let _ = send(socket, report, report.as_ref().map_or(&[], |it| &it.harvest.placements));
}

/// The first report counts: a later one only describes the consequences of the first.
pub fn receive_report(socket: &UnixStream) -> Option<Report> {
    let (mut report, placements): (Report, _) = receive(&mut Input::new(socket)).ok()?;
    if let Ok(finished) = &mut report {
        finished.harvest.placements = placements;
    }
    Some(report)
}

const DESCRIPTOR_SPACE: usize = rustix::cmsg_space!(ScmRights(2));

pub fn send_descriptors(socket: &UnixStream, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    rustix::net::sendmsg(socket, &[IoSlice::new(b" ")], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub fn receive_descriptors<const N: usize>(socket: &UnixStream) -> io::Result<[OwnedFd; N]> {
    let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        let flags = RecvFlags::CMSG_CLOEXEC;
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)
    })?;
    let received = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(descriptors)) => descriptors.collect(),
        _ => Vec::new(),
    };
    received.try_into().map_err(|_| io::Error::other("no descriptors were sent"))
}
