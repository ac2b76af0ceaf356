//! Makes runsc start a trace in a sandbox that is already running.
//!
//! The command comes from the config alone. A sandbox can rewrite its own command line, and a rootless engine's owner
//! can name any program as a runtime.

use std::path::Path;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use sidecar_core::model::text::{self, abridged};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::reader::Reader;
use super::session::session;

const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
/// The most that is kept of a list of processes, and of an error.
const MAX_BYTES: (u64, u64) = (16 << 20, 64 << 10);

/// The commands that reach the engines' sandboxes.
pub struct Runsc {
    commands: Vec<Vec<String>>,
    session: String,
    /// The sandbox whose trace is being started, and a reader that knows its processes.
    prepared: Mutex<Option<(String, Reader)>>,
}

/// A line of `runsc trace procfs`. That also holds the process's environment, which is not kept.
#[derive(Deserialize)]
struct Listed {
    exe: String,
    status: Ids,
}

#[derive(Deserialize)]
struct Ids {
    pid: u32,
    #[serde(default)]
    ppid: u32,
}

async fn read(stream: Option<impl AsyncRead + Unpin>, most: u64) -> Vec<u8> {
    let mut kept = Vec::new();
    if let Some(mut stream) = stream {
        let _ = (&mut stream).take(most).read_to_end(&mut kept).await;
        let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }
    kept
}

impl Runsc {
    /// Traces will go to `socket`. Returns `None` if there are no `commands`.
    pub fn new(commands: &[Vec<String>], socket: &Path) -> Option<Self> {
        commands.first()?;
        let mut session = session(socket)["trace_session"].take();
        session["sinks"][0]["ignore_setup_error"] = false.into();
        Some(Self {
            commands: commands.into(),
            session: session.to_string(),
            prepared: Mutex::default(),
        })
    }

    /// Begins the trace of the sandbox `id`, in place of any that it had. Calls must not overlap.
    pub async fn trace(&self, id: &str) -> Result<(), String> {
        let mut refusals = Vec::new();
        for command in &self.commands {
            match self.trace_with(command, id).await {
                Ok(()) => return Ok(()),
                Err(why) => refusals.push(why),
            }
        }
        refusals.dedup();
        Err(refusals.join("; ") + "; see that it is the engine's runsc, with the engine's --root")
    }

    async fn trace_with(&self, command: &[String], id: &str) -> Result<(), String> {
        // A trace names a process's program only at its exec, and `unless_program` must excuse those that run already.
        let mut reader = Reader::default();
        let listing = run(command, &["procfs", id], "").await?;
        let lines = listing.split(|&byte| byte == b'\n');
        for Listed { exe, status } in lines.flat_map(serde_json::from_slice) {
            reader.register(status.pid, Some(status.ppid).filter(|&parent| parent != 0), &exe);
        }
        *self.prepared() = Some((id.into(), reader));
        let ended =
            run(command, &["create", "--force", "--config=/dev/stdin", id], &self.session).await;
        // runsc waits for the sink's handshake, and by then the sink has taken the reader.
        match (ended, self.prepared().take()) {
            (Ok(_), Some(_)) => {
                Err(format!("{} ended well, and never connected", command.join(" ")))
            }
            (ended, _) => ended.map(drop),
        }
    }

    /// The prepared reader for the trace of `id`, if we started that trace.
    pub(super) fn reader_for(&self, id: &str) -> Option<Reader> {
        self.prepared().take_if(|(asked, _)| asked == id).map(|(_, reader)| reader)
    }

    fn prepared(&self) -> MutexGuard<'_, Option<(String, Reader)>> {
        self.prepared.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs `command` with the subcommand `trace`, and gives what it prints.
async fn run(command: &[String], words: &[&str], input: &str) -> Result<Vec<u8>, String> {
    let (program, flags) = command.split_first().ok_or("no program is named")?;
    let mut command = Command::new(program);
    command.args(flags).arg("trace").args(words).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| format!("cannot run {program}: {error}"))?;
    let stdin = child.stdin.take();
    let feeding = async { stdin?.write_all(input.as_bytes()).await.ok() };
    let (out, errors) =
        (read(child.stdout.take(), MAX_BYTES.0), read(child.stderr.take(), MAX_BYTES.1));
    let whole = async { tokio::join!(feeding, out, errors, child.wait()) };
    let (_, out, errors, status) = tokio::time::timeout(TIME_TO_ANSWER, whole)
        .await
        .map_err(|_| format!("{program} did not end within {}", text::span(TIME_TO_ANSWER)))?;
    let errors = String::from_utf8_lossy(&errors);
    match status.map_err(|error| format!("cannot wait for {program}: {error}"))? {
        status if status.success() => Ok(out),
        status => Err(format!(
            "{program} ended with {status}: {}",
            abridged(errors.trim().lines().last().unwrap_or_default(), 300)
        )),
    }
}
