//! Does one [`Job`], as the hidden `sidecar snapshot --work`.

use std::io::{Write, stdin, stdout};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::process::{Signal, set_parent_process_death_signal};
use sidecar_core::model::SnapshotRecord;
use sidecar_snapshot::{Limits, Mount, Reason, Released, Snapshot, Store, Take, Why};

use super::host::{exists, host_seen_by};
use super::job::{Bounds, Done, Job, Outcome, Saving, Task};
use super::{cgroup_of, home, host_of, record_of, room_for_log, state_dirs, store_path};
use crate::sandbox::Hierarchy;
use crate::store::breakers;

/// What is mounted from below these is the kernel's, and no one's work.
const KERNEL_FOLDERS: [&str; 2] = ["/proc", "/sys"];

/// Reads a job from standard input, and writes its outcome to standard output.
pub fn serve() -> anyhow::Result<()> {
    // The next daemon may let the sandbox go at any time, which this one would not know.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // The daemon is shielded from the OOM killer. A listing of millions of files must not be.
    let _ = std::fs::write("/proc/self/oom_score_adj", "0");
    let outcome: Outcome =
        work(serde_json::from_reader(stdin())?).map_err(|why| format!("{why:#}"));
    Ok(stdout().write_all(&serde_json::to_vec(&outcome)?)?)
}

fn work(Job { state_dir, bounds, contained, task }: Job) -> anyhow::Result<Done> {
    let home = home(Path::new(&state_dir)).to_owned();
    let (store, keep_free) =
        (Store::open(store_path(&home))?, room_for_log(&home, bounds.log_size));
    let (hierarchy, pruned) = (Hierarchy::find()?, Vec::new());
    let mut worker = Worker { store, hierarchy, home, bounds, keep_free, contained, pruned };
    let mut done = Done::default();
    match task {
        Task::Save(saving) => done.saved = Some(worker.save(*saving).into()),
        Task::MarkStop { sandbox, mounts, time } => {
            worker.store.mark_stop(&sandbox, time, &host_of(&mounts))?
        }
        Task::ClearStop(sandbox, until) => worker.store.clear_stop(&sandbox, until)?,
        Task::Prune(in_use) => {
            worker.prune(0)?;
            let stored = worker.store.list()?.snapshots;
            done.lost.extend(in_use.into_iter().filter(|id| stored.iter().all(|it| it.id != *id)));
        }
    }
    Ok(Done { pruned: worker.pruned, ..done })
}

struct Worker {
    store: Store,
    hierarchy: Hierarchy,
    home: PathBuf,
    bounds: Bounds,
    keep_free: u64,
    contained: Vec<String>,
    pruned: Vec<String>,
}

impl Worker {
    fn save(&mut self, saving: Saving) -> SnapshotRecord {
        let begun = saving.record.clone();
        self.try_to_save(saving).unwrap_or_else(|why| begun.failed(format!("{why:#}")))
    }

    fn try_to_save(&mut self, saving: Saving) -> anyhow::Result<SnapshotRecord> {
        if saving.has_run
            && let Some(earlier) = self.latest_of_run(&saving)?
        {
            return Ok(SnapshotRecord { inherited: true, ..record_of(&earlier, None) });
        }
        let is_work = |mount: &&Mount| !KERNEL_FOLDERS.iter().any(|it| mount.host.starts_with(it));
        let mut mounts: Vec<_> = saving.mounts.iter().filter(is_work).cloned().collect();
        let host = saving.pid.and_then(|pid| host_seen_by(pid, &mounts));
        let host = host.unwrap_or_else(|| host_of(&mounts));
        if saving.may_be_absent {
            mounts.retain(|mount| exists(&host, &mount.host));
            anyhow::ensure!(!mounts.is_empty(), "none of its work folders exists");
        }
        let limits = Limits {
            max_size: saving.max_size,
            max_file_size: saving.max_file_size,
            max_files: saving.max_files,
            max_store: self.bounds.max_size,
            keep_free: self.keep_free,
            exclude: saving.exclude,
            hide: vec![self.home.clone()],
        };
        let (by, released) = (saving.record.by, Released::default());
        saving.runs_from.into_iter().for_each(|time| released.set(time));
        let reason = match by {
            Some(_) => Reason::Request,
            None if saving.has_run => Reason::Found,
            None => Reason::Start,
        };
        let (owner, mounts) = (&saving.owner, &mounts[..]);
        let take =
            Take { owner, reason, host: &host, mounts, limits: &limits, released: &released };

        let mut snapshot = self.store.take(&take);
        // Only now is it known how much room is lacking. The second try shares what the first one saved.
        if let Some(lacking) = lacking_room(&snapshot, limits.max_size)
            && self.prune(lacking)?
            && let Ok(second) = self.store.take(&take)
            && let Ok(first) = std::mem::replace(&mut snapshot, Ok(second))
        {
            let is_other = |snapshot: &Snapshot| snapshot.id != first.id;
            self.store.prune(u64::MAX, Duration::ZERO, 0, SystemTime::now(), is_other)?;
        }
        Ok(record_of(&snapshot?, by))
    }

    fn latest_of_run(&self, saving: &Saving) -> anyhow::Result<Option<Snapshot>> {
        let is_its = |it: &Snapshot| {
            (&it.owner.id, it.owner.cgroup_id) == (&saving.owner.id, saving.owner.cgroup_id)
                && it.reason != Reason::Undo
                && cgroup_of(it, &self.hierarchy).is_some()
        };
        Ok(self.store.list()?.snapshots.into_iter().rfind(is_its))
    }

    /// Prunes the store to its bounds, and so far that `more` bytes fit in. Says whether it dropped anything.
    ///
    /// A snapshot may be the only copy of what was wiped, so none is dropped for room that would not help.
    fn prune(&mut self, more: u64) -> anyhow::Result<bool> {
        let mut contained = self.contained.clone();
        // A daemon and runs can share the store.
        for state_dir in state_dirs(&self.home) {
            let saved = breakers::read(&state_dir)?;
            contained.extend(saved.into_iter().map(|one| one.sandbox.id));
        }
        let keep = |snapshot: &Snapshot| {
            contained.contains(&snapshot.owner.id) || cgroup_of(snapshot, &self.hierarchy).is_some()
        };
        let droppable = self.store.list()?.snapshots.into_iter().filter(|it| !keep(it));
        let to_gain: u64 = droppable.map(|snapshot| snapshot.bytes_added).sum();
        let disk = rustix::fs::statvfs(store_path(&self.home))?;
        let (size, free) = (self.store.size()?, disk.f_bavail * disk.f_frsize);
        let lacking_on_disk = |more: u64| (self.keep_free + more).saturating_sub(free);
        let would_fit = lacking_on_disk(more)
            .max((size + more).saturating_sub(self.bounds.max_size))
            <= to_gain;
        let more = if would_fit { more } else { 0 };
        // The log is helped by a part of what it lacks, too.
        let keep_free =
            if lacking_on_disk(more) / 10 <= to_gain { self.keep_free + more } else { 0 };
        let (max_size, now) = (self.bounds.max_size.saturating_sub(more), SystemTime::now());
        let dropped =
            self.store.prune(max_size, self.bounds.max_age, keep_free, now, keep)?.dropped;
        let has_dropped = !dropped.is_empty();
        self.pruned.extend(dropped.into_iter().map(|snapshot| snapshot.owner.name));
        Ok(has_dropped)
    }
}

/// How many more bytes a snapshot of up to `max_size` needed, if it was the store or its disk that had no room.
fn lacking_room(taken: &sidecar_snapshot::Result<Snapshot>, max_size: u64) -> Option<u64> {
    const FOR_MANIFEST: u64 = 1 << 20;
    match taken {
        Ok(Snapshot { unsaved, bytes, .. }) => {
            let is_for_room =
                |it: &sidecar_snapshot::Named| matches!(it.why, Why::StoreFull | Why::DiskFull);
            unsaved
                .first
                .iter()
                .any(is_for_room)
                .then(|| unsaved.bytes.min(max_size.saturating_sub(*bytes)) + FOR_MANIFEST)
        }
        Err(sidecar_snapshot::Error::NoRoom { .. }) => Some(FOR_MANIFEST),
        Err(_) => None,
    }
}
