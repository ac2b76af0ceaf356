//! The report's account of how the sandbox's host folders differ from their snapshot. It holds no contents.

use std::path::Path;

use jiff::Timestamp;
use sidecar_core::model::text::{abridged, number};

use crate::output::journal::read::{Authors, ChangeRow, count_changes};
use crate::snapshot::{Catalog, host_of, record_of};

const MAX_ROWS: usize = 500;
const MAX_PATH_CHARS: usize = 600;
/// How many rows are not folded.
const IN_VIEW: usize = 12;

/// The section on changes.
#[derive(Default)]
pub struct ChangesSection {
    pub counts: String,
    pub rows: Vec<ChangeCells>,
    /// How many rows are folded, if any are.
    pub folded: Option<String>,
    pub note: String,
}

pub struct ChangeCells {
    pub class: &'static str,
    pub change: &'static str,
    pub label: String,
    pub author: String,
}

impl ChangesSection {
    /// The section on the sandbox `id`, which the log says had a snapshot.
    pub fn new(state_dir: &Path, id: &str) -> Self {
        let failed =
            |why| Self { note: format!("They are not known: {why:#}."), ..Self::default() };
        Self::compare(state_dir, id).unwrap_or_else(failed)
    }

    fn compare(state_dir: &Path, id: &str) -> anyhow::Result<Self> {
        let catalog = Catalog::open(state_dir)?;
        let found = catalog.as_ref().and_then(|it| Some((&it.store, it.latest(id)?)));
        let (store, snapshot) =
            found.ok_or_else(|| anyhow::anyhow!("the store has no snapshot of it"))?;
        let (diff, time) = (
            store.diff(snapshot, &host_of(&snapshot.mounts), &[])?,
            Timestamp::try_from(snapshot.time)?,
        );
        let authors = Authors::gather(state_dir, id, time)?;
        let cells = |(place, change)| {
            let row = ChangeRow::new(&change, &authors);
            ChangeCells {
                class: if place < IN_VIEW { "" } else { "folded" },
                change: row.change,
                label: abridged(&row.label(), MAX_PATH_CHARS).into(),
                author: row.author().unwrap_or_default(),
            }
        };
        let rows: Vec<_> = diff.changes().take(MAX_ROWS).enumerate().map(cells).collect();
        let mut note = format!(
            "The host's files now, against the snapshot of {}, which {}. This is not part of the signed log.",
            time.strftime("%Y-%m-%d %H:%M:%S UTC"),
            record_of(snapshot, None).describe()
        );
        if rows.len() == MAX_ROWS {
            note += &format!(" These are the first {MAX_ROWS}; `sidecar diff` lists all.");
        }
        let folded = (rows.len() > IN_VIEW).then(|| number((rows.len() - IN_VIEW) as f64));
        Ok(Self { counts: count_changes(diff.changes()), rows, folded, note })
    }
}
