//! Starts a run's command in a throw-away container.

use std::rc::Rc;

use futures_util::{FutureExt, StreamExt};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use super::Started;
use super::output::{Capture, Stream};
use crate::daemon::Daemon;
use crate::engine::Error;
use crate::engine::docker::{Docker, Output, Plan, Streams, Throwaway};
use crate::model::text::printable;

pub async fn start(
    daemon: &mut Daemon,
    docker: &Docker,
    plan: &Plan,
    capture: Option<Capture>,
    mut signals: mpsc::Receiver<Signal>,
    warn: fn(&str),
) -> anyhow::Result<Started> {
    let container = Rc::new(daemon.until(Throwaway::create(docker, plan)).await?);
    container.warnings().iter().for_each(|warning| warn(warning));
    daemon.introduce(container.description().clone(), Some(container.details().clone()));
    let (id, running) = (container.description().id.clone(), container.clone());
    let exit = async move {
        let Streams { mut stdin, mut output } = match running.start().await {
            Ok(streams) => streams,
            Err(error) => {
                let Some((status, why)) = failed_exec(&error) else { return Err(error.into()) };
                let line = format!("sidecar: cannot run {}\n", printable(why));
                let _ = show(Output::Stderr(line.into()), capture.as_ref()).await;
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
                // Once this process's reader has gone, the command's output is dropped and it runs on.
                let _ = show(piece, capture.as_ref()).await;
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
        match Rc::into_inner(container) {
            Some(container) => Ok(container.remove().await?),
            // Whoever has the last hold on it removes it by dropping it.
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

async fn show(piece: Output, capture: Option<&Capture>) -> std::io::Result<()> {
    async fn write(mut out: impl AsyncWriteExt + Unpin, bytes: &[u8]) -> std::io::Result<()> {
        out.write_all(bytes).await?;
        out.flush().await
    }
    match (piece, capture) {
        (Output::Stdout(bytes), Some(capture)) => capture.add(Stream::Stdout, &bytes),
        (Output::Stderr(bytes), Some(capture)) => capture.add(Stream::Stderr, &bytes),
        (Output::Stdout(bytes), None) => write(tokio::io::stdout(), &bytes).await?,
        (Output::Stderr(bytes), None) => write(tokio::io::stderr(), &bytes).await?,
    }
    Ok(())
}
