//! Prints records for people, one a line.

use std::io::{self, Write, stdout};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use sidecar_core::model::Level;
use sidecar_core::model::text::{abridged, printable};

use super::bursts::{Bursts, Fold};
use super::held::Held;
use super::requests::RequestsByCommand;
use crate::cli::common::has_colour;
use crate::output::journal::read::Record;
use crate::output::{commands, requests};

const PLAIN: &str = "";
const BOLD: &str = "1";
const FAINT: &str = "2";
const RED: &str = "31";
const BOLD_RED: &str = "1;31";
const YELLOW: &str = "33";

pub struct Timeline {
    zone: TimeZone,
    day: Option<Date>,
    coloured: bool,
    /// The widest name so far.
    width: usize,
    /// Unless every record is to be shown.
    bursts: Option<Bursts>,
    held: Held,
    requests: RequestsByCommand,
}

/// The columns of one line. `kind` and `text` are safe to print.
#[derive(Clone, Copy)]
struct Row<'a> {
    time: Timestamp,
    seq: Option<u64>,
    sandbox: &'a str,
    kind: &'a str,
    text: &'a str,
    style: &'static str,
}

impl Timeline {
    pub fn new(folds_bursts: bool) -> Self {
        let (coloured, bursts) = (has_colour(&stdout()), folds_bursts.then(Bursts::default));
        Self {
            zone: TimeZone::system(),
            day: None,
            coloured,
            width: 12,
            bursts,
            held: Held::default(),
            requests: RequestsByCommand::default(),
        }
    }

    /// Says which command was behind the trip that the alert `record` began, if one was.
    pub fn print_lead(&self, out: &mut impl Write, record: &Record) -> io::Result<()> {
        let Some(command) = record.command() else { return Ok(()) };
        let cause = record.text("rule").or(record.text("signal")).unwrap_or_default();
        let time = record.time.to_zoned_datetime(self.zone.clone()).strftime("%Y-%m-%d %H:%M:%S");
        let (name, seq) = (abridged(name_of(record), 32), record.seq);
        let title = format!("{name} tripped on {cause} at {time} (record {seq}), by the command");
        self.print_line(out, BOLD_RED, &printable(&title))?;
        self.print_line(out, BOLD, &format!("  {}", printable(&commands::sentence(&command))))
    }

    pub fn print(&mut self, out: &mut impl Write, record: Record) -> io::Result<()> {
        let Some(spend) = self.requests.follow(&record) else {
            return self.print_or_fold(out, record);
        };
        let (time, sandbox, text) =
            (record.time, name_of(&record).to_owned(), requests::totals(&spend));
        self.print_or_fold(out, record)?;
        self.print_row(
            out,
            Row { time, seq: None, sandbox: &sandbox, kind: "  made", text: &text, style: PLAIN },
        )
    }

    fn print_or_fold(&mut self, out: &mut impl Write, record: Record) -> io::Result<()> {
        let Some(bursts) = &mut self.bursts else { return self.print_record(out, &record) };
        let (folds, is_shown) = (bursts.before(&record), bursts.shows(&record));
        if let Some(command) = record.command().filter(|_| record.kind == "command") {
            self.held.drop_told_by(&command);
        }
        if !folds.is_empty() || !self.held.continues_with(&record) {
            self.print_held(out)?;
        }
        folds.iter().try_for_each(|fold| self.print_fold(out, fold))?;
        match is_shown {
            true if Held::takes(&record) => self.held.push(record),
            true => self.print_record(out, &record)?,
            false => {}
        }
        Ok(())
    }

    /// Prints the records that were held back, as no further one has come.
    pub fn print_held(&mut self, out: &mut impl Write) -> io::Result<()> {
        let (fold, records) = self.held.take();
        fold.iter().try_for_each(|fold| self.print_fold(out, fold))?;
        records.iter().try_for_each(|record| self.print_record(out, record))
    }

    fn print_record(&mut self, out: &mut impl Write, record: &Record) -> io::Result<()> {
        let (level, command) = (record.level(), record.command());
        let style = match (level, record.kind.as_str(), &command) {
            (Some(Level::Critical), ..) => BOLD_RED,
            (Some(Level::Warning), ..) | (_, "gap", _) => YELLOW,
            (_, "request", _) if record.request().is_some_and(|it| it.is_flagged()) => YELLOW,
            (_, "response" | "undo", _) => BOLD,
            (_, "command", Some(command)) if command.health_check => FAINT,
            (_, "command", Some(command)) if command.has_failed() => RED,
            (_, "daemon" | "sandbox", _) => FAINT,
            (_, "exec" | "open", _) if self.bursts.is_some() => FAINT,
            _ => PLAIN,
        };
        let kind = level
            .map_or_else(|| printable(&record.kind), |level| level.name().to_uppercase().into());
        let (time, seq, sandbox) = (record.time, Some(record.seq), name_of(record));
        let row = Row { time, seq, sandbox, kind: &kind, text: &record.summary(), style };
        self.print_row(out, row)?;
        match command.filter(|_| level > Some(Level::Info)) {
            Some(blamed) => {
                let text = commands::sentence(&blamed);
                self.print_row(out, Row { seq: None, kind: "  by", text: &printable(&text), ..row })
            }
            None => Ok(()),
        }
    }

    /// Tells of all that has been folded so far.
    pub fn print_folds(&mut self, out: &mut impl Write) -> io::Result<()> {
        let folds = self.bursts.as_mut().map(Bursts::take_folds).unwrap_or_default();
        folds.iter().try_for_each(|fold| self.print_fold(out, fold))
    }

    fn print_fold(&mut self, out: &mut impl Write, fold: &Fold) -> io::Result<()> {
        let Fold { time, sandbox, kind, .. } = fold;
        let row =
            Row { time: *time, seq: None, sandbox, kind, text: &fold.summary(), style: FAINT };
        self.print_row(out, row)
    }

    fn print_row(&mut self, out: &mut impl Write, row: Row<'_>) -> io::Result<()> {
        let Row { kind, text, .. } = row;
        let time = row.time.to_zoned_datetime(self.zone.clone());
        if self.day.replace(time.date()) != Some(time.date()) {
            writeln!(out, "{}", time.strftime("-- %A %Y-%m-%d, %Z --"))?;
        }
        let name = printable(row.sandbox);
        let name = abridged(&name, 32);
        self.width = self.width.max(name.chars().count());
        let (clock, width) = (time.strftime("%H:%M:%S%.3f"), self.width);
        let seq = row.seq.map(|seq| seq.to_string()).unwrap_or_default();
        self.print_line(
            out,
            row.style,
            &format!("{clock} {seq:>6}  {name:width$}  {kind:8}  {text}"),
        )
    }

    fn print_line(&self, out: &mut impl Write, style: &str, line: &str) -> io::Result<()> {
        if self.coloured && style != PLAIN {
            writeln!(out, "\x1b[{style}m{line}\x1b[0m")
        } else {
            writeln!(out, "{line}")
        }
    }
}

fn name_of(record: &Record) -> &str {
    record.sandbox.as_ref().map_or("-", |sandbox| &sandbox.name)
}
