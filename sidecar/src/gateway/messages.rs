//! What the daemon and the gateway tell each other.
//!
//! An order is its length and its JSON, with any sockets attached to the length. A report is a line of JSON.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use sidecar_core::config::NamedDestination;
use sidecar_core::model::{CgroupId, Endpoint, Observation, Process, Protocol, SpendCeiling};

use super::settings::Settings;

/// What the daemon tells the gateway.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Use these settings for every request from now on.
    Configure(Settings),
    /// Serve this sandbox on these terms.
    Serve(CgroupId, Terms),
    /// The sandbox's environment holds these secrets, each with its kind.
    Learn(CgroupId, Vec<(String, Vec<u8>)>),
    /// Serve a connection. The client's socket is attached, and then the server's unless it could not be dialled.
    Connect(CgroupId, Box<Dialled>),
    /// The sandbox was resumed, so its rules count afresh.
    ResetCounts(CgroupId),
    /// The sandbox is gone.
    End(CgroupId),
}

/// How a sandbox is served at present.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Its profile's name.
    pub profile: String,
    /// False in a dry run, in which nothing that it sends is refused or redacted for its content.
    pub enforces: bool,
    /// A mask of the rules that trip its breaker, if they are critical.
    pub tripping: u64,
    /// Whether it is contained, so that nothing more may leave.
    pub is_cut: bool,
    /// The spend at which its calls are refused.
    pub ceiling: SpendCeiling,
}

/// Where a sandbox's process connected to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dialled {
    /// The address.
    pub address: IpAddr,
    /// The port.
    pub port: u16,
    /// The names that the sandbox looked up to get the address, with and without a search domain.
    pub names: Vec<String>,
    /// Whether the address had more names than are remembered.
    pub has_more_names: bool,
    /// The name of the other sandbox that has the address.
    pub peer: Option<String>,
    /// That sandbox's profile.
    pub peer_profile: Option<String>,
    /// The process.
    pub process: Option<Process>,
}

impl Dialled {
    /// The destination, as the client calls it.
    pub fn named<'a>(&'a self, name: &'a str) -> NamedDestination<'a> {
        let peer_profile = self.peer_profile.as_deref();
        NamedDestination { name, address: self.address, port: self.port, peer_profile }
    }

    /// The same, for a record. If `name` is empty, the one that was last looked up stands in.
    pub fn endpoint(&self, name: &str) -> Endpoint {
        let domain = if name.is_empty() { self.names.last().cloned() } else { Some(name.into()) };
        Endpoint { address: self.address, port: self.port, protocol: Protocol::Tcp, domain }
    }
}

/// What the gateway tells the daemon.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// It runs. This comes first, and then each second.
    Alive,
    /// It is ending, for this reason.
    Failed(String),
    /// It saw this in a sandbox's traffic.
    Seen(CgroupId, Box<Observation>),
    /// One of a sandbox's connections is over, and all that it carried has been reported.
    Closed(CgroupId),
}

/// Sends `order`, with up to two `sockets`.
pub fn send(mut link: &UnixStream, order: &Order, sockets: &[OwnedFd]) -> io::Result<()> {
    let json = serde_json::to_vec(order)?;
    let length = u32::try_from(json.len()).map_err(io::Error::other)?.to_ne_bytes();
    let sockets: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&sockets));
    rustix::io::retry_on_intr(|| {
        sendmsg(link, &[IoSlice::new(&length)], &mut attached, SendFlags::NOSIGNAL)
    })?;
    link.write_all(&json)
}

/// Waits for the next order and its sockets. `None` once the daemon has gone.
pub fn receive(mut link: &UnixStream) -> io::Result<Option<(Order, Vec<OwnedFd>)>> {
    let mut length = [0; 4];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(link, &mut [IoSliceMut::new(&mut length)], &mut attached, RecvFlags::WAITALL)
    })?;
    if received.bytes < length.len() {
        return Ok(None);
    }
    let mut sockets = Vec::new();
    for message in attached.drain() {
        if let RecvAncillaryMessage::ScmRights(more) = message {
            sockets.extend(more);
        }
    }
    let mut json = vec![0; u32::from_ne_bytes(length) as usize];
    link.read_exact(&mut json)?;
    // The parser's error could quote a secret.
    let order = serde_json::from_slice(&json).map_err(|_| io::ErrorKind::InvalidData)?;
    Ok(Some((order, sockets)))
}
