//! Reads a table of metrics as Grafana or a spreadsheet saved it, and scores it with the live detectors.

pub(super) mod command;
mod grid;
mod layout;
mod number;
mod table;
mod texts;
mod time;

use std::path::PathBuf;
use std::time::Duration;

pub use number::Decimal;
use sidecar_core::config::Algorithm;
use sidecar_core::detect::learned::{Score, Scorer};
pub use table::Table;

/// How many of the first intervals between rows are used to find the usual interval.
const STEPS_SAMPLED: usize = 64;
/// The most characters of a file that a message quotes.
const MAX_QUOTED: usize = 200;

/// What is wrong with a file, where, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{}{}: {}", path.display(), fault.line.map(|line| format!(":{line}")).unwrap_or_default(), fault.what)]
pub struct Error {
    path: PathBuf,
    fault: Fault,
}

#[derive(Debug)]
struct Fault {
    line: Option<usize>,
    what: String,
}

impl Fault {
    fn new(what: impl Into<String>) -> Self {
        Self { line: None, what: what.into() }
    }

    fn at(line: usize, what: String) -> Self {
        Self { line: Some(line), what }
    }
}

/// The score of each row of `table`, in the file's order, each from the rows of `train` and the rows earlier in time.
pub fn score(
    table: &Table,
    train: Option<Table>,
    detector: Algorithm,
) -> Result<Vec<Score>, Error> {
    let mut scorer = Scorer::new(detector, &table.names);
    let mut step = RowInterval::default();
    let mut push = |table: &Table, metrics: &[usize], row: usize| {
        let values: Vec<_> = metrics.iter().map(|&metric| table.value(row, metric)).collect();
        scorer.push(&values, step.after(table.seconds(row)))
    };
    if let Some(train) = train {
        let metrics = train.columns_of(&table.names)?;
        train.oldest_first().for_each(|row| drop(push(&train, &metrics, row)));
    }
    let metrics: Vec<usize> = (0..table.names.len()).collect();
    let mut scores: Vec<_> = table.oldest_first().map(|row| push(table, &metrics, row)).collect();
    if table.newest_first {
        scores.reverse();
    }
    Ok(scores)
}

/// The usual time from row to row, as far as the rows so far show it.
#[derive(Default)]
struct RowInterval {
    last: Option<f64>,
    sorted: Vec<Duration>,
}

impl RowInterval {
    fn after(&mut self, seconds: Option<f64>) -> Option<Duration> {
        let since =
            seconds.zip(self.last).map(|(now, last)| now - last).filter(|&since| since > 0.0);
        let since = since.and_then(|since| Duration::try_from_secs_f64(since).ok());
        if let Some(since) = since.filter(|_| self.sorted.len() < STEPS_SAMPLED) {
            self.sorted.insert(self.sorted.partition_point(|&step| step < since), since);
        }
        self.last = seconds;
        self.sorted.get(self.sorted.len() / 2).copied()
    }
}
