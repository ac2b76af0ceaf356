//! Puts what the store says into records and words.

use std::collections::BTreeMap;

use sidecar_core::model::text::{abridged, number};
use sidecar_core::model::{SnapshotRecord, SnapshotState};
use sidecar_snapshot::{Named, Paths, Reason, Snapshot};

use super::path_text;

/// The most paths that a sentence names for each reason, and the most characters of each.
const MAX_NAMED: usize = 3;
const MAX_CHARS: usize = 200;

/// The record of a finished snapshot.
pub fn record_of(snapshot: &Snapshot, by: Option<String>) -> SnapshotRecord {
    let (unsaved, folders) = (&snapshot.unsaved, snapshot.mounts.iter());
    let was_found = snapshot.reason == Reason::Found;
    let problems = [
        was_found.then(|| "the sandbox had begun before the daemon knew of it".into()),
        (unsaved.count > 0).then(|| format!("it lacks {}", describe_paths(unsaved))),
    ];
    let problems: Vec<String> = problems.into_iter().flatten().collect();
    SnapshotRecord {
        state: if unsaved.count == 0 { SnapshotState::Complete } else { SnapshotState::Partial },
        id: Some(snapshot.id.clone()),
        files: snapshot.files,
        bytes: snapshot.bytes,
        bytes_added: snapshot.bytes_added,
        unsaved: unsaved.count,
        duration: snapshot.duration.as_secs_f64(),
        late: was_found || snapshot.late && unsaved.count > 0,
        problem: (!problems.is_empty()).then(|| problems.join(", and ")),
        ..SnapshotRecord::begun(folders.map(|mount| path_text(&mount.host)).collect(), by)
    }
}

/// Such as `/a and /b (the snapshot reached its size limit), and 12 more`.
fn describe_paths(paths: &Paths) -> String {
    let mut by_reason = BTreeMap::<String, Vec<String>>::new();
    for Named { path, why } in &paths.first {
        let named = by_reason.entry(why.to_string()).or_default();
        named.extend(
            (named.len() < MAX_NAMED).then(|| abridged(&path_text(path), MAX_CHARS).into()),
        );
    }
    let rest = paths.count - by_reason.values().map(|named| named.len() as u64).sum::<u64>();
    let parts = by_reason.iter().map(|(why, named)| format!("{} ({why})", named.join(", ")));
    let rest = (rest > 0).then(|| format!("and {} more", number(rest as f64)));
    parts.chain(rest).collect::<Vec<_>>().join(", ")
}
