//! How the commands show snapshots, changes, and paths that are left out.

use std::io::{self, Write};

use jiff::Timestamp;
use serde_json::{Value, json};
use sidecar_core::model::text::printable;
use sidecar_snapshot::{Named, Snapshot};

use crate::output::journal::read::ChangeRow;
use crate::snapshot::{path_text, record_of};

pub fn snapshot_json(snapshot: &Snapshot) -> Value {
    let mut value = json!(record_of(snapshot, None));
    value["time"] = json!(Timestamp::try_from(snapshot.time).ok());
    value["reason"] = json!(snapshot.reason);
    value["sandbox"] = json!({ "id": snapshot.owner.id, "name": snapshot.owner.name });
    value
}

pub fn named_json(Named { path, why }: &Named) -> Value {
    json!({ "path": path_text(path), "why": why.to_string() })
}

/// Writes a line that starts with `verb`.
pub fn write_change(out: &mut impl Write, verb: &str, row: &ChangeRow) -> io::Result<()> {
    let author = row.author().map(|author| format!("  {author}")).unwrap_or_default();
    writeln!(out, "  {verb:8} {}{}", printable(&row.label()), printable(&author))
}

pub fn write_named(
    out: &mut impl Write,
    verb: &str,
    Named { path, why }: &Named,
) -> io::Result<()> {
    writeln!(out, "  {verb:8} {}: {why}", printable(&path_text(path)))
}
