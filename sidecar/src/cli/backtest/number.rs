//! Numbers as people and dashboards write them: grouped, with either decimal mark, and with units.

use sidecar_core::model::named;
use sidecar_core::model::text::abridged;

use super::grid::Line;
use super::{Fault, MAX_QUOTED};

named! {
    /// The mark between a number's whole part and its fraction.
    pub enum Decimal {
        /// As in `1,234.5`.
        Point = "point",
        /// As in `1.234,5`.
        Comma = "comma",
    }
}

const MISSING: [&str; 17] = [
    "",
    "-",
    "–",
    "—",
    "nan",
    "null",
    "none",
    "n/a",
    "na",
    "undefined",
    "no data",
    "inf",
    "+inf",
    "-inf",
    "infinity",
    "-infinity",
    "∞",
];
const SPREADSHEET_ERRORS: [&str; 7] =
    ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];
const GROUPING: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];

/// Whether a cell says that there is no value.
pub fn is_missing(cell: &str) -> bool {
    MISSING.iter().chain(&SPREADSHEET_ERRORS).any(|word| word.eq_ignore_ascii_case(cell))
}

/// A cell that looks like a number, not yet read, since that takes knowing the decimal mark.
#[derive(Clone, Copy, Debug)]
pub struct Written<'a> {
    negative: bool,
    digits: &'a str,
    exponent: &'a str,
    unit: &'a str,
}

impl<'a> Written<'a> {
    pub fn of(cell: &'a str) -> Option<Self> {
        let negative = cell.starts_with(['-', '−']);
        let cell =
            cell.strip_prefix(['-', '−', '+']).unwrap_or(cell).trim_start_matches(['$', '€', '£']);
        let end = cell.find(|c: char| {
            !c.is_ascii_digit() && !['.', ','].contains(&c) && !GROUPING.contains(&c)
        });
        let (digits, rest) = cell.split_at(end.unwrap_or(cell.len()));
        let power = rest.strip_prefix(['e', 'E']).is_some_and(|power| power.parse::<i16>().is_ok());
        let (exponent, unit) = if power { (rest, "") } else { ("", rest) };
        let has_digit = |text: &str| text.contains(|c: char| c.is_ascii_digit());
        (has_digit(digits) && !has_digit(unit)).then_some(Self {
            negative,
            digits: digits.trim_end(),
            exponent,
            unit,
        })
    }

    /// The decimal mark with which the number parses, if only one of the two works.
    pub fn telling_mark(&self) -> Option<Decimal> {
        match (self.plain(Decimal::Point), self.plain(Decimal::Comma)) {
            (Some(_), None) => Some(Decimal::Point),
            (None, Some(_)) => Some(Decimal::Comma),
            _ => None,
        }
    }

    pub fn has(&self, mark: char) -> bool {
        self.digits.contains(mark)
    }

    /// Its value in its base unit, and that unit.
    pub fn value(&self, decimal: Decimal) -> Option<(f64, &'a str)> {
        let (factor, base) = scale(self.unit);
        let value = self.plain(decimal)? * factor;
        value.is_finite().then_some((if self.negative { -value } else { value }, base))
    }

    fn plain(&self, decimal: Decimal) -> Option<f64> {
        let (mark, other) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
        if self.exponent.is_empty() && self.digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return self.digits.parse().ok();
        }
        let (whole, fraction) = self.digits.split_once(mark).unwrap_or((self.digits, ""));
        let groups: Vec<&str> = whole.split(|c| c == other || GROUPING.contains(&c)).collect();
        let leads = (1..=3).contains(&groups[0].len()) && !groups[0].starts_with('0');
        let grouped =
            leads && groups[1..].iter().all(|group| group.len() == 3) && self.exponent.is_empty();
        (groups.len() == 1 || grouped)
            .then(|| format!("{}.{fraction}{}", groups.concat(), self.exponent).parse().ok())?
    }
}

/// The factor and base of a unit. Grafana picks the prefix cell by cell, so that `900 KiB` precedes `1.1 MiB`.
fn scale(unit: &str) -> (f64, &str) {
    let seconds = match unit {
        "" => return (1.0, unit),
        "ns" => 1e-9,
        "µs" | "μs" | "us" => 1e-6,
        "ms" => 1e-3,
        "min" | "mins" => 60.0,
        "hour" | "hours" => 3600.0,
        "day" | "days" => 86_400.0,
        "week" | "weeks" => 604_800.0,
        _ => 0.0,
    };
    if seconds > 0.0 {
        return (seconds, "s");
    }
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi"]
        .into_iter()
        .zip(1..)
        .map(|(name, power)| (name, 1024f64.powi(power)));
    let words = [("Mil", 1e6), ("Bil", 1e9), ("Tri", 1e12)];
    let metric = [("k", 1e3), ("K", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12), ("P", 1e15)];
    let mut prefixes = words.into_iter().chain(binary).chain(metric);
    prefixes
        .find_map(|(prefix, factor)| Some((factor, unit.strip_prefix(prefix)?.trim_start())))
        .unwrap_or((1.0, unit))
}

/// What is known about the file's decimal mark.
#[derive(Clone, Copy)]
pub struct Marks {
    pub given: Option<Decimal>,
    pub elsewhere: Option<Decimal>,
    pub separator: u8,
}

/// The decimal mark of the first cell in `columns` that can be read with only one.
pub fn telling_mark(lines: &[Line], columns: &[usize]) -> Option<Decimal> {
    let cells = lines.iter().flat_map(|line| columns.iter().map(|&column| line.cell(column)));
    cells
        .filter(|cell| cell.contains(['.', ',']))
        .find_map(|cell| Written::of(cell)?.telling_mark())
}

/// The values of one column, which must agree in decimal mark and unit. A gap is NaN.
pub fn numbers(lines: &[Line], column: usize, name: &str, marks: Marks) -> Result<Vec<f64>, Fault> {
    let known = marks.given.or_else(|| telling_mark(lines, &[column])).or(marks.elsewhere);
    let mut first_unit = None;
    let number = |line: &Line| {
        let cell = line.cell(column);
        let fault = |what: &str| {
            let [cell, name] = [cell, name].map(|text| abridged(text, MAX_QUOTED));
            Fault::at(line.number(), format!("{cell:?} in the column {name:?} {what}"))
        };
        if is_missing(cell) {
            return Ok(f64::NAN);
        }
        let written = Written::of(cell)
            .ok_or_else(|| fault("is not a number; correct it or leave the cell empty"))?;
        // Spreadsheets use semicolons where a point groups thousands.
        if known.is_none() && (written.has(',') || (written.has('.') && marks.separator == b';')) {
            return Err(fault(
                "could hold a fraction or thousands; say which mark is decimal, with --decimal point or --decimal comma",
            ));
        }
        let decimal = known.unwrap_or(Decimal::Point);
        let read = written.value(decimal);
        let (value, unit) = read.ok_or_else(|| {
            fault(&format!(
                "is not a number with a decimal {decimal}, as the others are; correct it"
            ))
        })?;
        if value != 0.0 && *first_unit.get_or_insert_with(|| unit.to_owned()) != unit {
            return Err(fault(
                "has another unit than the cells above it; export the data unformatted",
            ));
        }
        Ok(value)
    };
    let mut values: Vec<f64> = lines.iter().map(number).collect::<Result<_, _>>()?;
    values.shrink_to_fit();
    Ok(values)
}
