//! When each sandbox's folders are saved, how long its start waits for that, and when it stopped changing them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sidecar_common::slot::Counter;
use sidecar_core::config::{Config, SnapshotSettings};
use sidecar_core::model::{CgroupId, Moment, RunState, SandboxRef, SnapshotRecord, text};
use sidecar_snapshot::{Mount, Owner};

use crate::kernel;
use crate::registry::{Lifecycle, Origin, Registry, Sandbox};
use crate::snapshot::{self, Bounds, Job, Outcome, Queue, Saving, Task, path_text};

/// How often the store is pruned, if `max_age` asks for no more.
const PRUNE_EVERY: Duration = Duration::from_secs(60);
/// The name under which pruning queues. No sandbox has such an id.
const STORE: &str = " ";

/// What waits for a job's outcome.
pub enum Awaiting {
    /// A sandbox waits for its snapshot, and so may the control request with this number.
    Snapshot {
        cgroup: CgroupId,
        sandbox: Arc<SandboxRef>,
        begun: Box<SnapshotRecord>,
        request: Option<u64>,
    },
    /// Only a failure is of interest, and this says what was being done.
    Upkeep(String),
}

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
}

enum Start {
    Unbegun,
    Saving(Box<SnapshotRecord>),
    Over,
}

/// The daemon's side of snapshots.
pub struct Snapshots {
    state_dir: PathBuf,
    bounds: Bounds,
    runs: HashMap<CgroupId, Run>,
    /// The work folders of this process's own commands, by sandbox id. Each is started only once it is not held.
    own_folders: HashMap<String, PathBuf>,
    contained: Vec<String>,
    queue: Queue<Awaiting>,
    /// `None` while there is no store.
    next_pruning: Option<Moment>,
}

fn bounds(Config { snapshots, log, .. }: &Config) -> Bounds {
    Bounds { max_size: snapshots.max_size, max_age: snapshots.max_age, log_size: log.room() }
}

fn wall_time(moment: Moment) -> SystemTime {
    let now = kernel::now();
    SystemTime::now() + moment.since(now) - now.since(moment)
}

impl Snapshots {
    pub fn new(state_dir: &Path, config: &Config) -> Self {
        Self {
            state_dir: state_dir.into(),
            bounds: bounds(config),
            runs: HashMap::new(),
            own_folders: HashMap::new(),
            contained: Vec::new(),
            queue: Queue::default(),
            next_pruning: snapshot::store_path(state_dir).exists().then(kernel::now),
        }
    }

    pub fn reload(&mut self, config: &Config) {
        self.bounds = Bounds { log_size: self.bounds.log_size, ..bounds(config) };
        self.next_pruning = self.next_pruning.map(|_| kernel::now());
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
                let (has_run, begun) = (run.has_run, begun(&mounts, None));
                (run.start, run.mounts) = (Start::Saving(begun.clone().into()), mounts);
                self.save(sandbox, settings, begun.clone(), (runs_from, has_run), None);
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
        let (now, begun) = (kernel::now(), begun(&mounts, Some(by)));
        self.runs.entry(sandbox.id).or_insert_with(|| Run::found(Start::Over, now)).mounts = mounts;
        let settings = sandbox.profile().snapshot.clone().unwrap_or_default();
        self.save(sandbox, &settings, begun, (now, false), Some(request));
    }

    fn save(
        &mut self,
        sandbox: &Sandbox,
        settings: &SnapshotSettings,
        begun: SnapshotRecord,
        (runs_from, has_run): (Moment, bool),
        request: Option<u64>,
    ) {
        let reference = SandboxRef::to(&sandbox.description, &sandbox.profile().name);
        let (traits, cgroup) = (sandbox.traits(), sandbox.cgroup.as_ref());
        let container = cgroup.filter(|_| traits.has_engine && traits.shares_kernel);
        let saving = Saving {
            owner: Owner {
                id: reference.id.clone(),
                name: reference.name.clone(),
                cgroup: Some(sandbox.path.clone()),
                cgroup_id: sandbox.id.0,
            },
            mounts: self.runs.get(&sandbox.id).map(|run| run.mounts.clone()).unwrap_or_default(),
            pid: container.and_then(|cgroup| cgroup.pids().into_iter().min()),
            runs_from: (!has_run && request.is_none()).then(|| wall_time(runs_from)),
            has_run,
            max_size: settings.max_size,
            max_file_size: settings.max_file_size,
            max_files: settings.max_files,
            exclude: settings.exclude.clone(),
            record: begun.clone(),
        };
        let (cgroup, begun) = (sandbox.id, Box::new(begun));
        let awaiting = Awaiting::Snapshot { cgroup, sandbox: reference.into(), begun, request };
        self.add(&sandbox.description.id, Task::Save(Box::new(saving)), awaiting);
        self.next_pruning.get_or_insert(kernel::now() + self.pruning_period());
    }

    /// Waits for a job to end, if there is one. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<(Awaiting, Outcome)> {
        let (awaiting, outcome) = self.queue.next().await?;
        if let Awaiting::Snapshot { cgroup, request: None, .. } = &awaiting
            && let Some(run) = self.runs.get_mut(cgroup)
        {
            (run.start, run.is_held) = (Start::Over, false);
        }
        Some((awaiting, outcome))
    }

    /// Tells the store when a sandbox stops and when it goes on. One that `is_contained` does not go on.
    pub fn note_state(&mut self, sandbox: &Sandbox, is_contained: bool, now: Moment) {
        let Some(run) = self.runs.get_mut(&sandbox.id) else { return };
        match (sandbox.state, run.has_stopped) {
            (RunState::Running, None | Some(true)) if !is_contained && !run.mounts.is_empty() => {
                run.has_stopped = Some(false);
                let (id, name) = (&sandbox.description.id, &sandbox.description.name);
                let awaiting = Awaiting::Upkeep(format!("note that {name} runs"));
                self.add(id, Task::ClearStop(id.clone()), awaiting);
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
            let (id, name) = (&sandbox.description.id, &sandbox.description.name);
            let (mounts, time) = (run.mounts.clone(), wall_time(time));
            let task = Task::MarkStop { sandbox: id.clone(), mounts, time };
            self.add(id, task, Awaiting::Upkeep(format!("note how {name} left its files")));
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
        self.queue.sandboxes().filter(|id| *id != STORE)
    }

    /// Whether the sandbox `id` has snapshots, or is to have.
    pub fn follows(&self, id: CgroupId) -> bool {
        self.runs.contains_key(&id)
    }

    /// Takes the ids of the `contained` sandboxes, and prunes the store when that is due.
    pub fn tick(&mut self, contained: impl Iterator<Item = String>, now: Moment) {
        let Some(due) = self.next_pruning else { return };
        self.contained = contained.collect();
        if now >= due && !self.queue.has(STORE) {
            self.next_pruning = Some(now + self.pruning_period());
            self.add(STORE, Task::Prune, Awaiting::Upkeep("prune the snapshots".into()));
        }
    }

    fn pruning_period(&self) -> Duration {
        PRUNE_EVERY.min(self.bounds.max_age / 2)
    }

    fn add(&mut self, sandbox: &str, task: Task, awaiting: Awaiting) {
        let (state_dir, contained) = (self.state_dir.clone().into(), self.contained.clone());
        self.queue.add(sandbox, Job { state_dir, bounds: self.bounds, contained, task }, awaiting);
    }
}

impl Run {
    /// That of a sandbox which is running `now`.
    fn found(start: Start, now: Moment) -> Self {
        let (runs_from, mounts) = (Some(now), Vec::new());
        Self { start, is_held: false, runs_from, has_run: true, mounts, has_stopped: None }
    }
}

fn begun(mounts: &[Mount], by: Option<String>) -> SnapshotRecord {
    SnapshotRecord::begun(mounts.iter().map(|mount| path_text(&mount.host)).collect(), by)
}

fn undescribed() -> SnapshotRecord {
    let why = "its engine did not say in time which folders it mounts";
    SnapshotRecord::begun(Vec::new(), None).failed(why)
}
