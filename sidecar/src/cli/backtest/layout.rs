//! Separates a table from what surrounds it: titles, names, units, totals and notes.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use sidecar_core::model::text::abridged;

use super::grid::Line;
use super::number::{Written, is_missing};
use super::{Fault, MAX_QUOTED, time};

/// About how many lines are looked at to tell what a column holds.
const LINES_SAMPLED: usize = 500;
const SUMMARIES: [&str; 7] = ["total", "totals", "grand total", "sum", "average", "mean", "summe"];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Nothing,
    Text,
    Number,
    Time,
}

impl Kind {
    fn of(cell: &str) -> Self {
        match cell {
            _ if is_missing(cell) => Self::Nothing,
            _ if time::is_time(cell) => Self::Time,
            _ if Written::of(cell).is_some() => Self::Number,
            _ => Self::Text,
        }
    }
}

pub const NO_NUMBERS: &str =
    "it has no rows of numbers; give a CSV with a header and a column for each metric";

/// What most cells of each column are.
pub fn kinds(lines: &[Line]) -> Vec<Kind> {
    // Each line is searched once, and not once for every column.
    let searched = vec![OnceCell::new(); lines.len()];
    let has_data = |&row: &usize| {
        let is_data = |cell| matches!(Kind::of(cell), Kind::Number | Kind::Time);
        *searched[row].get_or_init(|| lines[row].cells().any(is_data))
    };
    // Notes above and below the table are seldom as wide as it is.
    let mut widths: Vec<usize> = lines.iter().map(Line::width).collect();
    widths.sort_unstable();
    let usual = widths.get(widths.len() / 2).copied().unwrap_or(0);
    let kind = |column| {
        let is_filled =
            |&row: &usize| lines[row].width() >= usual && !is_missing(lines[row].cell(column));
        let filled: Vec<usize> = (0..lines.len()).filter(is_filled).collect();
        let sample =
            filled.iter().copied().step_by(filled.len() / LINES_SAMPLED + 1).filter(has_data);
        let sample: Vec<Kind> = sample.map(|row| Kind::of(lines[row].cell(column))).collect();
        let count = |kind: &Kind| sample.iter().filter(|&each| each == kind).count();
        [Kind::Text, Kind::Number, Kind::Time, Kind::Nothing]
            .into_iter()
            .max_by_key(count)
            .unwrap_or(Kind::Nothing)
    };
    (0..usual).map(kind).collect()
}

/// How many of a line's cells match their column's kind, and how many do not.
fn fit(line: &Line, kinds: &[Kind]) -> (usize, usize) {
    let data =
        kinds.iter().enumerate().filter(|(_, kind)| matches!(kind, Kind::Number | Kind::Time));
    data.fold((0, 0), |(fitting, other), (column, &kind)| match Kind::of(line.cell(column)) {
        Kind::Nothing => (fitting, other),
        found if found == kind => (fitting + 1, other),
        _ => (fitting, other + 1),
    })
}

/// Removes titles, names and units from above the data, and returns the line that is most like names.
pub fn take_header<'a>(
    lines: &mut Vec<Line<'a>>,
    kinds: &[Kind],
) -> Result<Option<Line<'a>>, Fault> {
    let data = lines.iter().position(|line| {
        matches!(fit(line, kinds), (1.., 0))
            && line.width() > kinds.iter().rposition(|&kind| kind == Kind::Number).unwrap_or(0)
    });
    let data = data
        .or_else(|| lines.iter().position(|line| fit(line, kinds).0 > 0))
        .ok_or_else(|| Fault::new(NO_NUMBERS))?;
    // A metric may be named like a number, as a status code or a quantile is.
    let names_time = |line: &Line| line.cells().any(time::is_name);
    let is_heading = |line: &Line| fit(line, kinds).0 == 0 || names_time(line);
    let Some(mut last) = lines[..data].iter().rposition(is_heading) else { return Ok(None) };
    // Straight under a header, a line with a number among its words is a spoilt row and not a second header.
    let holds_number = |line: &Line| {
        line.cells().flat_map(|cell| cell.split(' ')).any(|word| Written::of(word).is_some())
    };
    if let [.., above, line] = &lines[..=last]
        && above.number() + 1 == line.number()
        && above.width() == line.width()
        && !above.cells().any(str::is_empty)
        && !holds_number(above)
        && holds_number(line)
        && !names_time(line)
    {
        last -= 1;
    }
    let likeness = |line: &Line| {
        let is_unit = |cell: &str| cell.chars().count() <= 2 || cell.starts_with(['(', '[']);
        let distinct: BTreeSet<_> = line.cells().filter(|cell| !cell.is_empty()).collect();
        (distinct.len(), names_time(line), distinct.iter().filter(|cell| !is_unit(cell)).count())
    };
    Ok(lines.drain(..=last).filter(is_heading).max_by_key(likeness))
}

pub fn is_footer(line: &Line, kinds: &[Kind]) -> bool {
    let is_summary =
        |cell: &str| SUMMARIES.contains(&cell.trim_end_matches(':').to_lowercase().as_str());
    line.cells().any(is_summary)
        || (kinds.len() > 1 && line.width() == 1 && Kind::of(line.cell(0)) == Kind::Text)
}

pub fn check_widths(lines: &[Line], header: Option<&Line>) -> Result<(), Fault> {
    let filled =
        |line: &Line| line.cells().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
    let Some(model) = header.or(lines.first()) else { return Ok(()) };
    let odd =
        lines.iter().find(|line| filled(line) > model.width() || line.width() < filled(model));
    odd.map_or(Ok(()), |line| {
        let (has, wanted) = (line.width(), model.width());
        let fix = if has > wanted {
            "quote numbers that hold a comma"
        } else {
            "complete the line or delete it"
        };
        Err(Fault::at(
            line.number(),
            format!(
                "{:?} has {has} cells, and line {} has {wanted}; {fix}",
                abridged(&line.cells().collect::<Vec<_>>().join(" | "), MAX_QUOTED),
                model.number()
            ),
        ))
    })
}
