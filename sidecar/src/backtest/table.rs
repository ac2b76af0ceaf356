//! A file's times and metrics.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::grid::{self, Line};
use super::layout::{Kind, NO_NUMBERS, check_widths, is_footer, kinds, take_header};
use super::number::{Decimal, Marks, numbers, telling_mark};
use super::{Error, Fault, time};

const LARGEST_FILE: u64 = 64 << 20;
const MOST_METRICS: usize = 256;
/// One row of metrics.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// Its time as the file has it, if it has one.
    pub time: Option<String>,
    /// That time as a number.
    pub seconds: Option<f64>,
    /// A value for each metric, where there is one.
    pub values: Vec<Option<f64>>,
}

/// The metrics of a file.
#[derive(Clone, Debug)]
pub struct Table {
    path: PathBuf,
    /// The metrics' names.
    pub names: Vec<String>,
    /// The rows, in the file's order.
    pub rows: Vec<Row>,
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
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        {
            Err(cause) => Err(Fault::new(format!("cannot be read: {cause}"))),
            Ok(size) if size as u64 > LARGEST_FILE => {
                Err(Fault::new("it is over 64 MiB; export a shorter time or fewer metrics"))
            }
            Ok(_) => Self::parse(path, &bytes, decimal),
        };
        table.map_err(|fault| Error { path: path.into(), fault })
    }

    fn parse(path: &Path, bytes: &[u8], decimal: Option<Decimal>) -> Result<Self, Fault> {
        let (mut lines, separator) = grid::read(bytes)?;
        let kinds = kinds(&lines);
        let mut notes = Vec::new();
        let header = take_header(&mut lines, &kinds)?;
        while let Some(footer) = lines.pop_if(|line| is_footer(line, &kinds)) {
            notes.push(format!("line {} is below the table, and was left out", footer.number));
        }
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
        if metrics.len() > MOST_METRICS {
            return Err(Fault::new(format!(
                "it has {} metrics; keep {MOST_METRICS} at most",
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
        for column in columns(Kind::Text) {
            check_one_series(&lines, &times, column, &name(column))?;
            notes.push(format!("the column {:?} holds text, and was left out", name(column)));
        }
        let values = metrics.iter().map(|&column| numbers(&lines, column, &name(column), marks));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let row = |(at, line): (usize, &Line)| Row {
            time: clocks
                .iter()
                .map(|&column| line.cell(column).to_owned())
                .reduce(|day, clock| format!("{day} {clock}")),
            seconds: times.get(at).copied(),
            values: values.iter().map(|column| column[at]).collect(),
        };
        let rows: Vec<Row> = lines.iter().enumerate().map(row).collect();
        let mut gaps = rows.iter().zip(&lines).filter(|(row, _)| row.values.contains(&None));
        if let Some((_, line)) = gaps.next() {
            notes.push(format!(
                "values are missing on line {} and {} more, and were not taken for zero",
                line.number,
                gaps.count()
            ));
        }
        let newest_first = time::pace(&times).is_some_and(|pace| pace < 0.0);
        Ok(Self {
            path: path.into(),
            names: metrics.into_iter().map(name).collect(),
            rows,
            newest_first,
            notes,
        })
    }

    pub(super) fn oldest_first(&self) -> impl Iterator<Item = &Row> {
        let last = self.rows.len() - 1;
        (0..=last).map(move |at| &self.rows[if self.newest_first { last - at } else { at }])
    }

    /// Where this table has each of the metrics `names`. Those that share a name are taken in order.
    pub(super) fn places_of(&self, names: &[String]) -> Result<Vec<usize>, Error> {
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

/// Refuses a table that stacks several series and tells them apart by a label, since their rows would be mixed.
fn check_one_series(lines: &[Line], times: &[f64], column: usize, name: &str) -> Result<(), Fault> {
    let distinct: BTreeSet<u64> = times.iter().map(|time| time.to_bits()).collect();
    let other = lines.iter().find(|line| line.cell(column) != lines[0].cell(column));
    match other.filter(|_| distinct.len() * 3 < times.len() * 2) {
        None => Ok(()),
        Some(line) => Err(Fault::at(
            line.number,
            format!(
                "{:?} in the column {name:?} begins a second series with the same times; give each series a column (in Grafana, \"Series joined by time\")",
                line.cell(column)
            ),
        )),
    }
}

fn counted_times(lines: &[Line], numbers: &[Option<f64>]) -> Result<Vec<f64>, Fault> {
    let unit = time::unit_of_numbers(numbers[0].unwrap_or(0.0));
    let time = |(line, number): (&Line, &Option<f64>)| {
        let seconds = number.ok_or_else(|| {
            Fault::at(line.number, "the time is missing; fill it in or delete the line".into())
        })? * unit;
        // A fraction of a day is seldom saved with enough digits to hit the second.
        Ok(if unit > 1.0 { seconds.round() } else { seconds })
    };
    lines.iter().zip(numbers).map(time).collect()
}
