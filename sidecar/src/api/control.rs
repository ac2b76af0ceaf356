//! The control socket: one line of JSON in, one out. Only root can use it.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use sidecar_core::model::{Action, ResponseRecord, SandboxRef, SnapshotRecord, UndoRecord};
use sidecar_core::pipeline::ResumeOptions;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::{Status, Writer};
use crate::store::FileId;

const SOCKET: &str = "control.sock";
/// The reason given for refusing a request during shutdown.
pub const STOPPING: &str = "the daemon is stopping";
/// The most calls that can be open at once.
pub const MAX_CALLS: usize = 64;
const MAX_REQUEST_BYTES: u64 = 64 << 10;
const TIME_TO_ASK: Duration = Duration::from_secs(5);
/// A kill can take an engine 12 s, and may wait for another.
const TIME_TO_ANSWER: Duration = Duration::from_secs(60);

/// The error for a reply of the wrong type for its request.
pub const OTHER_VERSION: &str =
    "the daemon gave the answer to another question; it may be of another version";

/// The error when no daemon is running on the state folder.
#[derive(Debug, thiserror::Error)]
#[error(
    "no daemon is running on the state folder {0}; start `sidecar watch`, or name its --state-dir"
)]
pub struct Absent(PathBuf);

/// What a daemon can be asked.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Report the daemon's status.
    Status,
    /// Report only readiness, which is quick however many sandboxes there are.
    Health,
    /// Reload the config.
    Reload,
    /// Stop, and leave the probes for the caller to unload.
    Unload,
    /// Pause, resume or kill a sandbox.
    Act {
        /// The action to take.
        action: Action,
        /// A name, or the start of an id.
        sandbox: String,
        /// The reason, for the log.
        reason: Option<String>,
        /// For a resume, how to treat the finding that tripped the breaker.
        options: ResumeOptions,
    },
    /// Take a snapshot of the sandbox with this name, or this start of an id.
    Snapshot(String),
    /// List the sandboxes that could change files.
    Writers,
    /// Log the start or the end of the caller's undo.
    Undo {
        /// The sandbox whose changes it undoes.
        sandbox: SandboxRef,
        /// What to log.
        record: Box<UndoRecord>,
        /// The ids of the sandboxes that are not to be resumed until the caller's next such request, or its exit.
        paused: Vec<String>,
    },
}

/// What a daemon answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    /// The daemon's status.
    Status(Box<Status>),
    /// The problems that keep the daemon from being ready.
    Health(Vec<String>),
    /// The new config is in force, with these warnings.
    Reloaded(Vec<String>),
    /// The daemon is about to stop.
    Stopping,
    /// How the action ended.
    Acted(ResponseRecord),
    /// How the snapshot ended.
    Saved(Box<SnapshotRecord>),
    /// Who could change files.
    Writers {
        /// The sandboxes that have processes.
        writers: Vec<Writer>,
        /// The ids of those whose snapshot or end is still being stored.
        unsettled: Vec<String>,
    },
    /// The record is on its way to the log.
    Noted,
    /// The request, or the config, is wrong.
    Invalid(String),
    /// The request cannot be carried out, for this reason.
    Refused(String),
}

/// A request on its way to the daemon's thread.
pub struct Call {
    /// What is asked.
    pub request: Request,
    /// The caller, for the log.
    pub by: String,
    /// The caller's pid, if the call came through the socket.
    pub pid: Option<u32>,
    /// Where the answer goes.
    pub reply: oneshot::Sender<Reply>,
}

#[derive(Serialize, Deserialize)]
struct Message {
    request: Request,
    /// The user behind sudo, as reported by the caller and not verified.
    sudo_user: Option<String>,
}

/// A socket's path can have only 107 bytes, so it is reached through its open folder.
fn short_path(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into()
}

/// Hands `request` to the daemon, and waits for its answer. `None` if it has stopped.
pub async fn call(
    daemon: &mpsc::Sender<Call>,
    request: Request,
    by: String,
    pid: Option<u32>,
) -> Option<Reply> {
    let (reply, answer) = oneshot::channel();
    daemon.send(Call { request, by, pid, reply }).await.ok()?;
    answer.await.ok()
}

/// Serves the control socket, until this is dropped.
pub(crate) struct Server(tokio::task::JoinHandle<()>);

impl Server {
    /// The caller must hold the state folder's lock. Use the returned `SocketFile` on a thread that may block on disk.
    pub fn bind(state_dir: &Path, daemon: mpsc::Sender<Call>) -> io::Result<(Self, SocketFile)> {
        let (listeners, mut newer) = mpsc::channel(1);
        let mut file = SocketFile { state_dir: state_dir.into(), id: None, listeners };
        let mut listener = UnixListener::from_std(file.listen()?)?;
        let room = Arc::new(Semaphore::new(MAX_CALLS));
        let task = tokio::spawn(async move {
            while let Ok(permit) = room.clone().acquire_owned().await {
                let accepted = tokio::select! {
                    accepted = listener.accept() => accepted,
                    Some(new) = newer.recv() => {
                        match UnixListener::from_std(new) {
                            Ok(new) => listener = new,
                            Err(error) => tracing::error!("cannot serve the control socket: {error}"),
                        }
                        continue;
                    }
                };
                match accepted {
                    Ok((stream, _)) => {
                        let served = serve(stream, daemon.clone());
                        tokio::spawn(async move { drop((served.await, permit)) });
                    }
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok((Self(task), file))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The socket's file. Dropping this removes it.
pub(crate) struct SocketFile {
    state_dir: PathBuf,
    id: Option<FileId>,
    listeners: mpsc::Sender<std::os::unix::net::UnixListener>,
}

impl SocketFile {
    pub fn path(&self) -> PathBuf {
        self.state_dir.join(SOCKET)
    }

    pub fn is_in_place(&self) -> bool {
        self.id.is_some() && FileId::at(&self.path()) == self.id
    }

    /// Recreates the socket and passes it to the server. The caller must hold the state folder's lock.
    pub fn bind(&mut self) -> io::Result<()> {
        let listener = self.listen()?;
        self.listeners.try_send(listener).map_err(|_| {
            self.id = None;
            io::Error::other("the server has not taken it")
        })
    }

    /// Replaces any existing socket: with the state folder locked, it can only be a dead daemon's.
    fn listen(&mut self) -> io::Result<std::os::unix::net::UnixListener> {
        let _ = fs::remove_file(self.path());
        let folder = File::open(&self.state_dir)?;
        let listener = std::os::unix::net::UnixListener::bind(short_path(&folder))?;
        fs::set_permissions(self.path(), Permissions::from_mode(0o600))?;
        listener.set_nonblocking(true)?;
        self.id = FileId::at(&self.path());
        Ok(listener)
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.is_in_place() {
            let _ = fs::remove_file(self.path());
        }
    }
}

fn who(uid: u32, pid: u32, sudo_user: Option<String>) -> String {
    let user = if uid == 0 { "root" } else { "a user" };
    let user = sudo_user.map_or(user.into(), |name| format!("{name} through sudo"));
    format!("{user} (uid {uid}, pid {pid})")
}

/// Who runs this process, for the log.
pub fn caller() -> String {
    who(rustix::process::geteuid().as_raw(), std::process::id(), std::env::var("SUDO_USER").ok())
}

async fn serve(mut stream: UnixStream, daemon: mpsc::Sender<Call>) -> io::Result<()> {
    let peer = stream.peer_cred()?;
    let mut line = String::new();
    tokio::time::timeout(
        TIME_TO_ASK,
        BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_line(&mut line),
    )
    .await??;
    let reply = match serde_json::from_str::<Message>(&line) {
        _ if peer.uid() != 0 && peer.uid() != rustix::process::geteuid().as_raw() => {
            Reply::Refused("only root may control the daemon".into())
        }
        Ok(Message { request, sudo_user }) => {
            let pid = peer.pid().unwrap_or(0).unsigned_abs();
            call(&daemon, request, who(peer.uid(), pid, sudo_user), Some(pid))
                .await
                .unwrap_or_else(|| Reply::Refused(STOPPING.into()))
        }
        Err(error) => Reply::Invalid(format!(
            "the daemon cannot read the request ({error}); it may be too long, or from another version"
        )),
    };
    let mut json = serde_json::to_vec(&reply)?;
    json.push(b'\n');
    tokio::time::timeout(TIME_TO_ASK, stream.write_all(&json)).await?
}

/// Asks the daemon that uses `state_dir`.
pub fn ask(state_dir: &Path, request: Request) -> anyhow::Result<Reply> {
    let mut stream = connect(state_dir).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            anyhow!("only root may use the daemon's control socket; run this with sudo")
        }
        io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
            Absent(state_dir.into()).into()
        }
        _ => anyhow!("cannot reach the daemon in {}: {error}", state_dir.display()),
    })?;
    // A snapshot takes as long as its files do.
    stream
        .set_read_timeout((!matches!(request, Request::Snapshot(_))).then_some(TIME_TO_ANSWER))?;
    let message =
        serde_json::to_string(&Message { request, sudo_user: std::env::var("SUDO_USER").ok() })?;
    // A daemon that refuses a long request stops reading it, and still answers.
    let _ = stream.write_all(format!("{message}\n").as_bytes());
    let mut line = String::new();
    io::BufReader::new(stream)
        .read_line(&mut line)
        .map_err(|error| anyhow!("the daemon did not answer: {error}"))?;
    serde_json::from_str(&line).context("the daemon stopped before it had answered")
}

/// The process id of the daemon on `state_dir`, if one runs and this process can see it. It needs a tokio runtime.
pub fn daemon_pid(state_dir: &Path) -> Option<rustix::process::Pid> {
    let stream = connect(state_dir).ok()?;
    stream.set_nonblocking(true).ok()?;
    // It is 0 from another PID namespace, which rustix's own call does not allow for.
    rustix::process::Pid::from_raw(UnixStream::from_std(stream).ok()?.peer_cred().ok()?.pid()?)
}

fn connect(state_dir: &Path) -> io::Result<std::os::unix::net::UnixStream> {
    std::os::unix::net::UnixStream::connect(short_path(&File::open(state_dir)?))
}
