//! Starts a run's command in a fresh cgroup.

use std::io::{ErrorKind, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use rustix::process::Signal;
use sidecar_core::model::Description;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc;

use super::user::{CALLER_VARIABLES, User};
use super::watchdog::Watchdog;
use super::{Destination, Program, Started, Stream};
use crate::daemon::Daemon;
use crate::sandbox::{FreshCgroup, Hierarchy};
use crate::{engine, kernel};

/// Makes a watched cgroup for the program. With `own_baseline`, each program gets its own baseline, as an image would.
pub fn prepare(
    daemon: &mut Daemon,
    hierarchy: &Hierarchy,
    Program { command, caps, .. }: &Program,
    own_baseline: bool,
) -> anyhow::Result<(FreshCgroup, String)> {
    let program = command.first().context("no command was given")?;
    let fresh = FreshCgroup::create(hierarchy, "run", *caps)?;
    let image = Path::new(program).file_name().filter(|_| own_baseline).unwrap_or_default();
    let image = image.to_string_lossy().into();
    let description = Description { image, ..engine::cgroup::describe(fresh.cgroup().path()) };
    let id = description.id.clone();
    daemon
        .find_own(description, std::env::current_dir().unwrap_or_default())
        .with_context(|| format!("cannot watch the command: {}", daemon.problems().join("; ")))?;
    Ok((fresh, id))
}

/// Starts the program in what [`prepare`] gave, without the environment variables in `secrets`.
pub fn start(
    (fresh, id): (FreshCgroup, String),
    Program { command: words, user, trust, .. }: &Program,
    secrets: &[String],
    destination: Destination,
    mut signals: mpsc::Receiver<Signal>,
) -> anyhow::Result<Started> {
    let (program, arguments) = words.split_first().context("no command was given")?;
    let cgroup = fresh.cgroup().clone();
    let watchdog = Watchdog::start(cgroup.path())?;
    let terminal = user.as_ref().and_then(User::borrow_terminal);
    let mut command = Command::new(program);
    command.args(arguments);
    if let Some(user) = user {
        user.apply(&mut command);
    }
    command.envs(trust.iter().flat_map(|trust| trust.variables.clone()));
    for variable in secrets.iter().map(String::as_str).chain(CALLER_VARIABLES) {
        command.env_remove(variable);
    }
    let (mut stdout, mut stderr) = (None, None);
    if let Destination::Captured(_) = destination {
        let (out, err) = (pipe_for(user.as_ref())?, pipe_for(user.as_ref())?);
        command.stdout(out.1).stderr(err.1);
        (stdout, stderr) = (Some(out.0), Some(err.0));
    }
    kernel::enter_before_exec(&mut command, fresh.entry_files()?);
    let spawned = tokio::process::Command::from(command).spawn();
    let program = program.clone();
    let exit = async move {
        let mut child = match spawned {
            Ok(child) => child,
            // Exit with 127 or 126, as a shell would.
            Err(error) => {
                let line = format!(
                    "sidecar: cannot run {}: {error}\n",
                    sidecar_core::model::text::printable(&program)
                );
                match destination {
                    Destination::Shown(output) => output.message(line.trim_end()),
                    captured => captured.write(Stream::Stderr, line.into()),
                }
                return Ok((if error.kind() == ErrorKind::NotFound { 127 } else { 126 }, false));
            }
        };
        let copying = futures_util::future::join(
            copy(stdout, Stream::Stdout, &destination),
            copy(stderr, Stream::Stderr, &destination),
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
        // Processes that the command left running hold the pipes open.
        let _ = cgroup.kill();
        let _ = tokio::time::timeout(Duration::from_secs(1), &mut copying).await;
        Ok((status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8, false))
    };
    let remove = async move {
        drop(fresh);
        drop((watchdog, terminal));
        Ok(())
    };
    Ok(Started { id, exit: exit.boxed_local(), remove: remove.boxed_local() })
}

/// A pipe that `user` can also open by name, as `/dev/stderr`.
fn pipe_for(user: Option<&User>) -> std::io::Result<(Receiver, std::io::PipeWriter)> {
    let (reader, writer) = std::io::pipe()?;
    if let Some(user) = user {
        std::os::unix::fs::fchown(&writer, Some(user.uid), None)?;
    }
    Ok((Receiver::from_owned_fd(reader.into())?, writer))
}

async fn copy(pipe: Option<Receiver>, stream: Stream, destination: &Destination) {
    let (Some(mut pipe), Destination::Captured(capture)) = (pipe, destination) else { return };
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        capture.add(stream, &buffer[..length]);
    }
}
