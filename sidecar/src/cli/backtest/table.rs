//! A file's times and metrics.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use sidecar_core::model::text::abridged;

use super::grid::{Grid, Line};
use super::layout::{Kind, NO_NUMBERS, check_widths, is_footer, kinds, take_header};
use super::number::{Decimal, Marks, numbers, telling_mark};
use super::texts::Texts;
use super::{Error, Fault, MAX_QUOTED, time};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_METRICS: usize = 256;

/// The metrics of a file, with its rows in the file's order.
#[derive(Clone, Debug)]
pub struct Table {
    path: PathBuf,
    /// The metrics' names.
    pub names: Vec<String>,
    /// Each metric's values. A gap is NaN.
    columns: Vec<Vec<f64>>,
    /// Each row's time as the file has it, and as a number. Both are empty if it has none.
    times: Texts,
    seconds: Vec<f64>,
    /// Whether time runs backwards in the file.
    pub newest_first: bool,
    /// What was left out, for the user to check.
    pub notes: Vec<String>,
}

impl Table {
    /// Reads a file. Its decimal mark is worked out, unless it is given.
    pub fn read(path: &Path, decimal: Option<Decimal>) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        let table = match File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        {
            Err(cause) => Err(Fault::new(format!("cannot be read: {cause}"))),
            Ok(size) if size as u64 > MAX_FILE_BYTES => {
                Err(Fault::new("it is over 64 MiB; export a shorter time or fewer metrics"))
            }
            Ok(_) => Grid::read(bytes).and_then(|grid| Self::parse(path, &grid, decimal)),
        };
        table.map_err(|fault| Error { path: path.into(), fault })
    }

    fn parse(path: &Path, grid: &Grid, decimal: Option<Decimal>) -> Result<Self, Fault> {
        let (mut lines, separator) = (grid.lines(), grid.separator);
        let kinds = kinds(&lines);
        let mut notes = Vec::new();
        let header = take_header(&mut lines, &kinds)?;
        let end =
            lines.iter().rposition(|line| !is_footer(line, &kinds)).map_or(0, |last| last + 1);
        notes.extend(match &lines[end..] {
            [] => None,
            [only] => Some(format!("line {} is below the table, and was left out", only.number())),
            [first, .., last] => Some(format!(
                "lines {} to {} are below the table, and were left out",
                first.number(),
                last.number()
            )),
        });
        lines.truncate(end);
        check_widths(&lines, header.as_ref())?;
        let name = |column| match header.as_ref().map_or("", |header| header.cell(column)) {
            "" => format!("column {}", column + 1),
            name => name.to_owned(),
        };
        let columns =
            |kind| (0..kinds.len()).filter(|&column| kinds[column] == kind).collect::<Vec<_>>();
        let (mut clocks, mut metrics) = (columns(Kind::Time), columns(Kind::Number));
        // A second time column is of use only where the first has the date and it has the time of day.
        let split = clocks.len() > 1
            && lines.first().is_some_and(|line| {
                !line.cell(clocks[0]).contains(':') && line.cell(clocks[1]).contains(':')
            });
        clocks.truncate(if split { 2 } else { 1 });
        let counted: Vec<_> =
            metrics.extract_if(.., |column| time::is_name(&name(*column))).collect();
        metrics.retain(|&column| {
            !header.as_ref().is_some_and(|header| {
                header.cell(column).is_empty() && numbers_rows(&lines, column)
            })
        });
        if lines.is_empty() || metrics.is_empty() {
            return Err(Fault::new(NO_NUMBERS));
        }
        if metrics.len() > MAX_METRICS {
            return Err(Fault::new(format!(
                "it has {} metrics; keep {MAX_METRICS} at most",
                metrics.len()
            )));
        }
        let marks = Marks { given: decimal, elsewhere: telling_mark(&lines, &metrics), separator };
        let times = match (&clocks[..], counted.first()) {
            ([], None) => Vec::new(),
            ([], Some(&column)) => {
                clocks.push(column);
                counted_times(&lines, &numbers(&lines, column, &name(column), marks)?)?
            }
            _ => time::read(&lines, &clocks)?,
        };
        let has_repeats = LazyCell::new(|| has_repeats(&times));
        for column in columns(Kind::Text) {
            let name = abridged(&name(column), MAX_QUOTED).into_owned();
            if *has_repeats {
                check_one_series(&lines, column, &name)?;
            }
            notes.push(format!("the column {name:?} holds text, and was left out"));
        }
        for column in columns(Kind::Nothing) {
            if let Some(name) =
                header.map(|header| header.cell(column)).filter(|name| !name.is_empty())
            {
                let name = abridged(name, MAX_QUOTED);
                notes.push(format!("the column {name:?} has no numbers, and was left out"));
            }
        }
        let values = metrics.iter().map(|&column| numbers(&lines, column, &name(column), marks));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let mut written = Texts::default();
        for line in &lines {
            match clocks[..] {
                [] => break,
                [day, clock] => written.push(&format!("{} {}", line.cell(day), line.cell(clock))),
                [column, ..] => written.push(line.cell(column)),
            }
        }
        written.shrink_to_fit();
        let mut gaps =
            (0..lines.len()).filter(|&row| values.iter().any(|column| column[row].is_nan()));
        if let Some(row) = gaps.next() {
            notes.push(format!(
                "values are missing on line {} and {} more, and were not taken for zero",
                lines[row].number(),
                gaps.count()
            ));
        }
        let newest_first = time::pace(&times).is_some_and(|pace| pace < 0.0);
        Ok(Self {
            path: path.into(),
            names: metrics.into_iter().map(name).collect(),
            columns: values,
            times: written,
            seconds: times,
            newest_first,
            notes,
        })
    }

    /// How many rows it has, which is one at least.
    pub fn rows(&self) -> usize {
        self.columns[0].len()
    }

    /// A metric's value in a row, unless there is a gap.
    pub fn value(&self, row: usize, metric: usize) -> Option<f64> {
        Some(self.columns[metric][row]).filter(|value| !value.is_nan())
    }

    /// A row's time as the file has it, if the file has times.
    pub fn time(&self, row: usize) -> Option<&str> {
        self.times.get(row)
    }

    /// That time as a number.
    pub fn seconds(&self, row: usize) -> Option<f64> {
        self.seconds.get(row).copied()
    }

    pub(super) fn oldest_first(&self) -> impl Iterator<Item = usize> {
        let last = self.rows() - 1;
        (0..=last).map(move |row| if self.newest_first { last - row } else { row })
    }

    /// The column index of each of the metrics `names`. Metrics that share a name are matched in order.
    pub(super) fn columns_of(&self, names: &[String]) -> Result<Vec<usize>, Error> {
        let mut taken = BTreeSet::new();
        let place = |name: &String| {
            let found = (0..self.names.len()).find(|&at| {
                self.names[at].to_lowercase() == name.to_lowercase() && taken.insert(at)
            });
            let what =
                || format!("it has no numbers for {name:?}; train on a file with the same columns");
            found.ok_or_else(|| Error { path: self.path.clone(), fault: Fault::new(what()) })
        };
        names.iter().map(place).collect()
    }
}

/// Whether the column only counts the rows, as the index of a data frame does.
fn numbers_rows(lines: &[Line], column: usize) -> bool {
    (0..2).any(|first: usize| {
        lines.iter().zip(first..).all(|(line, count)| line.cell(column).parse() == Ok(count))
    })
}

/// Whether over a third of the times have come before.
fn has_repeats(times: &[f64]) -> bool {
    let mut distinct = times.to_vec();
    distinct.sort_unstable_by(f64::total_cmp);
    distinct.dedup();
    distinct.len() * 3 < times.len() * 2
}

/// Refuses a table that stacks several series and tells them apart by a label, since their rows would be mixed.
fn check_one_series(lines: &[Line], column: usize, name: &str) -> Result<(), Fault> {
    match lines.iter().find(|line| line.cell(column) != lines[0].cell(column)) {
        None => Ok(()),
        Some(line) => Err(Fault::at(
            line.number(),
            format!(
                "{:?} in the column {name:?} begins a second series with the same times; give each series a column (in Grafana, \"Series joined by time\")",
                abridged(line.cell(column), MAX_QUOTED)
            ),
        )),
    }
}

fn counted_times(lines: &[Line], numbers: &[f64]) -> Result<Vec<f64>, Fault> {
    let unit = time::unit_of_numbers(numbers[0]);
    let time = |(line, number): (&Line, &f64)| {
        let seconds = Some(*number).filter(|number| !number.is_nan()).ok_or_else(|| {
            Fault::at(line.number(), "the time is missing; fill it in or delete the line".into())
        })? * unit;
        // A fraction of a day is seldom saved with enough digits to hit the second.
        Ok(if unit > 1.0 { seconds.round() } else { seconds })
    };
    lines.iter().zip(numbers).map(time).collect()
}
