//! Decodes what the probes send.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sidecar_common::event::{Header, Ring, flag};
use sidecar_common::net::{TCP, UDP};
use sidecar_core::model::{
    CgroupId, Endpoint, Enforcement, FileOp, FilePath, Moment, Process, Protocol, Subject, mask,
    text,
};

/// One event from a ring.
#[derive(Clone, Debug)]
pub struct RawEvent {
    /// The ring that it came through.
    pub ring: Ring,
    /// Its fixed part.
    pub header: Header,
    data: Box<[u8]>,
}

impl RawEvent {
    /// Reads an event, unless its lengths do not add up.
    pub fn decode(ring: Ring, bytes: &[u8]) -> Option<Self> {
        let (header, data) = bytes.split_at_checked(size_of::<Header>())?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        let length: usize = [header.text, header.program, header.arguments, header.cwd]
            .into_iter()
            .map(usize::from)
            .sum();
        (length == data.len()).then(|| Self { ring, header, data: data.into() })
    }

    /// The bytes that the event used of its sandbox's share of the ring.
    pub fn size(&self) -> u64 {
        (size_of::<Header>() + self.data.len()) as u64
    }

    /// When it happened.
    pub fn time(&self) -> Moment {
        Moment(self.header.time)
    }

    /// The cgroup of the event's sandbox.
    pub fn cgroup(&self) -> CgroupId {
        CgroupId(self.header.cgroup)
    }

    /// Whether it has this [`flag`].
    pub fn has(&self, flag: u16) -> bool {
        self.header.flags & flag != 0
    }

    fn parts(&self) -> [&[u8]; 4] {
        let (text, rest) = self.data.split_at(self.header.text.into());
        let (program, rest) = rest.split_at(self.header.program.into());
        let (arguments, cwd) = rest.split_at(self.header.arguments.into());
        [text, program, arguments, cwd]
    }

    /// For an exec, the process's current folder.
    pub fn cwd(&self) -> Option<String> {
        Some(text::from_bytes(self.parts()[3])).filter(|cwd| !cwd.is_empty())
    }

    /// The event's text: a path or a DNS name.
    pub fn text(&self) -> String {
        text::from_bytes(self.parts()[0])
    }

    /// The event's text, as a cgroup's path.
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.parts()[0]))
    }

    /// The process that acted, with its secrets masked. Ordinary opens come without arguments.
    pub fn process(&self) -> Option<Process> {
        let [_, program, arguments, _] = self.parts();
        (self.header.pid != 0).then(|| Process {
            pid: self.header.pid,
            ppid: Some(self.header.ppid),
            exe: text::from_bytes(program),
            argv: mask::argv(arguments),
            argv_shortened: self.has(flag::ARGUMENTS_SHORTENED),
        })
    }

    /// The file that it is about.
    pub fn file(&self) -> Option<Subject> {
        let file = FilePath {
            path: if self.has(flag::HEADLESS) { String::new() } else { self.text() },
            resolved: !self.has(flag::UNRESOLVED),
            shortened: self.has(flag::SHORTENED | flag::HEADLESS),
        };
        let op = *FileOp::ALL.get(usize::from(self.header.detail))?;
        let Header { current_folder, address, .. } = self.header;
        Some(Subject::File { op, file, current_folder, identity: address.0 })
    }

    /// The address and port that it is about.
    pub fn endpoint(&self) -> Endpoint {
        let protocol = match self.header.detail {
            TCP => Protocol::Tcp,
            UDP => Protocol::Udp,
            1 | 58 => Protocol::Icmp,
            _ => Protocol::Other,
        };
        Endpoint {
            address: self.header.address.into(),
            port: self.header.number,
            protocol,
            domain: None,
        }
    }

    /// What the kernel did about the operation.
    pub fn enforcement(&self) -> Enforcement {
        match () {
            () if self.has(flag::REFUSED) => Enforcement::Refused,
            () if self.has(flag::KILLED) => Enforcement::Killed,
            () => Enforcement::Reported,
        }
    }
}
