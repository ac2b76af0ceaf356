//! Reads a profile's `snapshot`, and the `[snapshots]` table.

use super::value::{Value, above_zero, at_most, span};
use super::{Result, Section};
use crate::config::error::quoted;
use crate::config::pattern::path;
use crate::config::units::Size;
use crate::config::{SnapshotSettings, StoreSettings, bounds};

pub const SNAPSHOT: Section = Section {
    header: "[profile.snapshot]",
    keys: &["wait", "max_size", "max_file_size", "max_files", "exclude"],
};
pub const STORE: Section = Section { header: "[snapshots]", keys: &["max_size", "max_age"] };

pub fn snapshot(value: Value<'_>) -> Result<Option<SnapshotSettings>> {
    let usual = SnapshotSettings::default();
    if value.entries().is_none() {
        return Ok(value.flag()?.then_some(usual));
    }
    let table = value.table(&SNAPSHOT)?;
    let max_files = table.read("max_files", |value| value.number(1..=bounds::SNAPSHOT_FILES))?;
    Ok(Some(SnapshotSettings {
        wait: table.read("wait", span)?.unwrap_or(usual.wait),
        max_size: table.read("max_size", size)?.unwrap_or(usual.max_size),
        max_file_size: table.read("max_file_size", size)?,
        max_files: max_files.unwrap_or(usual.max_files),
        exclude: table.read("exclude", exclusions)?.unwrap_or_default(),
    }))
}

pub fn store(value: Value<'_>) -> Result<StoreSettings> {
    let (table, usual) = (value.table(&STORE)?, StoreSettings::default());
    Ok(StoreSettings {
        max_size: table.read("max_size", size)?.unwrap_or(usual.max_size),
        max_age: table.read("max_age", span)?.unwrap_or(usual.max_age),
    })
}

fn size(value: Value<'_>) -> Result<u64> {
    above_zero(value, value.parse::<Size>()?.0)
}

fn exclusions(list: Value<'_>) -> Result<Vec<String>> {
    let exclusion = |item: Value<'_>| {
        let text = item.pattern()?;
        if text.starts_with(['!', '~']) || text.trim_matches(['/', '.']).is_empty() {
            return Err(item.problem(format!(
                "{} names nothing below a mount; write it like \"node_modules\", \"*.log\" or \"/data/raw\"",
                quoted(&text)
            )));
        }
        path::patterns(&text).map_err(|why| item.problem(why))?;
        Ok(text.strip_prefix("./").map_or(text.clone(), |rest| format!("/{rest}")))
    };
    at_most(bounds::EXCLUSIONS, list, list.items())?.into_iter().map(exclusion).collect()
}
