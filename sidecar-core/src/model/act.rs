//! The types of event that a sandbox causes, and the processes, files and endpoints involved.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
pub use sidecar_common::policy::FileOp;

super::named! {
    /// An event type that a rule can match.
    pub enum Act {
        /// Opening a file, to read or to write.
        Open = "open",
        /// Making or changing a file.
        Write = "write",
        /// Deleting a file or a folder.
        Delete = "delete",
        /// Emptying, resizing or replacing a file that exists.
        Overwrite = "overwrite",
        /// Starting a program.
        Exec = "exec",
        /// Starting a program with certain arguments.
        Command = "command",
        /// Making a syscall.
        Syscall = "syscall",
        /// Sending to a destination.
        Connect = "connect",
        /// Looking up a name.
        Resolve = "resolve",
        /// Waiting for connections or datagrams.
        Listen = "listen",
        /// Sending an HTTP request to an inspected host.
        Request = "request",
    }
}

impl Act {
    /// Whether this is a file operation other than an exec.
    pub const fn is_on_files(self) -> bool {
        matches!(self, Self::Open | Self::Write | Self::Delete | Self::Overwrite)
    }
}

super::named! {
    /// What the kernel or the gateway did about an operation that hit a rule.
    pub enum Enforcement {
        /// Nothing: the operation was allowed.
        Reported = "reported",
        /// The operation failed.
        Refused = "refused",
        /// The process was killed.
        Killed = "killed",
    }
}

super::named! {
    /// A flow's protocol.
    pub enum Protocol {
        /// TCP.
        Tcp = "tcp",
        /// UDP.
        Udp = "udp",
        /// ICMP, of either IP version.
        Icmp = "icmp",
        /// Any other protocol over IP.
        Other = "other",
    }
}

/// A process in a sandbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// Its id on the host.
    pub pid: u32,
    /// Its parent's id on the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ppid: Option<u32>,
    /// Its program, as the kernel resolved it.
    pub exe: String,
    /// Its arguments, with secrets masked.
    pub argv: Vec<String>,
    /// Whether the arguments were cut short.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub argv_shortened: bool,
}

/// A path as the sandbox sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePath {
    /// The path, written as [`super::text::from_bytes`] does.
    pub path: String,
    /// False if only the syscall's path argument was available, so symlinks in it were not followed.
    pub resolved: bool,
    /// Whether the path's end is missing, because it was too long to keep.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shortened: bool,
}

/// The remote end of a flow, or the local address of a listener.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// The address. An IPv4-mapped one is given as IPv4.
    pub address: IpAddr,
    /// The port, or 0 for a protocol that has none.
    pub port: u16,
    /// The protocol.
    pub protocol: Protocol,
    /// The name that the sandbox looked up to get the address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
}

impl Endpoint {
    /// Whether this is port 53 over TCP or UDP.
    pub fn is_dns(&self) -> bool {
        self.port == 53 && matches!(self.protocol, Protocol::Tcp | Protocol::Udp)
    }
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let socket = std::net::SocketAddr::new(self.address, self.port);
        match &self.domain {
            Some(domain) => write!(f, "{domain} ({socket}, {})", self.protocol),
            None => write!(f, "{socket} ({})", self.protocol),
        }
    }
}
