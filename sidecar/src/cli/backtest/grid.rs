//! From a file's bytes to lines of cells, whatever its encoding, line ends and separator.

use std::collections::BTreeMap;

use encoding_rs::{UTF_8, WINDOWS_1252};
use sidecar_core::model::text::number;

use super::Fault;
use super::texts::Texts;

/// In rising order of preference where two fit equally, since a comma may be a decimal mark.
const SEPARATORS: [u8; 4] = *b",|;\t";
const LINES_SAMPLED: usize = 200;
const BYTES_SAMPLED: usize = 4 << 20;
/// With the file's size, these bounds keep a backtest and its training file under 1 GiB of memory.
const MAX_LINES: usize = 4_000_000;
const MAX_CELLS: usize = 16_000_000;
/// As in a spreadsheet.
const MAX_COLUMNS: usize = 16_384;
const MAX_CELL_BYTES: usize = 64 << 10;

/// The lines of a file that are not blank, with their cells trimmed.
pub struct Grid {
    cells: Texts,
    /// Each line's number, and how many cells it has.
    lines: Vec<(u32, u32)>,
    pub separator: u8,
}

/// One line of a [`Grid`].
#[derive(Clone, Copy)]
pub struct Line<'a> {
    cells: &'a Texts,
    first: u32,
    width: u32,
    number: u32,
}

impl<'a> Line<'a> {
    pub fn number(&self) -> usize {
        self.number as usize
    }

    pub fn width(&self) -> usize {
        self.width as usize
    }

    pub fn cell(&self, column: usize) -> &'a str {
        let cell = self.cells.get(self.first as usize + column);
        cell.filter(|_| column < self.width()).unwrap_or_default()
    }

    pub fn cells(self) -> impl DoubleEndedIterator<Item = &'a str> + ExactSizeIterator {
        (0..self.width()).map(move |column| self.cell(column))
    }
}

impl Grid {
    pub fn read(bytes: Vec<u8>) -> Result<Self, Fault> {
        let mut text = decode(bytes)?;
        if text.contains('\r') {
            text = text.replace("\r\n", "\n");
            text = text.replace('\r', "\n");
        }
        let text = text.trim_start_matches('\u{feff}');
        let first = text.lines().next().unwrap_or_default().trim_matches('"');
        let declared = first.strip_prefix("sep=").and_then(|rest| rest.bytes().next());
        let separator = declared
            .filter(u8::is_ascii)
            .unwrap_or_else(|| guess_separator(&text[..text.floor_char_boundary(BYTES_SAMPLED)]));
        let too_many = |most: usize, what: &str| {
            let most = number(most as f64);
            Fault::new(format!("it has over {most} {what}; export a shorter time or fewer metrics"))
        };
        // The reader holds a whole line at once, however many cells it has.
        if memchr::memchr_iter(separator, text.as_bytes()).count() > MAX_CELLS {
            return Err(too_many(MAX_CELLS, "cells"));
        }
        let mut grid = Self { cells: Texts::default(), lines: Vec::new(), separator };
        for (line, record) in records(text, separator) {
            check_size(line, &record)?;
            if grid.lines.len() == MAX_LINES {
                return Err(too_many(MAX_LINES, "lines"));
            }
            if grid.cells.len() + record.len() > MAX_CELLS {
                return Err(too_many(MAX_CELLS, "cells"));
            }
            record.iter().for_each(|cell| grid.cells.push(trimmed(cell)));
            grid.lines.push((line as u32, record.len() as u32));
        }
        grid.cells.shrink_to_fit();
        Ok(grid)
    }

    pub fn lines(&self) -> Vec<Line<'_>> {
        let mut next = 0;
        let line = |&(number, width): &(u32, u32)| {
            next += width;
            Line { cells: &self.cells, first: next - width, width, number }
        };
        self.lines.iter().map(line).collect()
    }
}

fn check_size(line: usize, record: &csv::StringRecord) -> Result<(), Fault> {
    let what = if record.len() > MAX_COLUMNS {
        let (has, most) = (number(record.len() as f64), number(MAX_COLUMNS as f64));
        format!("the line has {has} cells, and {most} is the most; give each time a line")
    } else if record.iter().any(|cell| cell.len() > MAX_CELL_BYTES) {
        "a cell of over 64 KiB begins here; close its quote, or remove its column".into()
    } else {
        return Ok(());
    };
    Err(Fault::at(line, what))
}

fn decode(bytes: Vec<u8>) -> Result<String, Fault> {
    // A BOM overrides this. Under the wrong Windows code page, only names can come out wrong.
    let assumed = if str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 };
    let (text, ..) = assumed.decode(&bytes);
    if text.contains('\0') {
        return Err(Fault::new(
            "this is not text; unpack it if it is an archive, or save it as CSV if it is a workbook",
        ));
    }
    Ok(text.into_owned())
}

/// The separator that splits the most lines into the same number of cells.
fn guess_separator(text: &str) -> u8 {
    let agreement = |&separator: &u8| {
        let (mut widths, mut total) = (BTreeMap::new(), 0);
        for (_, record) in records(text, separator).take(LINES_SAMPLED) {
            total += 1;
            if record.len() > 1 {
                *widths.entry(record.len()).or_insert(0) += 1;
            }
        }
        widths.into_values().max().filter(|&most| most * 2 > total).unwrap_or(0)
    };
    SEPARATORS
        .into_iter()
        .filter(|separator| agreement(separator) > 0)
        .max_by_key(agreement)
        .unwrap_or(b',')
}

fn trimmed(cell: &str) -> &str {
    cell.trim().trim_matches('"')
}

/// The records that are neither blank nor markup, each with the number of its line.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (usize, csv::StringRecord)> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    let mut reader = builder.from_reader(text.as_bytes());
    // The reader's own iterator would give every record the room that the longest has needed.
    let next = move || {
        let mut record = csv::StringRecord::with_capacity(64, 8);
        // A flexible reader of valid text has no errors to give.
        reader.read_record(&mut record).ok()?.then_some(record)
    };
    let numbered = |record: csv::StringRecord| {
        // The reader gives the place where it began to look, which is before any blank lines.
        let (line, byte) =
            record.position().map_or((0, 0), |at| (at.line() as usize, at.byte() as usize));
        let blank = text.as_bytes()[byte..].iter().take_while(|&&byte| byte == b'\n').count();
        (line + blank, record)
    };
    let has_content = |record: &csv::StringRecord| {
        let first = trimmed(record.get(0).unwrap_or_default());
        !["```", "sep=", "# "].iter().any(|start| first.starts_with(start))
            && record.iter().any(|cell| !trimmed(cell).is_empty())
    };
    std::iter::from_fn(next).filter(has_content).map(numbered)
}
