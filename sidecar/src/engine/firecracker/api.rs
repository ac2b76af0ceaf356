//! One microVM's API.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use hyper::body::Bytes;
use hyper::{Method, Request};
use rustix::fs::{Mode, OFlags};
use serde::Deserialize;
use serde_json::json;
use sidecar_core::model::RunState;
use sidecar_core::model::text::abridged;
use tokio::net::UnixStream;

use crate::engine::{Error, Executor, Reply};
use crate::http;
use crate::sandbox::Cgroup;

const MAX_ANSWER_BYTES: usize = 16 << 10;

/// The answer to `GET /`.
#[derive(Deserialize)]
pub struct Instance {
    pub id: String,
    state: String,
}

impl Instance {
    pub fn state(&self) -> RunState {
        if self.state == "Paused" { RunState::Paused } else { RunState::Running }
    }
}

/// A connection on which nothing has been sent.
pub struct Connection {
    stream: UnixStream,
    socket: PathBuf,
    /// The process that listens.
    pub pid: u32,
}

fn unreachable(socket: &Path, why: impl ToString) -> Error {
    Error::Unreachable { at: socket.display().to_string(), why: why.to_string() }
}

impl Connection {
    pub async fn open(socket: &Path) -> Result<Self, Error> {
        let connected = async {
            // A socket's address has only 107 bytes, and a jail's path may be longer.
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let file = rustix::fs::open(socket, flags, Mode::empty())?;
            let stream = UnixStream::connect(format!("/proc/self/fd/{}", file.as_raw_fd())).await?;
            let pid = stream.peer_cred()?.pid().unwrap_or(0).unsigned_abs();
            std::io::Result::Ok(Self { stream, socket: socket.into(), pid })
        };
        connected.await.map_err(|error| unreachable(socket, error))
    }

    /// Connects only if the listener runs in `cgroup`. A symlink in a jail could lead to any socket on the host.
    pub async fn open_in(socket: &Path, cgroup: &Cgroup) -> Result<Self, Error> {
        let connection = Self::open(socket).await?;
        if !cgroup.holds(connection.pid) {
            return Err(unreachable(socket, "what listens there is not this microVM"));
        }
        Ok(connection)
    }

    pub async fn describe(self) -> Result<Instance, Error> {
        let socket = self.socket.clone();
        serde_json::from_slice(&self.ask(Method::GET, "/", String::new()).await?).map_err(|error| {
            Error::Nonsense(format!("{} is not Firecracker's API ({error})", socket.display()))
        })
    }

    async fn ask(self, method: Method, path: &str, body: String) -> Result<Bytes, Error> {
        let Self { stream, socket, .. } = self;
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("host", "localhost")
            .header("content-type", "application/json")
            .body(body)
            .expect("the paths are plain");
        match http::exchange(stream, request, MAX_ANSWER_BYTES).await {
            Ok(response) if response.status().is_success() => Ok(response.into_body()),
            Ok(response) => Err(Error::Refused {
                status: response.status().as_u16(),
                message: abridged(String::from_utf8_lossy(response.body()).trim(), 400).into(),
            }),
            Err(http::Error::NotHttp) => {
                Err(Error::Nonsense(format!("{} does not speak HTTP", socket.display())))
            }
            Err(error) => Err(unreachable(&socket, error)),
        }
    }
}

/// The process that runs one microVM. It is that microVM's executor, whatever id it is given.
#[derive(Clone)]
pub struct Monitor {
    /// The API socket.
    pub socket: PathBuf,
    /// The process's cgroup.
    pub cgroup: Cgroup,
}

impl Monitor {
    fn set_state(&self, state: &str) -> Reply<()> {
        let (Self { socket, cgroup }, body) = (self.clone(), json!({ "state": state }).to_string());
        Box::pin(async move {
            let connection = Connection::open_in(&socket, &cgroup).await?;
            connection.ask(Method::PATCH, "/vm", body).await.map(drop)
        })
    }
}

impl Executor for Monitor {
    fn pause(&self, _: &str) -> Reply<()> {
        self.set_state("Paused")
    }

    fn resume(&self, _: &str) -> Reply<()> {
        self.set_state("Resumed")
    }

    fn kill(&self, id: &str) -> Reply<()> {
        Executor::kill(&self.cgroup, id)
    }

    fn state(&self, _: &str) -> Reply<RunState> {
        let Self { socket, cgroup } = self.clone();
        Box::pin(async move {
            Ok(Connection::open_in(&socket, &cgroup).await?.describe().await?.state())
        })
    }
}
