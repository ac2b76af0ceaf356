//! What `sidecar snapshot`, `diff` and `undo` ask of the daemon.

use std::time::Duration;

use sidecar_core::model::{CgroupId, RunState};
use tokio::sync::oneshot;

use crate::api::Writer;
use crate::api::control::Reply;
use crate::enforce::Paused;
use crate::kernel;
use crate::snapshot::path_text;
use crate::watcher::Watcher;

const TIME_TO_LOG: Duration = Duration::from_secs(1);

/// Takes a snapshot of the sandbox in `cgroup`, and answers when that is over.
pub fn take(watcher: &mut Watcher, cgroup: CgroupId, by: String, reply: oneshot::Sender<Reply>) {
    let Watcher { registry, snapshots, replies, .. } = watcher;
    let Some(sandbox) = registry.get(cgroup) else { return };
    let why = match snapshots.mounts(sandbox, registry) {
        Some(mounts) if !mounts.is_empty() => {
            snapshots.ask(sandbox, mounts, by, replies.add(reply));
            return watcher.look_at(cgroup, kernel::now());
        }
        Some(_) => "it has no writable host mount or work folder",
        None => "its engine has not said which folders it mounts",
    };
    let _ = reply.send(Reply::Refused(format!("cannot save {}: {why}", sandbox.description.name)));
}

/// The ids of the sandboxes of whose snapshot or end the store has yet to learn.
pub fn unsettled(Watcher { registry, snapshots, .. }: &Watcher) -> impl Iterator<Item = &String> {
    let ending =
        registry.sandboxes().filter(|it| it.removed().is_some() && snapshots.follows(it.id));
    snapshots.busy().chain(ending.map(|it| &it.description.id))
}

/// Lists the [`writers`]. The caller goes on to read the log, so that first gets the commands so far.
pub fn answer_once_logged(watcher: &mut Watcher, reply: oneshot::Sender<Reply>) {
    let writers = writers(watcher);
    watcher.apply_effects();
    let written = tokio::time::timeout(TIME_TO_LOG, watcher.outputs.written());
    tokio::spawn(async move { drop((written.await, reply.send(writers))) });
}

/// The sandboxes that have processes, and the ids of the unsettled ones.
fn writers(watcher: &mut Watcher) -> Reply {
    let now = kernel::now();
    watcher.registry.cgroups().into_iter().for_each(|id| watcher.look_at(id, now));
    let Watcher { registry, snapshots, pipeline, hierarchy, .. } = &*watcher;
    let watched = registry.sandboxes().map(|sandbox| {
        let mounts = snapshots.mounts(sandbox, registry).unwrap_or_default();
        Writer {
            id: sandbox.description.id.clone(),
            name: sandbox.description.name.clone(),
            state: if sandbox.removed().is_some() { RunState::Stopped } else { sandbox.state },
            folders: mounts.iter().map(|mount| path_text(&mount.host)).collect(),
            destructive: pipeline.destructive_command(sandbox.id, now).map(|it| it.line),
        }
    });
    let dormant = pipeline.idle_dormant();
    let dormant = dormant.map(|one| Writer::of_contained(one, Paused::from(one).look(hierarchy)));
    Reply::Writers {
        writers: watched.chain(dormant).filter(|one| one.state != RunState::Stopped).collect(),
        unsettled: unsettled(watcher).cloned().collect(),
    }
}
