//! `sidecar replay`.

use std::io::{self, BufWriter, Write, stdout};
use std::path::PathBuf;
use std::time::Duration;

use globset::{Glob, GlobMatcher};
use serde::Serialize;
use sidecar_core::model::text::{number, printable, sandboxes, span};
use sidecar_core::model::{Action, Body, Entry, Level, SandboxRef};

use super::{Filter, Replay, Summary};
use crate::cli::{Common, Exit, Usage, table};
use crate::source::Recording;

#[derive(clap::Args)]
#[command(
    after_help = "Every recorded sandbox is replayed. One that no profile matches gets the profile \
    named default, else the first without a match, else the built-in one. Nothing is paused or saved."
)]
pub struct Args {
    /// A recording that `watch --record` made
    file: PathBuf,
    /// Report only on the sandboxes that the config gives this profile. Can be repeated
    #[arg(long = "profile", value_name = "NAME")]
    profiles: Vec<String>,
    /// Report only on this sandbox, by name, glob or id prefix. Can be repeated
    #[arg(long = "sandbox", value_name = "SANDBOX", value_parser = glob)]
    sandboxes: Vec<GlobMatcher>,
    /// Show alerts of this level and above
    #[arg(long, default_value = "warning")]
    level: Level,
    /// Go on evaluating a sandbox that would have been paused or killed
    #[arg(long)]
    dry_run: bool,
}

fn glob(text: &str) -> Result<GlobMatcher, String> {
    let glob = Glob::new(text.trim_start_matches('/')).map_err(|error| error.to_string())?;
    // A lone matcher panics where a set returns an error.
    globset::GlobSet::new([&glob]).map_err(|error| error.to_string())?;
    Ok(glob.compile_matcher())
}

/// A record as the log has it, without its place in the chain.
#[derive(Serialize)]
struct Record<'a> {
    time: jiff::Timestamp,
    #[serde(flatten)]
    body: &'a Body,
    sandbox: Option<&'a SandboxRef>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename = "summary")]
struct Last<'a> {
    #[serde(flatten)]
    summary: &'a Summary,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let (mut recording, baselines) =
        Recording::open(&args.file).map_err(|error| Usage(error.to_string()))?;
    let filter = Filter { profiles: args.profiles, sandboxes: args.sandboxes };
    let is_filtered = !filter.is_empty();
    let mut replay =
        Replay::new(recording.header(), common.load_config()?, args.dry_run)?.with_filter(filter);
    *replay.baselines() = baselines;
    let mut out = BufWriter::new(stdout().lock());
    let mut show = |entry: Entry| write_entry(&mut out, &entry, args.level, common.json);
    // What lies before a damaged line is still told.
    replay.play(&mut recording, &mut show)?;
    let (entries, summary) = replay.finish();
    entries.into_iter().try_for_each(show)?;
    let summary = Summary { lost: recording.lost(), complete: recording.is_complete(), ..summary };
    let damage = recording.into_damage();
    // A summary of nothing would read as a config that passed.
    if is_filtered && summary.sandboxes == 0 && damage.is_none() {
        return Err(Usage(format!(
            "--profile and --sandbox take none of the recording's {}; check the names, and the profile's match in --config",
            sandboxes(summary.filtered_out as usize)
        ))
        .into());
    }
    if common.json {
        writeln!(out, "{}", serde_json::to_string(&Last { summary: &summary })?)?;
    } else {
        write_summary(&mut out, &summary)?;
    }
    out.flush()?;
    damage.map_or(Ok(Exit::DONE), |error| Err(error.into()))
}

fn write_entry(out: &mut impl Write, entry: &Entry, least: Level, json: bool) -> io::Result<()> {
    let Entry { time, sandbox, body } = entry;
    let (word, text) = match (body, sandbox) {
        (Body::Alert(alert), _) if alert.level >= least || alert.evidence.would_deny => {
            (alert.level.name(), format!("[{}] {}", alert.cause.name(), alert.message))
        }
        (Body::Response(response), Some(sandbox)) => {
            let past = match response.action {
                Action::Pause => "paused",
                Action::Resume => "resumed",
                Action::Kill => "killed",
                Action::EndCommand => "made to end a command",
            };
            ("response", format!("{} would have been {past}", sandbox.name))
        }
        _ => return Ok(()),
    };
    if json {
        let record = Record { time: *time, body, sandbox: sandbox.as_deref() };
        writeln!(out, "{}", serde_json::to_string(&record)?)
    } else {
        writeln!(out, "{time:.3}  {word:8}  {}", printable(&text))
    }
}

fn write_summary(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    let time = |seconds| span(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    let Summary { sandboxes, alerts, denials, pauses, kills, ended_commands, lost, .. } = summary;
    if !summary.causes.is_empty() {
        let rows = summary.causes.iter().map(|(cause, tally)| {
            let [critical, warning, info] =
                [tally.critical, tally.warning, tally.info].map(|count| count.to_string());
            [cause.clone(), critical, warning, info]
        });
        writeln!(out)?;
        table::write(out, ["CAUSE", "CRITICAL", "WARNING", "INFO"], rows)?;
        writeln!(out)?;
    }
    let (recorded, evaluated) = (time(summary.seconds), time(summary.sandbox_seconds));
    writeln!(out, "Recorded   {recorded}; sandboxes: {sandboxes}, judged for {evaluated} in all")?;
    if !summary.profiles.is_empty() {
        let counts = summary.profiles.iter().map(|(name, count)| format!("{count} {name}"));
        let mut counts = counts.collect::<Vec<_>>().join(", ");
        if summary.filtered_out > 0 {
            counts += &format!("; {} more left out", summary.filtered_out);
        }
        writeln!(out, "Profiles   {counts}")?;
    }
    writeln!(
        out,
        "Alerts     {} critical, {} warning, {} info",
        alerts.critical, alerts.warning, alerts.info
    )?;
    writeln!(out, "Denials    {denials}")?;
    writeln!(out, "Responses  {pauses} pause, {kills} kill, {ended_commands} end_command")?;
    if summary.skipped_seconds > 0.0 {
        let skipped = time(summary.skipped_seconds);
        writeln!(
            out,
            "Skipped    {skipped} in which a sandbox would not have run; --dry-run judges that too"
        )?;
    }
    if *lost > 0 {
        let lost = number(*lost as f64);
        writeln!(
            out,
            "Lost       {lost} events came too fast to be recorded, so rules may have missed acts"
        )?;
    }
    if !summary.complete {
        writeln!(
            out,
            "Cut short  the recording has no end, as after a crash or while it is being written"
        )?;
    }
    Ok(())
}
