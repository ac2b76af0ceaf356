//! Receives what gVisor's sandboxes report of their workloads, through runsc's remote trace sink.
//!
//! Each sandbox has a thread, so that one's flood holds up neither the others nor the daemon.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fs, thread};

use prost::Message;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, Shutdown, SocketAddrUnix, SocketFlags, SocketType,
};
use sidecar_core::model::{Event, Moment};
use tokio::sync::mpsc;

use super::messages::Handshake;
use super::reader::Tally;
use super::runsc::Runsc;
use crate::kernel;
use crate::sandbox::{Hierarchy, container_id};

const VERSION: u32 = 1;
/// More than a socket's buffer usually holds, so the sender drops a longer packet itself, and counts it.
const MAX_PACKET_BYTES: usize = 256 << 10;
const TIME_TO_GREET: Duration = Duration::from_secs(5);
/// The most events that can be queued. A sandbox's thread then blocks, and in the end its sentry drops and counts.
const MAX_WAITING: usize = 1024;

/// A message from the trace of the container `id`.
pub struct TraceMessage {
    /// The container.
    pub id: Arc<str>,
    /// What happened.
    pub what: Traced,
}

/// What a trace reports.
pub enum Traced {
    /// The trace has begun. It updates this tally for as long as the receiver keeps its reference.
    Began(Arc<Mutex<Tally>>),
    /// The workload did something.
    Did(Moment, Box<Event>),
}

/// The listening socket. Dropping it removes its file.
pub struct Sink {
    path: PathBuf,
    socket: Arc<OwnedFd>,
}

fn seqpacket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

impl Sink {
    /// Listens at `path`, for up to `most` sandboxes at once. `runsc` may start traces in those that already run.
    pub fn bind(
        path: &Path,
        hierarchy: &Hierarchy,
        most: usize,
        runsc: Option<Arc<Runsc>>,
    ) -> io::Result<(Self, mpsc::Receiver<TraceMessage>)> {
        let address = SocketAddrUnix::new(path)?;
        if path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket())
            && net::connect(seqpacket()?, &address) == Err(Errno::CONNREFUSED)
        {
            fs::remove_file(path)?;
        }
        path.parent().map(fs::create_dir_all).transpose()?;
        let socket = Arc::new(seqpacket()?);
        net::bind(&socket, &address)?;
        let sink = Self { path: path.into(), socket: socket.clone() };
        fs::set_permissions(path, fs::Permissions::from_mode(0o600))?;
        net::listen(&socket, 128)?;

        let ((sender, news), hierarchy) = (mpsc::channel(MAX_WAITING), hierarchy.clone());
        let accept = move || {
            loop {
                match net::accept_with(&socket, SocketFlags::CLOEXEC) {
                    Ok(connection) if sender.strong_count() <= most => {
                        let (sender, hierarchy, runsc) =
                            (sender.clone(), hierarchy.clone(), runsc.clone());
                        let follow =
                            move || follow(&connection, &hierarchy, runsc.as_deref(), &sender);
                        let _ = thread::Builder::new().name("trace".into()).spawn(follow);
                    }
                    // The socket has been shut down.
                    Err(Errno::INVAL) => return,
                    Ok(_) => {}
                    Err(_) => thread::sleep(Duration::from_millis(100)),
                }
            }
        };
        thread::Builder::new().name("traces".into()).spawn(accept)?;
        Ok((sink, news))
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        let _ = net::shutdown(&self.socket, Shutdown::Both);
        let _ = fs::remove_file(&self.path);
    }
}

/// The container on whose behalf the process `pid` has connected.
///
/// The process is `runsc create` or `runsc trace create`, which runs outside the sandbox and waits for our handshake.
/// An id in a message is never trusted, since it would let one sandbox get another paused.
fn container_of(pid: u32) -> Option<Arc<str>> {
    let arguments = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
    let last = arguments.trim_end_matches('\0').rsplit('\0').next()?;
    container_id(Path::new(last)).filter(|&id| id == last).map(Into::into)
}

fn follow(
    connection: &OwnedFd,
    hierarchy: &Hierarchy,
    runsc: Option<&Runsc>,
    daemon: &mpsc::Sender<TraceMessage>,
) -> Option<()> {
    let pid = sockopt::socket_peercred(connection).ok()?.pid.as_raw_pid().unsigned_abs();
    let mut buffer = vec![0; MAX_PACKET_BYTES];
    let receive = |buffer: &mut [u8]| {
        let received = retry_on_intr(|| net::recv(connection, &mut *buffer, RecvFlags::TRUNC));
        received.ok().map(|(_, length)| length).filter(|&length| length > 0)
    };
    sockopt::set_socket_timeout(connection, Timeout::Recv, Some(TIME_TO_GREET)).ok()?;
    let length = receive(&mut buffer)?;
    Handshake::decode(buffer.get(..length)?).ok().filter(|theirs| theirs.version >= VERSION)?;
    sockopt::set_socket_timeout(connection, Timeout::Recv, None).ok()?;
    let Some(id) = container_of(pid) else {
        tracing::warn!(
            "process {pid} began a gVisor trace and names no container, so it is not read"
        );
        return None;
    };
    let mut reader = runsc.and_then(|runsc| runsc.reader_for(&id)).unwrap_or_default();
    // That process has yet to start a new sandbox's sentry, which will therefore inherit the cgroup.
    if let Err(error) = hierarchy.gather(&id, pid) {
        tracing::warn!("{error}");
    }
    net::send(connection, &Handshake { version: VERSION }.encode_to_vec(), SendFlags::NOSIGNAL)
        .ok()?;

    let tell = |what| daemon.blocking_send(TraceMessage { id: id.clone(), what }).ok();
    let tally = Arc::<Mutex<Tally>>::default();
    tell(Traced::Began(tally.clone()))?;
    while !daemon.is_closed() {
        let packet = receive(&mut buffer).map(|length| buffer.get(..length).unwrap_or_default())?;
        let now = kernel::now();
        let event =
            reader.read(packet, now, &mut tally.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(event) = event {
            tell(Traced::Did(now, Box::new(event)))?;
        }
    }
    None
}
