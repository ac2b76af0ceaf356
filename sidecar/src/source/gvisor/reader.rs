//! Turns one sandbox's trace into counts and events. The sender is not trusted, so all that is kept has a bound.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, Hash};
use std::net::IpAddr;

use prost::Message;
use sidecar_common::event::MAX_PATH_BYTES;
use sidecar_common::syscall::form_of;
use sidecar_core::arch::Arch;
use sidecar_core::model::syscall::Syscall;
use sidecar_core::model::{
    Endpoint, Event, FileOp, FilePath, Moment, Process, Protocol, Signal, Subject, mask, text,
};

use super::messages::{self, Call, Cloned, Connect, Context, Exec, Exit, Open, Socket, Start};

const MAX_PROCESSES: usize = 1024;
const MAX_SOCKETS: usize = 1024;
const ARGUMENT_BYTES: usize = 4096;
/// How many distinct events are remembered in one second, and how often each is forwarded in that second.
const MAX_RECENT: usize = 4096;
const MAX_REPEATS: u32 = 8;
/// The header's own length, the message's type, and how many messages the sender has dropped.
const HEADER: usize = 8;

/// A sandbox's counts since the daemon last collected them.
#[derive(Debug, Default)]
pub struct Tally {
    /// How often each syscall was made.
    pub calls: BTreeMap<Syscall, u32>,
    /// How much each signal has grown.
    pub counts: BTreeMap<Signal, u64>,
    /// How many opens were passed on as events.
    pub opens_seen: u64,
    /// How many messages the sender dropped, or could not be read.
    pub lost: u64,
}

impl Tally {
    /// The signals that a trace gives, besides those of syscalls.
    pub const SIGNALS: [Signal; 6] = [
        Signal::FailedCalls,
        Signal::Opens,
        Signal::Writes,
        Signal::Execs,
        Signal::Forks,
        Signal::Connects,
    ];

    fn count(&mut self, signal: Signal) {
        *self.counts.entry(signal).or_default() += 1;
    }
}

/// What is remembered from one message to the next.
#[derive(Default)]
pub struct Reader {
    /// Each process's parent and program, by its id inside the sandbox.
    processes: BTreeMap<u32, (Option<u32>, String)>,
    /// The sockets that are not stream sockets, by process and descriptor.
    datagrams: BTreeSet<(u32, i64)>,
    recent: HashMap<u64, u32>,
    second: u64,
    dropped: u32,
}

fn succeeded(exit: Option<Exit>) -> Option<i64> {
    exit.filter(|exit| exit.errno == 0).map(|exit| exit.result)
}

/// `path` relative to `folder`, with `.` and `..` resolved lexically.
fn spelled(folder: &[u8], path: &[u8]) -> FilePath {
    let folder = if path.starts_with(b"/") { &[] } else { folder };
    let mut names = Vec::new();
    for name in folder.split(|&byte| byte == b'/').chain(path.split(|&byte| byte == b'/')) {
        match name {
            b"" | b"." => {}
            b".." => drop(names.pop()),
            name => names.push(name),
        }
    }
    let whole = [&b"/"[..], &names.join(&b'/')].concat();
    let kept = &whole[..whole.len().min(MAX_PATH_BYTES)];
    FilePath { path: text::from_bytes(kept), resolved: false, shortened: kept.len() < whole.len() }
}

fn op_of(flags: i32) -> Option<FileOp> {
    let has = |flag| flags & flag != 0;
    Some(match flags & libc::O_ACCMODE {
        _ if has(libc::O_PATH) => return None,
        _ if has(libc::O_DIRECTORY) => FileOp::Reach,
        access
            if has(libc::O_CREAT)
                && (has(libc::O_EXCL | libc::O_TRUNC) || access == libc::O_WRONLY) =>
        {
            FileOp::Create
        }
        libc::O_RDONLY if !has(libc::O_TRUNC) => FileOp::Read,
        libc::O_RDWR => FileOp::Update,
        _ => FileOp::Write,
    })
}

fn endpoint(family: i32, rest: &[u8]) -> Option<Endpoint> {
    let (port, rest) = rest.split_first_chunk()?;
    let address = match family {
        libc::AF_INET => IpAddr::from(*rest.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?).to_canonical(),
        _ => return None,
    };
    Some(Endpoint {
        address,
        port: u16::from_be_bytes(*port),
        protocol: Protocol::Tcp,
        domain: None,
    })
}

impl Reader {
    /// Counts one packet, and returns its event unless that has repeated too often.
    pub fn read(&mut self, packet: &[u8], now: Moment, tally: &mut Tally) -> Option<Event> {
        if std::mem::replace(&mut self.second, now.0 >> 30) != self.second {
            self.recent.clear();
        }
        let framed = packet.first_chunk::<HEADER>().and_then(|&[a, b, c, d, dropped @ ..]| {
            let start = Some(usize::from(u16::from_le_bytes([a, b]))).filter(|&at| at >= HEADER)?;
            Some((u16::from_le_bytes([c, d]), u32::from_le_bytes(dropped), packet.get(start..)?))
        });
        let event = framed.and_then(|(kind, dropped, body)| {
            // Packets from the sender's threads arrive out of order, so the count can go backwards.
            tally.lost += u64::from(dropped.saturating_sub(self.dropped));
            self.dropped = self.dropped.max(dropped);
            self.message(kind, body, tally).ok()
        });
        tally.lost += u64::from(event.is_none());
        event.flatten()
    }

    fn message(
        &mut self,
        kind: u16,
        body: &[u8],
        tally: &mut Tally,
    ) -> Result<Option<Event>, prost::DecodeError> {
        Ok(match kind {
            messages::CONTAINER_START => self.start(Start::decode(body)?, tally),
            messages::CLONE => self.cloned(Cloned::decode(body)?, tally),
            messages::EXEC => {
                let Exec { context, path, argv } = Exec::decode(body)?;
                let file = FilePath { resolved: true, ..spelled(b"", &path) };
                Some(self.run(context.unwrap_or_default().pid, file, &argv, tally))
            }
            messages::SYSCALL => self.call(Call::decode(body)?, tally),
            messages::OPEN => self.open(Open::decode(body)?, tally),
            messages::CONNECT => self.connect(Connect::decode(body)?, tally),
            messages::SOCKET => self.socket(Socket::decode(body)?),
            _ => None,
        })
    }

    /// Counts `act`, and returns whether it is still within this second's limit on repeats.
    fn is_within_repeat_limit(&mut self, act: impl Hash) -> bool {
        if self.recent.len() == MAX_RECENT {
            self.recent.clear();
        }
        let key = self.recent.hasher().hash_one(act);
        let repeats = self.recent.entry(key).or_default();
        *repeats = repeats.saturating_add(1);
        *repeats <= MAX_REPEATS
    }

    fn event(&self, pid: u32, subject: Subject) -> Event {
        let known = self.processes.get(&pid).cloned().filter(|(_, exe)| !exe.is_empty());
        Event {
            process: known.map(|(ppid, exe)| Process { pid, ppid, exe, ..Process::default() }),
            subject,
        }
    }

    /// Records a process that was running before the trace began.
    pub fn register(&mut self, pid: u32, parent: Option<u32>, program: &str) {
        self.remember(pid, parent, spelled(b"", program.as_bytes()).path);
    }

    fn remember(&mut self, pid: u32, parent: Option<u32>, program: String) {
        // The first processes tend to last, and of the others the oldest have ended.
        if self.processes.len() == MAX_PROCESSES
            && let Some(&old) = self.processes.keys().nth(MAX_PROCESSES / 8)
        {
            self.processes.remove(&old);
        }
        self.processes.insert(pid, (parent, program));
    }

    /// The trace gives the first program only by the name that it was invoked with.
    fn start(&mut self, start: Start, tally: &mut Tally) -> Option<Event> {
        let name = start.argv.first()?;
        let path = text::from_bytes(&name[..name.len().min(MAX_PATH_BYTES)]);
        let file = FilePath { path, resolved: false, shortened: name.len() > MAX_PATH_BYTES };
        Some(self.run(1, file, &start.argv, tally))
    }

    fn cloned(&mut self, cloned: Cloned, tally: &mut Tally) -> Option<Event> {
        tally.count(Signal::Forks);
        let parent = Some(cloned.context?.pid).filter(|&parent| parent != cloned.child)?;
        let (_, program) = self.processes.get(&parent).cloned().unwrap_or_default();
        self.remember(cloned.child, Some(parent), program);
        None
    }

    fn run(&mut self, pid: u32, file: FilePath, argv: &[Vec<u8>], tally: &mut Tally) -> Event {
        tally.count(Signal::Execs);
        let ppid = self.processes.get(&pid).and_then(|&(parent, _)| parent);
        self.remember(pid, ppid, file.path.clone());
        let mut room = ARGUMENT_BYTES;
        let kept = argv.iter().map_while(|word| {
            let length = word.len().min(room.checked_sub(1)?);
            room -= length + 1;
            Some(text::from_bytes(&word[..length]))
        });
        let mut kept: Vec<String> = kept.collect();
        mask::arguments(&mut kept);
        let argv_shortened = argv.iter().map(|word| word.len() + 1).sum::<usize>() > ARGUMENT_BYTES;
        let process = Process { pid, ppid, exe: file.path.clone(), argv: kept, argv_shortened };
        let subject = Subject::File { op: FileOp::Run, file, current_folder: 0, identity: 0 };
        Event { process: Some(process), subject }
    }

    fn call(&mut self, call: Call, tally: &mut Tally) -> Option<Event> {
        let syscall = Syscall(Arch::HOST.translate(call.number)?);
        let made = tally.calls.entry(syscall).or_default();
        *made = made.saturating_add(1);
        if succeeded(call.exit).is_none() {
            tally.count(Signal::FailedCalls);
        }
        // Rules on `fork`, `unlink` and `rmdir` need the form where those calls do not exist.
        let form = form_of(syscall.0, call.first_argument, call.third_argument);
        let syscall = form.filter(|_| Arch::HOST == Arch::Arm64).map_or(syscall, Syscall);
        let pid = call.context.unwrap_or_default().pid;
        let program =
            self.processes.get(&pid).map(|(_, program)| self.recent.hasher().hash_one(program));
        self.is_within_repeat_limit((syscall, program))
            .then(|| self.event(pid, Subject::Syscall(syscall)))
    }

    fn open(&mut self, open: Open, tally: &mut Tally) -> Option<Event> {
        succeeded(open.exit)?;
        let Context { pid, cwd } = open.context.unwrap_or_default();
        let op = op_of(open.flags.cast_signed())?;
        tally.count(Signal::Opens);
        if !matches!(op, FileOp::Read | FileOp::Reach) {
            tally.count(Signal::Writes);
        }
        let file = spelled(if open.folder.is_empty() { &cwd } else { &open.folder }, &open.path);
        if !self.is_within_repeat_limit((pid, op as u8, &file.path)) {
            return None;
        }
        tally.opens_seen += 1;
        let below =
            file.path.as_bytes().strip_prefix(&cwd[..]).is_some_and(|rest| rest.starts_with(b"/"));
        let current_folder = if below { cwd.len().try_into().unwrap_or(0) } else { 0 };
        Some(self.event(pid, Subject::File { op, file, current_folder, identity: 0 }))
    }

    fn socket(&mut self, socket: Socket) -> Option<Event> {
        let (pid, descriptor) = (socket.context?.pid, succeeded(socket.exit)?);
        if socket.kind & 0xf == libc::SOCK_STREAM {
            self.datagrams.remove(&(pid, descriptor));
        } else if self.datagrams.insert((pid, descriptor)) && self.datagrams.len() > MAX_SOCKETS {
            self.datagrams.pop_first();
        }
        let packets = Syscall(sidecar_common::syscall::PACKET_SOCKET);
        (socket.family == libc::AF_PACKET).then(|| self.event(pid, Subject::Syscall(packets)))
    }

    fn connect(&mut self, connect: Connect, tally: &mut Tally) -> Option<Event> {
        let Context { pid, cwd } = connect.context.unwrap_or_default();
        let (family, rest) = connect.address.split_first_chunk()?;
        let family = i32::from(u16::from_le_bytes(*family));
        if family == libc::AF_UNIX {
            succeeded(connect.exit)?;
            let path = rest.split(|&byte| byte == 0).next().filter(|path| !path.is_empty())?;
            let file = spelled(&cwd, path);
            return Some(self.event(
                pid,
                Subject::File { op: FileOp::Reach, file, current_folder: 0, identity: 0 },
            ));
        }
        // Resolvers connect datagram sockets only to sort addresses, and send nothing.
        let is_stream = !self.datagrams.contains(&(pid, connect.descriptor));
        let endpoint = endpoint(family, rest).filter(|_| is_stream)?;
        tally.count(Signal::Connects);
        Some(self.event(pid, Subject::destination(endpoint, Vec::new())))
    }
}

#[cfg(test)]
mod tests;
