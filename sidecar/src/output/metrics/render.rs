//! From a snapshot to the text of a scrape.

use jiff::Timestamp;
use sidecar_core::breaker::Position;
use sidecar_core::detect::learned::BaselineKey;
use sidecar_core::model::{Action, Level, Outcome, RunState};
use sidecar_core::pipeline::{BaselineStatus, SandboxStatus, Shortfall};

use super::catalog::*;
use super::ledger::{Account, Counts, ProfileCounts};
use super::listing::{Census, Listed, Listing};
use super::page::Page;
use super::{OutputHealth, Snapshot, process, requests};
use crate::api::SinkStatus;
use crate::output::commands::{CHANGES, CommandOutcome};
use crate::output::journal::Stats;

/// The `cause` of a breaker that a person opened. No rule can have this name.
const BY_HAND: &str = "(by hand)";
/// The `cause` of the loop detector's alerts.
const LOOP: &str = "loop";

impl Snapshot {
    /// The text of the scrape. With many sandboxes this takes a while, so it is not for the daemon's thread.
    pub fn render(self) -> prometheus::Result<String> {
        let mut page = Page::default();
        self.put_daemon(&mut page);
        self.put_baselines(&mut page);
        put_log(&mut page, &self.log);
        put_outputs(&mut page, &self.outputs);
        process::put(&mut page);
        self.status.sinks.iter().for_each(|sink| put_sink(&mut page, sink));
        put_sandboxes(&mut page, &self.counts, &self.listing);
        page.into_text()
    }

    fn put_daemon(&self, page: &mut Page) {
        let status = &self.status;
        let is_connected =
            status.engine.is_some() && status.engines.iter().all(|one| one.name.is_some());
        for (number, engine) in (1..).zip(&status.engines) {
            page.put(&ENGINE_UP, &[&u32::to_string(&number)], engine.name.is_some().into());
        }
        page.put(&BUILD, &[&status.version, status.tier.name()], 1.0);
        for (metric, value) in [
            (READY, status.ready.into()),
            (PINNED, status.pins.is_some().into()),
            (DRY_RUN, status.dry_run.into()),
            (ENGINE, is_connected.into()),
            (RELOAD, (!self.counts.reload_failed).into()),
            (PLACES, self.places as f64),
            (UNWATCHED, status.unwatched.len() as f64),
            (UNLISTED, self.listing.unlisted as f64),
            (PROCESS_START, seconds(self.counts.since)),
            (SNAPSHOT, self.took.as_secs_f64()),
        ] {
            page.put(&metric, &[], value);
        }
        if let Some(gateway) = status.gateway {
            page.put(&GATEWAY_UP, &[], gateway.is_up.into());
            page.put(&GATEWAY_RESTARTS, &[], gateway.restarts as f64);
            page.put(&GATEWAY_CONNECTIONS, &[], gateway.connections as f64);
        }
        for probe in &self.probes {
            page.put(&PROBE_RUNS, &[&probe.probe], probe.runs as f64);
            page.put(&PROBE_TIME, &[&probe.probe], probe.time.as_secs_f64());
        }
        for (lost, gaps) in &self.counts.gaps {
            page.put(&GAPS, &[lost], gaps.records as f64);
            page.put(&DROPPED, &[lost], gaps.things as f64);
        }
    }

    fn put_baselines(&self, page: &mut Page) {
        for baseline in &self.status.baselines {
            let labels = [baseline.profile.as_str(), &baseline.image];
            page.put(&BASELINE_WARM, &labels, baseline.warm.into());
            page.put(&BASELINE_LEARNED, &labels, baseline.learned);
            page.put(&BASELINE_WARMUP, &labels, baseline.warmup);
            page.put(&BASELINE_DISARMED, &labels, baseline.disarmed.into());
            page.put(&BASELINE_STEADY, &labels, baseline.steady.into());
            page.put(&BASELINE_DESTINATIONS, &labels, baseline.destinations.len() as f64);
            let is_it = |key: &BaselineKey| [key.profile.as_str(), &key.image] == labels;
            if self.bands.iter().any(|(key, _)| is_it(key)) {
                put_destinations(page, baseline);
            }
            if let Some(stall) = baseline.stalled {
                page.put(
                    &BASELINE_STALLED,
                    &[&baseline.profile, &baseline.image, stall.name()],
                    1.0,
                );
            }
        }
        for (key, bands) in &self.bands {
            for (signal, band) in bands {
                for (edge, value) in [
                    ("low", band.low),
                    ("mean", band.mean),
                    ("high", band.high),
                    ("warning", band.warning),
                    ("critical", band.critical),
                ] {
                    let labels = [&key.profile, &key.image, signal.name(), edge];
                    page.put_known(&BASELINE_BAND, &labels, Some(value));
                }
            }
        }
    }
}

fn put_destinations(page: &mut Page, baseline: &BaselineStatus) {
    for (rank, usual) in ["1", "2", "3"].into_iter().zip(&baseline.destinations) {
        for (signal, band) in &usual.signals {
            let edges =
                [("mean", band.expected), ("warning", band.warning), ("critical", band.critical)];
            for (edge, value) in edges {
                let labels = [&baseline.profile, &baseline.image, rank, signal.name(), edge];
                page.put(&BASELINE_DESTINATION_BAND, &labels, value);
            }
        }
    }
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1e3
}

fn put_log(page: &mut Page, log: &Stats) {
    let beyond = |size: u64| log.size.saturating_sub(size) as f64;
    page.put(&LOG_HEALTHY, &[], log.healthy().into());
    page.put(&LOG_DAMAGED, &[], log.damage.is_some().into());
    page.put(&LOG_RECORDS, &[], log.records as f64);
    page.put(&LOG_BYTES, &[], log.bytes as f64);
    page.put(&LOG_DROPPED, &[], log.dropped as f64);
    page.put(&LOG_RESTORES, &[], log.restores as f64);
    page.put(&LOG_UNSEALED, &[], beyond(log.sealed_size));
    page.put_known(&LOG_SEALED, &[], log.sealed_time.map(seconds));
    page.put_known(&ARCHIVE_BACKLOG, &[], log.archived_size.map(beyond));
    if log.archived_size.is_some() || log.archive_error.is_some() {
        page.put(&ARCHIVE_HEALTHY, &[], log.archive_error.is_none().into());
    }
}

fn put_outputs(page: &mut Page, outputs: &OutputHealth) {
    page.put(&STATE_HEALTHY, &[], outputs.is_state_healthy.into());
    page.put(&STATE_FAILURES, &[], outputs.failed_saves as f64);
    page.put_known(&RECORDING_HEALTHY, &[], outputs.is_recording_healthy.map(f64::from));
    page.put(&CONSOLE_DROPPED, &[], outputs.dropped_lines as f64);
}

fn put_sink(page: &mut Page, sink: &SinkStatus) {
    let labels = [&sink.name, sink.kind.name()];
    page.put(&SINK_HEALTHY, &labels, sink.last_error.is_none().into());
    page.put(&SINK_SENT, &labels, sink.sent as f64);
    page.put(&SINK_FAILURES, &labels, sink.failures as f64);
    page.put(&SINK_DROPPED, &labels, sink.dropped as f64);
    page.put(&SINK_BACKLOG, &labels, sink.backlog as f64);
}

/// Adds the series of every profile, and of the listed sandboxes.
pub fn put_sandboxes(page: &mut Page, counts: &Counts, listing: &Listing) {
    for (name, counts) in &counts.profiles {
        put_counts(page, name, counts);
        put_commands(page, name, counts);
        if let Some(counts) = &counts.requests {
            counts.each_series(&requests::OF_PROFILE, |metric, labels, value| {
                page.put(metric, &[&[name.as_str()], labels].concat(), value);
            });
        }
        put_census(page, name, listing.profiles.get(name).unwrap_or(&Census::default()));
    }
    listing.listed.iter().for_each(|listed| put_sandbox(page, listed));
}

fn put_counts(page: &mut Page, profile: &str, counts: &ProfileCounts) {
    page.put(&STARTED, &[profile], counts.started as f64);
    page.put(&ENDED, &[profile], counts.ended as f64);
    page.put_histogram(&CONTAINMENT, &[profile], &counts.containment);
    for (signal, total) in counts.totals.iter() {
        page.put(&per_profile(signal), &[profile], total);
    }
    for &level in Level::ALL {
        let causes = counts.alerts.iter().map(|(cause, counts)| (cause, counts[level as usize]));
        let sum: u64 = causes.clone().map(|(_, count)| count).sum();
        page.put(&ALERTS, &[profile, level.name()], sum as f64);
        for (cause, count) in causes.filter(|&(_, count)| count > 0) {
            page.put(&CAUSES, &[profile, level.name(), cause], count as f64);
        }
    }
    for &action in Action::ALL {
        for &outcome in Outcome::ALL {
            let count = counts.responses.get(&(action, outcome)).copied().unwrap_or(0);
            page.put(&RESPONSES, &[profile, action.name(), outcome.name()], count as f64);
        }
    }
}

fn put_commands(page: &mut Page, profile: &str, counts: &ProfileCounts) {
    let commands = &counts.commands;
    for (outcome, count) in CommandOutcome::ALL.iter().zip(commands.outcomes) {
        page.put(&COMMANDS, &[profile, outcome.name()], count as f64);
    }
    page.put_histogram(&COMMAND_DURATION, &[profile], &commands.durations);
    for (change, count) in CHANGES.iter().zip(commands.files) {
        page.put(&COMMAND_FILES, &[profile, change], count as f64);
    }
    // Unlike the series by cause, these start at zero, so that a rule sees the first alert as an increase.
    let alerts = counts.alerts.get(LOOP).copied().unwrap_or_default();
    for level in [Level::Warning, Level::Critical] {
        page.put(&LOOP_ALERTS, &[profile, level.name()], alerts[level as usize] as f64);
    }
}

fn put_census(page: &mut Page, profile: &str, census: &Census) {
    for &state in RunState::ALL {
        for &breaker in Position::ALL {
            let count = census.states.get(&(state, breaker)).copied().unwrap_or(0);
            page.put(&SANDBOXES, &[profile, state.name(), breaker.name()], count as f64);
        }
    }
    for (kind, how, count) in &census.coverage {
        page.put(&COVERAGE, &[profile, kind.name(), how.name()], *count as f64);
    }
    for (signal, amount) in census.held.iter() {
        page.put(&per_profile(signal), &[profile], amount);
    }
}

/// A page, and the labels of one sandbox.
struct Own<'a>(&'a mut Page, [&'a str; 3]);

impl Own<'_> {
    fn put(&mut self, metric: &Metric, labels: &[&str], value: impl Into<Option<f64>>) {
        self.0.put_known(metric, &[&self.1, labels].concat(), value.into());
    }

    fn put_account(&mut self, account: &Account) {
        for (signal, total) in account.totals.iter() {
            self.put(&per_sandbox(signal), &[], total);
        }
        for &level in Level::ALL {
            self.put(&SANDBOX_ALERTS, &[level.name()], account.alerts[level as usize] as f64);
            if let Some((time, cause)) = &account.last_alerts[level as usize] {
                self.put(&SANDBOX_LAST_ALERT, &[level.name(), cause], seconds(*time));
            }
        }
        if let Some(counts) = &account.requests {
            counts.each_series(&requests::OF_SANDBOX, |metric, labels, value| {
                self.put(metric, labels, value)
            });
        }
        // Not every kind of sandbox shows its commands, and such a one must not read as idle.
        if account.commands.outcomes.iter().any(|&count| count > 0) {
            for (outcome, count) in CommandOutcome::ALL.iter().zip(account.commands.outcomes) {
                self.put(&SANDBOX_COMMANDS, &[outcome.name()], count as f64);
            }
        }
    }

    fn put_status(&mut self, status: &SandboxStatus) {
        for (kind, how) in status.coverage.iter() {
            self.put(&SANDBOX_COVERAGE, &[kind.name(), how.name()], 1.0);
        }
        for &kind in Shortfall::ALL {
            let count = status.shortfalls.values().filter(|&&shortfall| shortfall == kind).count();
            self.put(&SANDBOX_SHORTFALLS, &[kind.name()], (count > 0).then_some(count as f64));
        }
        if let Some(baseline) = &status.baseline {
            self.put(&SANDBOX_WARM, &[&baseline.image], f64::from(baseline.warm));
        }
        if let Some(repeating) = &status.repeating {
            self.put(&SANDBOX_LOOP, &[&repeating.failing.to_string()], f64::from(repeating.rounds));
        }
        for (&signal, reading) in &status.signals {
            self.put(&SANDBOX_SIGNAL, &[signal.name()], reading.value);
            self.put(&SANDBOX_SCORE, &[signal.name()], reading.score);
            if signal.is_gauge() {
                self.put(&per_sandbox(signal), &[], reading.value);
            }
        }
    }
}

fn put_sandbox(page: &mut Page, listed: &Listed) {
    let Listed { sandbox, state, breaker, cause, account, status } = listed;
    let id = format!("{:.12}", sandbox.id);
    let mut own = Own(page, [&sandbox.profile, &sandbox.name, &id]);
    own.put(&SANDBOX_INFO, &[&sandbox.image], 1.0);
    if let Some(pod) = &sandbox.pod {
        own.put(&SANDBOX_POD, &[&pod.namespace, &pod.name, &pod.container], 1.0);
    }
    for each in RunState::ALL {
        own.put(&SANDBOX_STATE, &[each.name()], f64::from(each == state));
    }
    for each in Position::ALL {
        own.put(&SANDBOX_BREAKER, &[each.name()], f64::from(each == breaker));
    }
    if *breaker == Position::Open {
        own.put(&SANDBOX_TRIPPED, &[cause.as_deref().unwrap_or(BY_HAND)], 1.0);
    }
    account.iter().for_each(|account| own.put_account(account));
    status.iter().for_each(|status| own.put_status(status));
}
