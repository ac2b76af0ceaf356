//! Times as people and dashboards write them. Only their order and the step between them are used.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use sidecar_core::model::text::abridged;

use super::grid::Line;
use super::{Fault, MAX_QUOTED};

const DAY: f64 = 86_400.0;
const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// Whether a column of this name holds times, even if they are written as numbers.
pub fn is_name(name: &str) -> bool {
    let name = name.to_lowercase();
    let name = name.split(['(', '[']).next().unwrap_or_default().trim_matches([' ', '_', '@']);
    let name = ["_ms", "_s", "_ns"].iter().find_map(|unit| name.strip_suffix(unit)).unwrap_or(name);
    ["time", "timestamp", "time stamp", "date", "datetime", "date_time", "ts", "epoch", "unix_time"]
        .contains(&name)
}

/// Whether a cell is a date, a time of day, or both.
pub fn is_time(cell: &str) -> bool {
    seconds(cell, true).or_else(|| seconds(cell, false)).is_some()
}

/// The time of each line. Where a date and a time of day have a column each, `columns` holds both.
pub fn read(lines: &[Line], columns: &[usize]) -> Result<Vec<f64>, Fault> {
    let all = |day_first: bool| {
        let cell = |line: &Line, cell: &str| {
            let what = || {
                let cell = abridged(cell, MAX_QUOTED);
                format!(
                    "{cell:?} is not a time like those of the other rows; write it like 2026-01-31 10:00:00"
                )
            };
            seconds(cell, day_first).ok_or_else(|| Fault::at(line.number(), what()))
        };
        let time = |line: &Line| columns.iter().map(|&column| cell(line, line.cell(column))).sum();
        lines.iter().map(time).collect::<Result<Vec<f64>, Fault>>()
    };
    let (day_first, month_first) = match (all(true), all(false)) {
        (Ok(day_first), Ok(month_first)) => (day_first, month_first),
        (Ok(times), Err(_)) | (Err(_), Ok(times)) => return Ok(times),
        (Err(one), Err(other)) => return Err(if one.line > other.line { one } else { other }),
    };
    let Some(differing) = day_first.iter().zip(&month_first).position(|(one, other)| one != other)
    else {
        return Ok(day_first);
    };
    if pace(&day_first) == pace(&month_first) {
        return Ok(day_first);
    }
    let line = &lines[differing];
    let what = format!(
        "{:?} could have the day or the month first; save dates like 2026-01-31",
        line.cell(columns[0])
    );
    Err(Fault::at(line.number(), what))
}

/// The median step from one time to the next that differs, which is negative where the newest comes first.
pub fn pace(times: &[f64]) -> Option<f64> {
    let mut steps: Vec<f64> =
        times.windows(2).map(|pair| pair[1] - pair[0]).filter(|&step| step != 0.0).collect();
    steps.sort_by(f64::total_cmp);
    steps.get(steps.len() / 2).copied()
}

/// The seconds in one unit of a column of numbers that begins with `first`: a spreadsheet's days, or Unix time.
pub fn unit_of_numbers(first: f64) -> f64 {
    match first {
        25_000.0..80_000.0 => DAY,
        1e17.. => 1e-9,
        1e14.. => 1e-6,
        1e11.. => 1e-3,
        _ => 1.0,
    }
}

fn seconds(cell: &str, day_first: bool) -> Option<f64> {
    if !cell.contains([':', '-', '/', ' ']) && cell.matches('.').count() != 2 {
        return None;
    }
    if let Ok(instant) = cell.parse::<Timestamp>() {
        return Some(instant.as_duration().as_secs_f64());
    }
    let since_epoch = |time: DateTime| {
        time.duration_since(DateTime::constant(1970, 1, 1, 0, 0, 0, 0)).as_secs_f64()
    };
    if let Ok(time) = cell.parse() {
        return Some(since_epoch(time));
    }
    let Some(colon) = cell.find(':') else {
        return Some(since_epoch(date(cell, day_first)?.into()));
    };
    let (day, clock) =
        cell.split_at(cell[..colon].trim_end_matches(|c: char| c.is_ascii_digit()).len());
    let day = if day.is_empty() {
        Date::constant(1970, 1, 1)
    } else {
        date(day.trim_end_matches('T'), day_first)?
    };
    Some(since_epoch(day.to_datetime(time_of_day(clock)?)))
}

fn time_of_day(text: &str) -> Option<Time> {
    let text =
        text.trim_end_matches("UTC").trim_end_matches("GMT").replace(char::is_whitespace, "");
    let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"];
    formats.iter().find_map(|format| Time::strptime(format, &text).ok())
}

fn date(text: &str, day_first: bool) -> Option<Date> {
    let parts: Vec<&str> =
        text.split(['/', '.', '-', ' ', ',']).filter(|part| !part.is_empty()).collect();
    let named = |part: &str| MONTHS.iter().position(|month| part.to_lowercase().starts_with(month));
    let (year, month, day) = match parts[..] {
        [year, month, day] if year.len() == 4 && named(year).is_none() => (year, month, day),
        [month, day, year] if named(month).is_some() => (year, month, day),
        [day, month, year] if day_first || named(month).is_some() || text.contains('.') => {
            (year, month, day)
        }
        [month, day, year] => (year, month, day),
        _ => return None,
    };
    let century = match year.len() {
        2 => 2000,
        4 => 0,
        _ => return None,
    };
    let month = named(month).map_or_else(|| month.parse().ok(), |month| Some(month as i8 + 1))?;
    Date::new(century + year.parse::<i16>().ok()?, month, day.parse().ok()?).ok()
}
