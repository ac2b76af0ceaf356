//! Sends the gateway's reports to the daemon.

use std::io;
use std::time::Duration;

use sidecar_core::model::Observation;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use super::messages::Report;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// The least time between two writes, unless a rule was hit. It spares the daemon a wake-up for each request.
const GATHERING: Duration = Duration::from_millis(10);

/// A report, and the place that it holds among its sandbox's requests until it has been written.
///
/// Those places bound the queue, and a daemon that stops reading stops new requests, so that none goes unrecorded.
pub type Queued = (Report, Option<OwnedSemaphorePermit>);

/// Takes reports without waiting.
pub type Reporter = mpsc::UnboundedSender<Queued>;

fn is_urgent(report: &Report) -> bool {
    matches!(report, Report::Seen(_, seen) if matches!(**seen, Observation::Hit { .. }))
}

/// Writes the queue's reports to `link`, until that fails.
pub async fn write_reports(
    mut queue: mpsc::UnboundedReceiver<Queued>,
    mut link: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut batch = vec![(Report::Alive, None)];
    loop {
        let mut lines = Vec::new();
        for (report, _) in &batch {
            serde_json::to_writer(&mut lines, report)?;
            lines.push(b'\n');
        }
        link.write_all(&lines).await?;
        batch.clear();

        let earliest = Instant::now() + GATHERING;
        match timeout(HEARTBEAT, queue.recv()).await {
            Ok(Some(first)) => batch.push(first),
            Ok(None) => return Ok(()),
            Err(_) => batch.push((Report::Alive, None)),
        }
        while Instant::now() < earliest && batch.last().is_some_and(|(it, _)| !is_urgent(it)) {
            tokio::select! {
                Some(next) = queue.recv() => batch.push(next),
                () = sleep_until(earliest) => {}
            }
        }
        batch.extend(std::iter::from_fn(|| queue.try_recv().ok()));
    }
}
