//! What the report's tables share: times relative to the trip, and the folding of rows far from it.

use jiff::Timestamp;
use sidecar_core::model::text::{counted, number, span};

use super::incident::{Incident, Sample};

/// How many rows are shown at the start, before the trip, and after it. The rest are folded.
const FIRST: usize = 2;
const BEFORE: usize = 10;
const AFTER: usize = 5;

/// What a row is made from.
pub struct Item<T> {
    pub time: Timestamp,
    pub cells: T,
    /// Whether this is the event that caused the trip.
    pub marked: bool,
}

pub struct Row<T> {
    pub time: Timestamp,
    /// The time relative to the trip.
    pub offset: String,
    pub class: String,
    pub cells: T,
    pub marked: bool,
}

pub struct Table<T> {
    pub rows: Vec<Row<T>>,
    /// How many records the table covers, in words.
    pub count: String,
    /// How many rows are folded, if any are.
    pub folded: Option<String>,
}

impl<T> Table<T> {
    /// A table of `items`, which were made from `sample`.
    pub fn new(incident: &Incident, sample: &Sample, items: Vec<Item<T>>) -> Self {
        let zero = incident.zero();
        let trip = items.iter().rposition(|item| item.time <= zero).map_or(0, |last| last + 1);
        let near = trip.saturating_sub(BEFORE)..trip + AFTER;
        let (mut rows, mut folded, mut follows_fold) = (Vec::new(), 0, false);
        for (index, Item { time, cells, marked }) in items.into_iter().enumerate() {
            let is_folded = !marked && index >= FIRST && !near.contains(&index);
            let classes = [
                (marked, "marked"),
                (is_folded, "folded"),
                (follows_fold && !is_folded, "skipped"),
            ];
            rows.push(Row {
                time,
                offset: offset(time, zero),
                class: chosen(classes).join(" "),
                cells,
                marked,
            });
            folded += u32::from(is_folded);
            follows_fold = is_folded;
        }
        Self { rows, count: count(sample), folded: (folded > 0).then(|| number(folded.into())) }
    }

    /// Moves the marked row to the top.
    pub fn lead_with_marked(&mut self) {
        if let Some(place) = self.rows.iter().position(|row| row.marked) {
            self.rows[..=place].rotate_right(1);
            self.rows[0].class = "marked lead".into();
        }
    }
}

/// The words whose flag is set.
pub fn chosen<const N: usize>(words: [(bool, &'static str); N]) -> Vec<&'static str> {
    words.into_iter().filter(|&(is_set, _)| is_set).map(|(_, word)| word).collect()
}

fn count(sample: &Sample) -> String {
    let (total, kept) = (sample.total, sample.records().len());
    let mut count = counted(total as u64, "record", "records");
    if kept < total {
        let kept = number(kept as f64);
        count += &format!(", of which the first and those nearest the trip are here ({kept})");
    }
    count
}

fn offset(time: Timestamp, zero: Timestamp) -> String {
    let apart = time.duration_since(zero);
    if apart.is_zero() {
        return "0".into();
    }
    format!("{}{}", if apart.is_negative() { '−' } else { '+' }, span(apart.unsigned_abs()))
}
