//! Starts a run's command in a fresh cgroup.

use std::io::{ErrorKind, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use rustix::process::Signal;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::mpsc;

use super::Started;
use super::output::{Capture, Stream};
use crate::daemon::Daemon;
use crate::model::Description;
use crate::sandbox::{Caps, FreshCgroup, Hierarchy};
use crate::{engine, kernel};

/// Starts `words`. With `own_baseline`, each program is learned apart, as an image would be.
pub fn start(
    daemon: &mut Daemon,
    hierarchy: &Hierarchy,
    words: &[String],
    caps: Caps,
    own_baseline: bool,
    capture: Option<Capture>,
    mut signals: mpsc::Receiver<Signal>,
) -> anyhow::Result<Started> {
    let (program, arguments) = words.split_first().context("no command was given")?;
    let fresh = FreshCgroup::create(hierarchy, "run", caps)?;
    let cgroup = fresh.cgroup().clone();
    let image = Path::new(program)
        .file_name()
        .filter(|_| own_baseline)
        .unwrap_or_default()
        .to_string_lossy()
        .into();
    let description = Description { image, ..engine::cgroup::describe(cgroup.path()) };
    let id = description.id.clone();
    daemon
        .find(description)
        .with_context(|| format!("cannot watch the command: {}", daemon.problems().join("; ")))?;

    let mut command = std::process::Command::new(program);
    command.args(arguments);
    for secret in daemon.config().secret_variables() {
        command.env_remove(secret);
    }
    if capture.is_some() {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    kernel::enter_before_exec(&mut command, fresh.entry_files()?);
    let spawned = tokio::process::Command::from(command).spawn();
    let program = program.clone();
    let exit = async move {
        let mut child = match spawned {
            Ok(child) => child,
            // The statuses are a shell's.
            Err(error) => {
                let line = format!(
                    "sidecar: cannot run {}: {error}\n",
                    crate::model::text::printable(&program)
                );
                capture.map_or_else(
                    || eprint!("{line}"),
                    |capture| capture.add(Stream::Stderr, line.as_bytes()),
                );
                return Ok((if error.kind() == ErrorKind::NotFound { 127 } else { 126 }, false));
            }
        };
        let copying = futures_util::future::join(
            copy(child.stdout.take(), Stream::Stdout, &capture),
            copy(child.stderr.take(), Stream::Stderr, &capture),
        );
        let (mut copying, pid) = (std::pin::pin!(copying.shared()), child.id().unwrap_or(0));
        let status = loop {
            tokio::select! {
                status = child.wait() => break status?,
                _ = copying.clone(), if copying.peek().is_none() => {}
                // A terminal has sent its interrupt to the command already.
                Some(signal) = signals.recv() => if signal != Signal::INT || !std::io::stdin().is_terminal() {
                    cgroup.signal(pid, signal)?;
                },
            }
        };
        // What it left running holds the pipes open.
        let _ = cgroup.kill();
        let _ = tokio::time::timeout(Duration::from_secs(1), &mut copying).await;
        Ok((status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8, false))
    };
    let remove = async move {
        drop(fresh);
        Ok(())
    };
    Ok(Started { id, exit: exit.boxed_local(), remove: remove.boxed_local() })
}

async fn copy(pipe: Option<impl AsyncRead + Unpin>, stream: Stream, capture: &Option<Capture>) {
    let (Some(mut pipe), Some(capture)) = (pipe, capture) else { return };
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        capture.add(stream, &buffer[..length]);
    }
}
