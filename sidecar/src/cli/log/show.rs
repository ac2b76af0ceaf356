//! `sidecar log show`.

use std::io::{BufWriter, Write, stdout};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sidecar_core::model::Level;

use super::timeline::Timeline;
use super::when::Period;
use super::{Common, Exit};
use crate::output::journal::read::{Filter, Query, Which, inert, last_trips};

const KINDS: [&str; 14] = [
    "sandbox", "command", "exec", "open", "connect", "request", "dns", "listen", "alert",
    "response", "snapshot", "undo", "gap", "daemon",
];
const POLL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// How long after `--until` a record from before it may still be written.
const LATE: Duration = Duration::from_secs(2);
/// The most trips that the timeline leads with.
const MAX_LEADS: usize = 3;
/// How often `--follow` tells of a burst that goes on.
const FOLDS_EVERY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// Only this sandbox, by name or id prefix
    #[arg(long, value_name = "SANDBOX")]
    sandbox: Option<String>,
    /// Only these kinds: sandbox, command, exec, open, connect, request, dns, listen, alert, response, snapshot, undo, gap, daemon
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
    let is_whole = kinds.is_empty() && args.level.is_none();
    let filter = Filter { sandbox, kinds, level: args.level, since, until };
    let mut query = Query::new(state, filter.clone())?;
    let mut out = BufWriter::new(stdout().lock());
    let mut timeline = Timeline::new(is_whole);
    if is_whole && !common.json {
        for trip in last_trips(state, filter, MAX_LEADS)? {
            timeline.print_lead(&mut out, &trip)?;
        }
    }
    let mut folds_due = Instant::now();
    loop {
        let over = until.is_some_and(|until| Timestamp::now() - LATE > until);
        while let Some(record) = query.next_record()? {
            if common.json {
                out.write_all(&inert(query.line()))?;
                out.write_all(b"\n")?;
            } else {
                timeline.print(&mut out, record)?;
            }
        }
        timeline.print_held(&mut out)?;
        if over || Instant::now() >= folds_due {
            timeline.print_folds(&mut out)?;
            folds_due = Instant::now() + FOLDS_EVERY;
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
