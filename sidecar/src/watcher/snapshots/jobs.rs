//! The daemon's jobs on the store, and what waits for each.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use sidecar_core::config::{Config, SnapshotSettings};
use sidecar_core::model::{CgroupId, Description, Moment, SandboxRef, SnapshotRecord};
use sidecar_snapshot::{Mount, Owner};

use crate::kernel;
use crate::registry::Sandbox;
use crate::snapshot::{self, Bounds, Job, Outcome, Queue, Saving, Task, path_text};

/// How often the store is pruned, unless `max_age` asks for more.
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
    /// Nothing does. This says what was being done, in case it fails.
    Upkeep(String),
}

/// Why a snapshot is taken.
pub enum Occasion {
    /// The sandbox's first program runs from this moment at the latest.
    Start(Moment),
    /// The sandbox was found running.
    Found,
    /// `by` asked for it, in the control request with this number.
    Request { by: String, request: u64 },
}

pub struct Jobs {
    state_dir: PathBuf,
    bounds: Bounds,
    /// The ids of the contained sandboxes.
    contained: Vec<String>,
    queue: Queue<Awaiting>,
    /// `None` while there is no store.
    next_pruning: Option<Moment>,
}

fn wall_time(moment: Moment) -> SystemTime {
    let now = kernel::now();
    SystemTime::now() + moment.since(now) - now.since(moment)
}

impl Jobs {
    pub fn new(state_dir: &Path, Config { snapshots, log, .. }: &Config) -> Self {
        Self {
            state_dir: state_dir.into(),
            bounds: Bounds {
                max_size: snapshots.max_size,
                max_age: snapshots.max_age,
                log_size: log.room(),
            },
            contained: Vec::new(),
            queue: Queue::default(),
            next_pruning: snapshot::store_path(state_dir).exists().then(kernel::now),
        }
    }

    pub fn reload(&mut self, Config { snapshots, .. }: &Config) {
        (self.bounds.max_size, self.bounds.max_age) = (snapshots.max_size, snapshots.max_age);
        self.next_pruning = self.next_pruning.map(|_| kernel::now());
    }

    /// Begins a snapshot of `mounts`, and gives its record so far.
    pub fn save(
        &mut self,
        sandbox: &Sandbox,
        mounts: Vec<Mount>,
        occasion: Occasion,
    ) -> SnapshotRecord {
        let (by, request) = match &occasion {
            Occasion::Request { by, request } => (Some(by.clone()), Some(*request)),
            _ => (None, None),
        };
        let begun =
            SnapshotRecord::begun(mounts.iter().map(|it| path_text(&it.host)).collect(), by);
        let SnapshotSettings { max_size, max_file_size, max_files, exclude, .. } =
            sandbox.profile().snapshot.clone().unwrap_or_default();
        let (traits, Description { id, name, .. }) =
            (sandbox.traits(), sandbox.description.clone());
        let container =
            sandbox.cgroup.as_ref().filter(|_| traits.has_engine && traits.shares_kernel);
        let saving = Saving {
            owner: Owner { id, name, cgroup: Some(sandbox.path.clone()), cgroup_id: sandbox.id.0 },
            mounts,
            may_be_absent: !traits.has_engine,
            pid: container.and_then(|cgroup| cgroup.pids().into_iter().min()),
            runs_from: if let Occasion::Start(time) = occasion {
                Some(wall_time(time))
            } else {
                None
            },
            has_run: matches!(occasion, Occasion::Found),
            max_size,
            max_file_size,
            max_files,
            exclude,
            record: begun.clone(),
        };
        let awaiting = Awaiting::Snapshot {
            cgroup: sandbox.id,
            sandbox: SandboxRef::to(&sandbox.description, &sandbox.profile().name).into(),
            begun: begun.clone().into(),
            request,
        };
        self.add(&sandbox.description.id, Task::Save(Box::new(saving)), awaiting);
        self.next_pruning.get_or_insert(kernel::now() + self.pruning_period());
        begun
    }

    /// Tells the store that `sandbox` stopped changing `mounts` at `time`.
    pub fn mark_stop(
        &mut self,
        Description { id, name, .. }: &Description,
        mounts: Vec<Mount>,
        time: Moment,
    ) {
        let task = Task::MarkStop { sandbox: id.clone(), mounts, time: wall_time(time) };
        self.add(id, task, Awaiting::Upkeep(format!("note how {name} left its files")));
    }

    /// Tells the store that a sandbox runs, which it did not `until` then.
    pub fn clear_stop(
        &mut self,
        Description { id, name, .. }: &Description,
        until: Option<Moment>,
    ) {
        self.add(
            id,
            Task::ClearStop(id.clone(), until.map(wall_time)),
            Awaiting::Upkeep(format!("note that {name} runs")),
        );
    }

    /// Takes the ids of the `contained` sandboxes. When that is due, it prunes the store, and looks for the snapshots `in_use`.
    pub fn tick(
        &mut self,
        contained: impl Iterator<Item = String>,
        in_use: impl Iterator<Item = String>,
        now: Moment,
    ) {
        let Some(due) = self.next_pruning else { return };
        self.contained = contained.collect();
        if now >= due && !self.queue.has(STORE) {
            self.next_pruning = Some(now + self.pruning_period());
            self.add(
                STORE,
                Task::Prune(in_use.collect()),
                Awaiting::Upkeep("prune the snapshots".into()),
            );
        }
    }

    /// The ids of the sandboxes for which a job waits or runs.
    pub fn busy(&self) -> impl Iterator<Item = &String> {
        self.queue.sandboxes().filter(|id| *id != STORE)
    }

    /// Waits for a job to end, if there is one. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<(Awaiting, Outcome)> {
        self.queue.next().await
    }

    fn pruning_period(&self) -> Duration {
        PRUNE_EVERY.min(self.bounds.max_age / 2)
    }

    fn add(&mut self, sandbox: &str, task: Task, awaiting: Awaiting) {
        let (state_dir, contained) = (self.state_dir.clone().into(), self.contained.clone());
        self.queue.add(sandbox, Job { state_dir, bounds: self.bounds, contained, task }, awaiting);
    }
}
