//! Runs jobs in workers: a few at once, and those of one sandbox in order.

use std::collections::{BTreeSet, VecDeque};
use std::process::Stdio;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::job::{Job, Outcome};

const MAX_WORKERS: usize = 16;
/// The most jobs that wait for a worker.
const MAX_WAITING: usize = 4096;

/// Jobs, each with a `T` that comes back with its outcome.
pub struct Queue<T> {
    waiting: VecDeque<(String, Job, T)>,
    /// The sandboxes that have a worker.
    busy: BTreeSet<String>,
    running: FuturesUnordered<LocalBoxFuture<'static, (String, T, Outcome)>>,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { waiting: VecDeque::new(), busy: BTreeSet::new(), running: FuturesUnordered::new() }
    }
}

impl<T: 'static> Queue<T> {
    /// Adds a job for the sandbox with the id `sandbox`.
    pub fn add(&mut self, sandbox: &str, job: Job, tag: T) {
        if self.waiting.len() == MAX_WAITING {
            let why = format!("{MAX_WAITING} jobs wait for the store of snapshots already");
            return self.running.push(async { (String::new(), tag, Err(why)) }.boxed_local());
        }
        self.waiting.push_back((sandbox.into(), job, tag));
        self.start_some();
    }

    /// Whether a job for `sandbox` waits or runs.
    pub fn has(&self, sandbox: &str) -> bool {
        self.sandboxes().any(|one| one == sandbox)
    }

    /// The sandbox of each job.
    pub fn sandboxes(&self) -> impl Iterator<Item = &String> {
        self.busy.iter().chain(self.waiting.iter().map(|(sandbox, ..)| sandbox))
    }

    /// Waits for a job to end, if there is one. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<(T, Outcome)> {
        let (sandbox, tag, outcome) = self.running.next().await?;
        self.busy.remove(&sandbox);
        self.start_some();
        Some((tag, outcome))
    }

    fn start_some(&mut self) {
        while self.busy.len() < MAX_WORKERS
            && let Some(place) = self.waiting.iter().position(|it| !self.busy.contains(&it.0))
            && let Some((sandbox, job, tag)) = self.waiting.remove(place)
        {
            self.busy.insert(sandbox.clone());
            let failed = |error| Err(format!("its worker failed: {error}"));
            let work = async move { (sandbox, tag, in_worker(job).await.unwrap_or_else(failed)) };
            self.running.push(work.boxed_local());
        }
    }
}

async fn in_worker(job: Job) -> anyhow::Result<Outcome> {
    // This path stays the running program through an upgrade, so both sides speak alike.
    let mut child = Command::new("/proc/self/exe")
        .arg0("sidecar")
        .args(["snapshot", "--work"])
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        // A terminal's Ctrl-C is for the command that `run` runs.
        .process_group(0)
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut input) = child.stdin.take() {
        input.write_all(&serde_json::to_vec(&job)?).await?;
    }
    let output = child.wait_with_output().await?;
    anyhow::ensure!(output.status.success(), "it ended with {}", output.status);
    Ok(serde_json::from_slice(&output.stdout)?)
}
