//! What the daemon says on standard error. A reader that stalls must not stall containment.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};

use sidecar_core::model::text::printable;
use sidecar_core::model::{Body, Entry, Level, Outcome};
use tracing_subscriber::fmt::MakeWriter;

/// The most lines that can wait. Past it, lines are dropped and counted; the journal still has their records.
const MAX_LINES: usize = 1024;

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// How many lines this process has dropped.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Relaxed)
}

/// Writes to standard error from a thread of its own.
pub struct Console {
    lines: Option<SyncSender<Vec<u8>>>,
    dropped: AtomicU64,
}

impl Console {
    /// Starts the thread. If that fails, lines are written directly.
    pub fn start() -> Self {
        let (lines, queue) = mpsc::sync_channel::<Vec<u8>>(MAX_LINES);
        let write = move || queue.iter().for_each(|line| drop(io::stderr().write_all(&line)));
        let thread = std::thread::Builder::new().name("console".into()).spawn(write);
        Self { lines: thread.ok().map(|_| lines), dropped: 0.into() }
    }
}

impl Write for &Console {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let Some(lines) = &self.lines else { return io::stderr().write(line) };
        let dropped = self.dropped.swap(0, Relaxed);
        let note = if dropped > 0 {
            format!("({dropped} lines were dropped here)\n")
        } else {
            String::new()
        };
        if lines.try_send([note.as_bytes(), line].concat()).is_err() {
            self.dropped.fetch_add(dropped + 1, Relaxed);
            DROPPED.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> MakeWriter<'a> for Console {
    type Writer = &'a Self;

    fn make_writer(&'a self) -> &'a Self {
        self
    }
}

/// A one-line summary of a record and its level, if the record is worth showing on the console.
pub fn headline(entry: &Entry) -> Option<(Level, String)> {
    let name = entry.sandbox.as_ref().map_or("", |sandbox| &sandbox.name);
    let (level, line) = match &entry.body {
        Body::Alert(alert) if alert.level > Level::Info => (alert.level, alert.message.clone()),
        Body::Response(response) => {
            let (level, line) = (
                if response.outcome == Outcome::Failed { Level::Critical } else { Level::Info },
                response.describe(name),
            );
            match response.outcome {
                Outcome::Failed => (level, format!("{line} (asked by {})", response.by)),
                _ => (level, format!("{line}, as {} asked", response.by)),
            }
        }
        Body::Gap(gap) if name.is_empty() => (Level::Warning, gap.message.clone()),
        Body::Gap(gap) => (Level::Warning, format!("{name}: {}", gap.message)),
        Body::Sandbox(sandbox) => (Level::Info, format!("{name} {}", sandbox.event)),
        Body::Snapshot(snapshot) => {
            (Level::Info, format!("the snapshot of {name} {}", snapshot.describe()))
        }
        Body::Undo(undo) => (Level::Info, format!("{name}: {}", undo.describe())),
        Body::Daemon(daemon) => {
            let failed = daemon.details.get("outcome").is_some_and(|outcome| outcome == "failed");
            (if failed { Level::Warning } else { Level::Info }, daemon.message.clone())
        }
        _ => return None,
    };
    Some((level, printable(&line).into()))
}

/// Passes a record's headline to `tracing`.
pub fn narrate(entry: &Entry) {
    match headline(entry) {
        Some((Level::Critical, line)) => tracing::error!("{line}"),
        Some((Level::Warning, line)) => tracing::warn!("{line}"),
        Some((Level::Info, line)) => tracing::info!("{line}"),
        None => {}
    }
}
