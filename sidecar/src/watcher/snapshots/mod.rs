//! When each sandbox's folders are saved, how long its start waits for that, and when it stopped changing them.

mod jobs;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

pub use jobs::Awaiting;
use jobs::{Jobs, Occasion};
use sidecar_common::slot::Counter;
use sidecar_core::config::Config;
use sidecar_core::model::{CgroupId, Moment, RunState, SnapshotRecord, text};
use sidecar_snapshot::Mount;

use crate::kernel;
use crate::registry::{Lifecycle, Origin, Registry, Sandbox};
use crate::snapshot::{Done, Outcome};

/// One run of a sandbox that has snapshots.
struct Run {
    /// How far the snapshot of its start has come.
    start: Start,
    /// Whether its first program waits for that.
    is_held: bool,
    /// When that program began to run, or will at the latest. `None` until it has been reached.
    runs_from: Option<Moment>,
    /// Whether it ran before the daemon knew that it needs a snapshot.
    has_run: bool,
    mounts: Vec<Mount>,
    /// What the store has been told: whether it has stopped.
    has_stopped: Option<bool>,
    /// When it was last known not to run.
    still_at: Option<Moment>,
    /// The id of its latest snapshot.
    latest: Option<String>,
}

enum Start {
    Unbegun,
    Saving(Box<SnapshotRecord>),
    Over,
}

/// The daemon's side of snapshots.
pub struct Snapshots {
    runs: HashMap<CgroupId, Run>,
    /// The work folders of this process's own commands, by sandbox id. Each is started only once it is not held.
    own_folders: HashMap<String, PathBuf>,
    jobs: Jobs,
}

impl Snapshots {
    pub fn new(state_dir: &Path, config: &Config) -> Self {
        Self {
            runs: HashMap::new(),
            own_folders: HashMap::new(),
            jobs: Jobs::new(state_dir, config),
        }
    }

    pub fn reload(&mut self, config: &Config) {
        self.jobs.reload(config);
    }

    /// Notes that the caller will start a command in the sandbox `id`, in `folder`.
    pub fn expect(&mut self, id: String, folder: PathBuf) {
        self.own_folders.insert(id, folder);
    }

    /// The host's paths that `sandbox` is meant to write to. `None` until its engine has said.
    pub fn mounts(&self, sandbox: &Sandbox, registry: &Registry) -> Option<Vec<Mount>> {
        let id = &sandbox.description.id;
        if sandbox.traits().has_engine {
            let binds = registry.containers().get(id)?.details.as_ref()?.binds.iter();
            let binds = binds.filter(|bind| bind.writable);
            let mounts =
                binds.map(|it| Mount { host: it.source.clone(), inside: (&it.destination).into() });
            return Some(mounts.collect());
        }
        // To undo a command's work in `/` would be to undo all that the host did meanwhile.
        let own = self.own_folders.get(id).filter(|folder| folder.parent().is_some()).cloned();
        let folders = own.into_iter().chain(sandbox.profile().work.iter().map(PathBuf::from));
        Some(folders.map(|folder| Mount { host: folder.clone(), inside: folder }).collect())
    }

    /// Takes on a sandbox whose watch begins. One that `is_contained` keeps the snapshots of the run that tripped.
    pub fn admit(&mut self, sandbox: &Sandbox, is_contained: bool) {
        if sandbox.profile().snapshot.is_none() {
            return;
        }
        let is_held = sandbox.lifecycle() == Lifecycle::Starting && sandbox.slot.cut.get() != 0
            || self.own_folders.contains_key(&sandbox.description.id);
        let is_new = sandbox.origin == Origin::Created;
        let run = Run {
            start: if is_contained && is_new { Start::Over } else { Start::Unbegun },
            is_held: is_held && !is_contained,
            runs_from: (!is_held).then(|| if is_new { sandbox.sampled } else { kernel::now() }),
            has_run: !is_held && !is_new,
            mounts: Vec::new(),
            has_stopped: is_contained.then_some(true),
            still_at: is_new.then_some(sandbox.sampled),
            latest: None,
        };
        self.runs.insert(sandbox.id, run);
    }

    /// Whether the first program of the sandbox `id` is to wait.
    pub fn holds(&self, id: CgroupId) -> bool {
        self.runs.get(&id).is_some_and(|run| run.is_held)
    }

    /// The sandboxes whose first snapshot is not over.
    pub fn starting(&self) -> Vec<CgroupId> {
        let starting = self.runs.iter().filter(|(_, run)| !matches!(run.start, Start::Over));
        starting.map(|(&id, _)| id).collect()
    }

    /// Begins the snapshot of a sandbox's start, or gives up its wait, when the time for that has come.
    pub fn follow(&mut self, sandbox: &Sandbox, registry: &Registry) -> Option<SnapshotRecord> {
        let (now, settings) = (kernel::now(), sandbox.profile().snapshot.as_ref());
        if settings.is_some() && !self.runs.contains_key(&sandbox.id) {
            self.runs.insert(sandbox.id, Run::found(Start::Unbegun, now));
        }
        let is_known = self.runs.get(&sandbox.id).is_some_and(|run| !run.mounts.is_empty());
        let mounts = (settings.is_some() && !is_known).then(|| self.mounts(sandbox, registry));
        let (run, mounts) = (self.runs.get_mut(&sandbox.id)?, mounts.flatten());
        let Some(settings) = settings else {
            (run.start, run.is_held) = (Start::Over, false);
            return None;
        };
        // Until its first program is reached, the runtime may still be making mount points in its folders.
        if !sandbox.traits().has_engine || sandbox.slot.total(Counter::Execs) > 0 {
            run.runs_from.get_or_insert(now + settings.wait);
        }
        let runs_from = run.runs_from?;
        match (&mut run.start, mounts) {
            (Start::Over, mounts) => run.mounts.extend(mounts.into_iter().flatten()),
            (Start::Unbegun, Some(mounts)) if mounts.is_empty() => {
                (run.start, run.is_held) = (Start::Over, false);
                let why = "it has no work folder; start it in one, or name one under `work`";
                let failed = SnapshotRecord::begun(Vec::new(), None).failed(why);
                return (!sandbox.traits().has_engine).then_some(failed);
            }
            (Start::Unbegun, Some(mounts)) => {
                let occasion =
                    if run.has_run { Occasion::Found } else { Occasion::Start(runs_from) };
                let begun = self.jobs.save(sandbox, mounts.clone(), occasion);
                (run.start, run.mounts) = (Start::Saving(begun.clone().into()), mounts);
                return Some(begun);
            }
            (Start::Saving(record), _) if run.is_held && now >= runs_from => {
                (run.is_held, record.late) = (false, true);
                let wait = text::span(settings.wait);
                record.problem = Some(format!("it was not done within the `wait` of {wait}"));
                return Some((**record).clone());
            }
            (Start::Unbegun, None)
                if now >= runs_from + settings.wait * u32::from(!run.is_held) =>
            {
                (run.start, run.is_held) = (Start::Over, false);
                return Some(undescribed());
            }
            (Start::Unbegun | Start::Saving(_), _) => {}
        }
        None
    }

    /// Begins a further snapshot, which `by` asked for in the control request with the number `request`.
    pub fn ask(&mut self, sandbox: &Sandbox, mounts: Vec<Mount>, by: String, request: u64) {
        let found = || Run::found(Start::Over, kernel::now());
        self.runs.entry(sandbox.id).or_insert_with(found).mounts.clone_from(&mounts);
        self.jobs.save(sandbox, mounts, Occasion::Request { by, request });
    }

    /// Waits for a job to end, if there is one. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<(Awaiting, Outcome)> {
        let (awaiting, outcome) = self.jobs.next().await?;
        if let Awaiting::Snapshot { cgroup, request, .. } = &awaiting
            && let Some(run) = self.runs.get_mut(cgroup)
        {
            if request.is_none() {
                (run.start, run.is_held) = (Start::Over, false);
            }
            if let Ok(Done { saved: Some(record), .. }) = &outcome {
                run.latest = record.id.clone().or(run.latest.take());
            }
        }
        Some((awaiting, outcome))
    }

    /// The sandboxes whose latest snapshots are among the `lost`. Each is given only once.
    pub fn take_losers(&mut self, lost: &[String]) -> Vec<CgroupId> {
        let runs = self.runs.iter_mut();
        runs.filter_map(|(&id, run)| run.latest.take_if(|it| lost.contains(it)).map(|_| id))
            .collect()
    }

    /// Tells the store when a sandbox stops and when it goes on. One that `is_contained` does not go on.
    pub fn note_state(&mut self, sandbox: &Sandbox, is_contained: bool, now: Moment) {
        let Some(run) = self.runs.get_mut(&sandbox.id) else { return };
        if sandbox.state == RunState::Paused {
            run.still_at = Some(now);
        }
        match (sandbox.state, run.has_stopped) {
            (RunState::Running, None | Some(true)) if !is_contained && !run.mounts.is_empty() => {
                run.has_stopped = Some(false);
                self.jobs.clear_stop(&sandbox.description, run.still_at);
            }
            // The daemon that saw it pause has told the store, with the right time.
            (RunState::Paused, None) if run.has_run => run.has_stopped = Some(true),
            (RunState::Paused, None) | (RunState::Paused | RunState::Stopped, Some(false)) => {
                self.mark_stop(sandbox, sandbox.removed().unwrap_or(now));
            }
            _ => {}
        }
    }

    fn mark_stop(&mut self, sandbox: &Sandbox, time: Moment) {
        let Some(run) = self.runs.get_mut(&sandbox.id) else { return };
        if run.has_stopped.replace(true) != Some(true) && !run.mounts.is_empty() {
            self.jobs.mark_stop(&sandbox.description, run.mounts.clone(), time);
        }
    }

    /// Lets go of a sandbox whose watch ends. Gives the record of a snapshot that it ran without.
    pub fn end(&mut self, sandbox: &Sandbox, now: Moment) -> Option<SnapshotRecord> {
        if sandbox.removed().is_some() || sandbox.state == RunState::Stopped {
            self.mark_stop(sandbox, sandbox.removed().unwrap_or(now));
        }
        self.own_folders.remove(&sandbox.description.id);
        let run = self.runs.remove(&sandbox.id)?;
        (matches!(run.start, Start::Unbegun) && !run.is_held && !run.has_run).then(undescribed)
    }

    /// The ids of the sandboxes for which a job waits or runs.
    pub fn busy(&self) -> impl Iterator<Item = &String> {
        self.jobs.busy()
    }

    /// Whether the sandbox `id` has snapshots, or is to have.
    pub fn follows(&self, id: CgroupId) -> bool {
        self.runs.contains_key(&id)
    }

    /// Takes the ids of the `contained` sandboxes, and prunes the store when that is due.
    pub fn tick(&mut self, contained: impl Iterator<Item = String>, now: Moment) {
        self.jobs.tick(contained, self.runs.values().filter_map(|run| run.latest.clone()), now);
    }
}

impl Run {
    /// That of a sandbox which is running `now`.
    fn found(start: Start, now: Moment) -> Self {
        let (runs_from, mounts) = (Some(now), Vec::new());
        Self {
            start,
            is_held: false,
            runs_from,
            has_run: true,
            mounts,
            has_stopped: None,
            still_at: None,
            latest: None,
        }
    }
}

fn undescribed() -> SnapshotRecord {
    let why = "its engine did not say in time which folders it mounts";
    SnapshotRecord::begun(Vec::new(), None).failed(why)
}
