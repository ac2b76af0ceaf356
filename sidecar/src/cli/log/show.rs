//! `sidecar log show`.

use std::io::{self, BufWriter, Write, stdout};
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sidecar_core::model::Level;
use sidecar_core::model::text::{abridged, printable};

use super::when::Period;
use super::{Common, Exit};
use crate::cli::common::has_colour;
use crate::output::journal::read::{Filter, Query, Record, Which, inert};

const KINDS: [&str; 10] =
    ["sandbox", "exec", "open", "connect", "dns", "listen", "alert", "response", "gap", "daemon"];
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// How long after `--until` a record from before it may still be written.
const LATE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Only this sandbox, by name or id prefix
    #[arg(long, value_name = "SANDBOX")]
    sandbox: Option<String>,
    /// Only these kinds: sandbox, exec, open, connect, dns, listen, alert, response, gap, daemon
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    kind: Vec<String>,
    /// Only alerts at this level or above: info, warning, critical
    #[arg(long, value_parser = level)]
    level: Option<Level>,
    #[command(flatten)]
    period: Period,
    /// Go on printing records as they are written
    #[arg(long, short)]
    follow: bool,
}

/// Takes the other spellings that the config takes.
fn level(text: &str) -> Result<Level, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "information" => Ok(Level::Info),
        "warn" => Ok(Level::Warning),
        "crit" => Ok(Level::Critical),
        _ => text.parse(),
    }
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let state = &common.state_dir;
    let kinds: Vec<String> =
        args.kind.iter().map(|kind| kind.trim().to_ascii_lowercase()).collect();
    for kind in kinds.iter().filter(|kind| !KINDS.contains(&kind.as_str())) {
        // A later version may have written kinds that this one does not know.
        if Query::new(state, Filter { kinds: vec![kind.clone()], ..Filter::default() })?
            .next_record()?
            .is_none()
        {
            return Err(super::Usage(format!(
                "no record is of the kind {kind:?}; the kinds are {}",
                KINDS.join(", ")
            ))
            .into());
        }
    }
    let sandbox = match args.sandbox {
        Some(text) => match Which::resolve(state, &text)? {
            None if !args.follow => {
                eprintln!("sidecar: the log holds no sandbox with the name or id prefix {text:?}");
                return Ok(Exit::DONE);
            }
            which => which.or(Some(Which::Either(text))),
        },
        None => None,
    };
    let Period { since, until } = args.period;
    let mut query = Query::new(state, Filter { sandbox, kinds, level: args.level, since, until })?;
    let mut out = BufWriter::new(stdout().lock());
    let mut timeline = Timeline::new();
    loop {
        let over = until.is_some_and(|until| Timestamp::now() - LATE > until);
        while let Some(record) = query.next_record()? {
            if common.json {
                out.write_all(&inert(query.line()))?;
                out.write_all(b"\n")?;
            } else {
                timeline.print(&mut out, &record)?;
            }
        }
        out.flush()?;
        if !args.follow || over || reader_left() {
            break;
        }
    }
    if query.unreadable() > 0 {
        eprintln!(
            "sidecar: lines passed over that are not records: {}; run `sidecar log verify`",
            query.unreadable()
        );
    }
    Ok(Exit::DONE)
}

/// Waits a moment, and says whether the pipe was closed, as `| head` does.
fn reader_left() -> bool {
    poll(&mut [PollFd::new(&stdout(), PollFlags::empty())], Some(&POLL))
        .is_ok_and(|ready| ready > 0)
}

struct Timeline {
    zone: TimeZone,
    day: Option<Date>,
    coloured: bool,
    /// The widest name so far.
    width: usize,
}

impl Timeline {
    fn new() -> Self {
        let coloured = has_colour(&stdout());
        Self { zone: TimeZone::system(), day: None, coloured, width: 12 }
    }

    fn print(&mut self, out: &mut impl Write, record: &Record) -> io::Result<()> {
        let time = record.time.to_zoned_datetime(self.zone.clone());
        if self.day.replace(time.date()) != Some(time.date()) {
            writeln!(out, "{}", time.strftime("-- %A %Y-%m-%d, %Z --"))?;
        }
        let name = printable(record.sandbox.as_ref().map_or("-", |sandbox| &sandbox.name));
        let name = abridged(&name, 32);
        self.width = self.width.max(name.chars().count());
        let kind = record
            .level()
            .map_or_else(|| printable(&record.kind), |level| level.name().to_uppercase().into());
        let colour = match (record.level(), record.kind.as_str()) {
            (Some(Level::Critical), _) => "1;31",
            (Some(Level::Warning), _) | (_, "gap") => "33",
            (_, "response") => "1",
            (_, "daemon" | "sandbox") => "2",
            _ => "",
        };
        let (clock, width) = (time.strftime("%H:%M:%S%.3f"), self.width);
        let line =
            format!("{clock} {:>6}  {name:width$}  {kind:8}  {}", record.seq, record.summary());
        if self.coloured && !colour.is_empty() {
            writeln!(out, "\x1b[{colour}m{line}\x1b[0m")
        } else {
            writeln!(out, "{line}")
        }
    }
}
