//! Warns of a snapshot that is late, partial or missing, and keeps the latest for the status.

use crate::detect::detector::{Context, Detector, DetectorStatus};
use crate::detect::input::Input;
use crate::model::{Finding, Level, SnapshotRecord, SnapshotState};

#[derive(Default)]
pub struct SnapshotFaults {
    latest: Option<Box<SnapshotRecord>>,
}

impl Detector for SnapshotFaults {
    fn observe(&mut self, input: Input<'_>, _: &mut Context<'_>) -> Vec<Finding> {
        let Input::Snapshot(snapshot) = input else { return Vec::new() };
        let before = self.latest.replace(Box::new(snapshot.clone()));
        let is_newly_late = snapshot.late && !before.is_some_and(|before| before.late);
        Vec::from_iter(finding(snapshot, is_newly_late).filter(|_| !snapshot.inherited))
    }

    fn status(&self, status: &mut DetectorStatus) {
        status.snapshot = self.latest.as_deref().cloned();
    }
}

fn finding(snapshot: &SnapshotRecord, is_newly_late: bool) -> Option<Finding> {
    let (name, what, expected) = match snapshot.state {
        SnapshotState::Saving | SnapshotState::Complete if is_newly_late => (
            "snapshot.late",
            "runs, and its snapshot is late",
            "expected its files to be saved first, since what it changes before that cannot be undone",
        ),
        SnapshotState::Partial => (
            "snapshot.partial",
            "has a partial snapshot",
            "expected every file to be saved or named under `exclude`, since an undo cannot bring back the rest",
        ),
        SnapshotState::Failed => (
            "snapshot.failed",
            "has no snapshot",
            "expected one, so that its changes can be undone",
        ),
        SnapshotState::Saving | SnapshotState::Complete => return None,
    };
    let seen = format!("{what}: {}", snapshot.problem.as_deref().unwrap_or_default());
    Some(Finding::new(Level::Warning, name, seen, expected).immediate())
}
