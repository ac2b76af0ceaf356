//! Removes all that the daemons of one state folder have left in the kernel, and frees what they contained.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde::Serialize;
use sidecar_core::breaker::Order;
use sidecar_core::model::{Action, Body, DaemonRecord, Entry, Outcome, Report, RunState};
use sidecar_core::pipeline::Contained;

use super::paused::Paused;
use crate::api::control::{self, Reply, Request};
use crate::kernel::{self, Pins, Set};
use crate::output::journal;
use crate::sandbox::{Cgroup, FreshCgroup, Hierarchy};
use crate::store::notes::Notes;
use crate::store::{self, Lock, LockError};

const TIME_TO_STOP: Duration = Duration::from_secs(30);

/// What an unload did.
#[derive(Debug, Default, Serialize)]
pub struct Unloaded {
    /// Whether a daemon ran, and was stopped.
    pub stopped_daemon: bool,
    /// Whether probes were pinned, and have gone.
    pub removed_probes: bool,
    /// The sandboxes that were contained, and are no longer.
    pub resumed: Vec<String>,
    /// What could not be done.
    pub failures: Vec<String>,
}

/// Unloads the probes. Needs neither a running daemon nor a writable state folder.
pub async fn unload(state_dir: &Path) -> anyhow::Result<Unloaded> {
    if !rustix::process::geteuid().is_root() {
        bail!("only root may unload the probes; run this with sudo");
    }
    let mut done = Unloaded::default();
    let lock = stop_daemon(state_dir, &mut done).await?;
    let (mut cut, mut noted) = (Vec::new(), Vec::new());
    let pins = Pins::find(state_dir);
    if pins.is_err() && !state_dir.exists() {
        bail!("a daemon still runs on the deleted {}; stop it, then unload", state_dir.display());
    }
    if let Some(pins) = pins? {
        if let Ok(hierarchy) = Hierarchy::find() {
            pins.sets().for_each(|set| super::doomed::end_abandoned(&set, &hierarchy));
        }
        noted = Notes::open(pins.path()).sandboxes();
        cut.extend(pins.sets().flat_map(Set::retire));
        let path = pins.path().to_owned();
        pins.remove().with_context(|| format!("cannot remove {}", path.display()))?;
        done.removed_probes = true;
    }
    let hierarchy = Hierarchy::find()?;
    FreshCgroup::remove_abandoned(&hierarchy);
    if hierarchy.is_hybrid() {
        hierarchy.containers().paths.iter().for_each(|path| hierarchy.remove_gathered(path));
    }
    let mut held = Vec::new();
    if !cut.is_empty() {
        held = hierarchy.with_ids(|id| cut.contains(&id));
        held.iter().for_each(Cgroup::continue_all);
    }

    let contained = store::breakers::load(state_dir).unwrap_or_else(|why| {
        done.failures.push(why);
        Vec::new()
    });
    let (by, was_idle) = (control::caller(), contained.is_empty());
    let saved: Vec<Paused> = contained.iter().map(Paused::from).collect();
    let unsaved = held.iter().filter(|cgroup| !saved.iter().any(|one| one.runs_at(cgroup.path())));
    let unsaved: Vec<_> = unsaved.filter(|cgroup| cgroup.state() == RunState::Paused).collect();
    let (mut entries, left) = resume(&hierarchy, contained, &saved, &by, &mut done).await;
    // A pause that a crash or a failed disk kept out of the breakers' file still shows as a cut.
    for cgroup in unsaved {
        let about = noted.iter().find(|(id, _)| *id == cgroup.id());
        let paused = Paused::unsaved(cgroup, about.map(|(_, about)| &about.description));
        match paused.resume(cgroup, None).await {
            Report { outcome: Outcome::Done, .. } => done.resumed.push(paused.sandbox.name),
            Report { error, .. } => done.failures.extend(error),
        }
    }
    if !was_idle && let Err(error) = store::breakers::save(state_dir, left) {
        done.failures.push(format!("cannot save the breakers in {}: {error}", state_dir.display()));
    }
    if lock.is_some() && (done.removed_probes || !was_idle) {
        let details = [("by".to_owned(), by.as_str().into())].into_iter().collect();
        let message = format!("the probes were unloaded, as {by} asked");
        let body = Body::Daemon(DaemonRecord { event: "unload".into(), message, details });
        entries.push(Entry { time: jiff::Timestamp::now(), sandbox: None, body });
        let logged = journal::open_as_found(state_dir).and_then(|journal| {
            entries.into_iter().for_each(|entry| journal.append(entry));
            journal.close()
        });
        done.failures.extend(logged.err().map(|error| format!("cannot log this: {error}")));
    }
    Ok(done)
}

/// Has the daemon stop, if one runs, and takes its folder's lock, if that can be written to.
async fn stop_daemon(state_dir: &Path, done: &mut Unloaded) -> anyhow::Result<Option<Lock>> {
    let began = Instant::now();
    while state_dir.exists() {
        match Lock::take(state_dir) {
            Ok(lock) => return Ok(Some(lock)),
            Err(held @ LockError::Held(_)) if began.elapsed() > TIME_TO_STOP => bail!(held),
            Err(LockError::Held(_)) => {}
            // A daemon may run on a disk that has turned read-only, and holds the lock on its pins.
            Err(LockError::Unusable(..)) if Pins::find(state_dir).is_ok() => break,
            Err(unusable) if began.elapsed() > TIME_TO_STOP => bail!(unusable),
            Err(_) => {}
        }
        done.stopped_daemon = true;
        // A daemon that is just starting or stopping does not answer.
        if let Ok(Reply::Refused(why) | Reply::Invalid(why)) =
            control::ask(state_dir, Request::Unload)
            && why != control::STOPPING
        {
            bail!(why);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(None)
}

/// Undoes our pauses. Gives their records, and the sandboxes that stay contained.
async fn resume(
    hierarchy: &Hierarchy,
    contained: Vec<Contained>,
    saved: &[Paused],
    by: &str,
    done: &mut Unloaded,
) -> (Vec<Entry>, Vec<Contained>) {
    let wanted = |path: &Path| saved.iter().any(|one| one.runs_at(path));
    let found = if contained.is_empty() { Vec::new() } else { hierarchy.with_paths(wanted) };
    let (mut entries, mut left) = (Vec::new(), Vec::new());
    for (one, paused) in contained.into_iter().zip(saved) {
        let cgroup = found.iter().find(|cgroup| paused.runs_at(cgroup.path()));
        let sandbox = one.sandbox.clone();
        let order = Order::own(Action::Resume, "the probes were unloaded", None, kernel::now());
        let order = Order { by: by.into(), ..order };
        let response = match cgroup {
            Some(cgroup) => {
                let report = paused.resume(cgroup, paused.means).await;
                // Nothing may stay frozen, even if an engine that is down will think so when it is back.
                let is_held = report.state == RunState::Paused;
                let report = if is_held { paused.resume(cgroup, None).await } else { report };
                let ended = report.state == RunState::Stopped;
                let outcome = if ended { Outcome::Done } else { report.outcome };
                order.response(kernel::now(), outcome, report.means, report.error)
            }
            None => order.response(kernel::now(), Outcome::Done, None, None),
        };
        if response.outcome == Outcome::Done {
            done.resumed.push(sandbox.name.clone());
        } else {
            done.failures.push(response.describe(&sandbox.name));
            left.push(one);
        }
        let (time, sandbox) = (jiff::Timestamp::now(), Some(Arc::new(sandbox)));
        entries.push(Entry { time, sandbox, body: Body::Response(response) });
    }
    (entries, left)
}
