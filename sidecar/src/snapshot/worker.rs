//! Does one [`Job`], as the hidden `sidecar snapshot --work`.

use std::io::{Write, stdin, stdout};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::process::{Signal, set_parent_process_death_signal};
use sidecar_core::model::SnapshotRecord;
use sidecar_snapshot::{Limits, Mount, Pruned, Reason, Released, Snapshot, Store, Take, Why};

use super::host::host_seen_by;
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
    let worker =
        Worker { store, hierarchy: Hierarchy::find()?, home, bounds, keep_free, contained };
    match task {
        Task::Save(saving) => return Ok(Done::Saved(worker.save(*saving)?.into())),
        Task::MarkStop { sandbox, mounts, time } => {
            worker.store.mark_stop(&sandbox, time, &host_of(&mounts))?
        }
        Task::ClearStop(sandbox) => worker.store.clear_stop(&sandbox)?,
        Task::Prune(mut in_use) => {
            worker.prune(0)?;
            let stored = worker.store.list()?.snapshots;
            in_use.retain(|id| !stored.iter().any(|snapshot| snapshot.id == *id));
            return Ok(Done::Lost(in_use));
        }
    }
    Ok(Done::Noted)
}

struct Worker {
    store: Store,
    hierarchy: Hierarchy,
    home: PathBuf,
    bounds: Bounds,
    keep_free: u64,
    contained: Vec<String>,
}

impl Worker {
    fn save(&self, saving: Saving) -> anyhow::Result<SnapshotRecord> {
        if saving.has_run
            && let Some(earlier) = self.latest_of_run(&saving)?
        {
            let late = earlier.late && earlier.unsaved.count > 0;
            return Ok(SnapshotRecord { inherited: true, late, ..record_of(&earlier, None) });
        }
        let is_work = |mount: &&Mount| !KERNEL_FOLDERS.iter().any(|it| mount.host.starts_with(it));
        let mounts: Vec<_> = saving.mounts.iter().filter(is_work).cloned().collect();
        let host = saving.pid.and_then(|pid| host_seen_by(pid, &mounts));
        let host = host.unwrap_or_else(|| host_of(&mounts));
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
        let reason = if by.is_some() { Reason::Request } else { Reason::Start };
        let (owner, mounts) = (&saving.owner, &mounts[..]);
        let take =
            Take { owner, reason, host: &host, mounts, limits: &limits, released: &released };

        let mut snapshot = self.store.take(&take);
        // Only now is it known how much room is lacking. The second try shares what the first one saved.
        if let Some(lacking) = lacking_room(&snapshot)
            && self.prune(lacking)?.freed > 0
        {
            snapshot = self.store.take(&take);
        }
        let mut record = record_of(&snapshot?, by);
        record.late = saving.has_run || released.is_set() && record.unsaved > 0;
        if saving.has_run {
            record.problem.get_or_insert("it had begun before the daemon knew of it".into());
        }
        Ok(record)
    }

    fn latest_of_run(&self, saving: &Saving) -> anyhow::Result<Option<Snapshot>> {
        let is_its = |it: &Snapshot| {
            (&it.owner.id, it.owner.cgroup_id) == (&saving.owner.id, saving.owner.cgroup_id)
                && it.reason != Reason::Undo
                && cgroup_of(it, &self.hierarchy).is_some()
        };
        Ok(self.store.list()?.snapshots.into_iter().rfind(is_its))
    }

    /// Prunes the store to its bounds, and so far that `more` bytes fit in.
    fn prune(&self, more: u64) -> anyhow::Result<Pruned> {
        let mut contained = self.contained.clone();
        // A daemon and runs can share the store.
        for state_dir in state_dirs(&self.home) {
            let saved = breakers::read(&state_dir)?;
            contained.extend(saved.into_iter().map(|one| one.sandbox.id));
        }
        let keep = |snapshot: &Snapshot| {
            contained.contains(&snapshot.owner.id) || cgroup_of(snapshot, &self.hierarchy).is_some()
        };
        let (max_size, keep_free) =
            (self.bounds.max_size.saturating_sub(more), self.keep_free.saturating_add(more));
        Ok(self.store.prune(max_size, self.bounds.max_age, keep_free, SystemTime::now(), keep)?)
    }
}

/// How many more bytes a snapshot needed, if it was the store or its disk that had no room.
fn lacking_room(taken: &sidecar_snapshot::Result<Snapshot>) -> Option<u64> {
    const FOR_MANIFEST: u64 = 1 << 20;
    match taken {
        Ok(Snapshot { unsaved, .. }) => {
            let is_for_room =
                |it: &sidecar_snapshot::Named| matches!(it.why, Why::StoreFull | Why::DiskFull);
            unsaved.first.iter().any(is_for_room).then(|| unsaved.bytes + unsaved.bytes / 8)
        }
        Err(sidecar_snapshot::Error::NoRoom { .. }) => Some(FOR_MANIFEST),
        Err(_) => None,
    }
}
