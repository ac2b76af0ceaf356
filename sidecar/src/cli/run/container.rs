//! Starts a run's command in a throw-away container.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use rustix::process::Signal;
use sidecar_core::model::text::printable;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use super::watchdog::Watchdog;
use super::{Destination, Started, Stream};
use crate::daemon::Daemon;
use crate::engine::Error;
use crate::engine::docker::{Docker, Output, Plan, Streams, Throwaway};
use crate::kernel;

/// How long a reader may stall before the engine is asked whether the command has ended.
const STALL: Duration = Duration::from_millis(500);

pub async fn start(
    daemon: &mut Daemon,
    docker: &Docker,
    plan: &Plan,
    destination: Destination,
    mut signals: mpsc::Receiver<Signal>,
    messages: &super::Output,
) -> anyhow::Result<Started> {
    // The container would run on while this process stood still.
    kernel::ignore_terminal_stops();
    let container = Rc::new(daemon.until(Throwaway::create(docker, plan)).await?);
    container.warnings().iter().for_each(|warning| messages.warn(warning));
    daemon.introduce(container.description().clone(), container.details().clone());
    let (id, running) = (container.description().id.clone(), container.clone());
    let watchdog = Watchdog::start(Path::new(&id))?;
    let exit = async move {
        let Streams { mut stdin, mut output } = match running.start().await {
            Ok(streams) => streams,
            Err(error) => {
                let Some((status, why)) = failed_exec(&error) else { return Err(error.into()) };
                let line = format!("sidecar: cannot run {}\n", printable(why));
                destination.write(Stream::Stderr, line.into());
                return Ok((status, false));
            }
        };
        let feed = async {
            let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut stdin).await;
            let _ = stdin.shutdown().await;
            std::future::pending::<()>().await;
        };
        let pass_signals = async {
            while let Some(signal) = signals.recv().await {
                let _ = running.signal(signal.as_raw()).await;
            }
            std::future::pending::<()>().await;
        };
        let drain = async {
            while let Some(Ok(piece)) = output.next().await {
                show(piece, &destination, &running).await;
            }
        };
        tokio::select! {
            () = drain => {}
            () = feed => {}
            () = pass_signals => {}
        }
        let ended = running.wait().await?;
        Ok((ended.status, ended.out_of_memory))
    };
    let remove = async move {
        let _until_it_is_removed = watchdog;
        match Rc::into_inner(container) {
            Some(container) => Ok(container.remove().await?),
            // Dropping the last reference removes the container.
            None => Ok(()),
        }
    };
    Ok(Started { id, exit: exit.boxed_local(), remove: remove.boxed_local() })
}

/// A shell's status for a program that the runtime could not start, and why. The engine tells this only in words.
fn failed_exec(error: &Error) -> Option<(u8, &str)> {
    let Error::Refused { message, .. } = error else { return None };
    let why = message.split_once("exec: ")?.1.trim_end_matches(": unknown");
    let is_missing = why.contains("not found") || why.contains("no such file");
    Some((if is_missing { 127 } else { 126 }, why))
}

/// Forwards a chunk of output and, while the command runs, applies backpressure from the reader.
async fn show(piece: Output, destination: &Destination, container: &Throwaway) {
    let (stream, bytes) = match piece {
        Output::Stdout(bytes) => (Stream::Stdout, bytes),
        Output::Stderr(bytes) => (Stream::Stderr, bytes),
    };
    destination.write(stream, bytes);
    let Destination::Shown(output) = destination else { return };
    let await_end = async {
        tokio::time::sleep(STALL).await;
        container.wait().await
    };
    tokio::select! {
        () = output.keep_pace(stream) => {}
        Ok(_) = await_end => output.stop_pacing(),
    }
}
