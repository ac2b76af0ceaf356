//! Keeps each profile's counters exact and rising while its sandboxes come and go.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use sidecar_core::model::{
    Action, AlertRecord, Body, Entry, Level, Outcome, Phase, Readings, ResponseRecord,
    SandboxRecord, SandboxRef, Signal,
};

use super::commands::{ProfileCommands, SandboxCommands};
use super::histogram::{CONTAINMENT_BOUNDS, Histogram};
use super::names::bounded;
use super::requests::RequestCounts;

/// These start at zero, since Prometheus sees no increase in a counter's first sample.
const USUAL_LOSSES: [&str; 6] = ["events", "opens", "flows", "network", "engine", "sandbox"];
/// The signals that every host can count, which can therefore start at zero too.
const ALWAYS_COUNTED: [Signal; 11] = {
    use Signal::*;
    [
        Syscalls,
        FileCalls,
        NetworkCalls,
        ProcessCalls,
        MemoryCalls,
        FailedCalls,
        Opens,
        Writes,
        Deletes,
        Execs,
        Forks,
    ]
};

/// What has been counted since the daemon started.
#[derive(Clone)]
pub struct Counts {
    pub since: Timestamp,
    pub profiles: BTreeMap<String, ProfileCounts>,
    pub gaps: BTreeMap<String, Gaps>,
    /// Whether the last reload was refused.
    pub reload_failed: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Gaps {
    pub records: u64,
    pub things: u64,
}

#[derive(Clone)]
pub struct ProfileCounts {
    pub totals: Readings,
    pub started: u64,
    pub ended: u64,
    /// By cause, then by level.
    pub alerts: BTreeMap<String, [u64; 3]>,
    pub responses: BTreeMap<(Action, Outcome), u64>,
    pub containment: Histogram,
    pub commands: ProfileCommands,
    /// Set once the profile has had a gateway.
    pub requests: Option<RequestCounts>,
}

/// What the metrics remember of one sandbox.
#[derive(Clone, Default)]
pub struct Account {
    /// The part of this run's totals that has been added to the profile's counters.
    credited: Readings,
    /// The sandbox's totals, including those of an earlier run that ended since the last scrape.
    pub totals: Readings,
    /// The number of alerts, by level.
    pub alerts: [u64; 3],
    /// The time and cause of the last alert, by level.
    pub last_alerts: [Option<(Timestamp, String)>; 3],
    pub commands: SandboxCommands,
    /// Set from its first request on.
    pub requests: Option<Box<RequestCounts>>,
    /// Whether the last scrape had its series.
    pub is_listed: bool,
}

/// A sandbox that has ended since the last scrape.
pub struct Ended {
    pub sandbox: Arc<SandboxRef>,
    pub account: Account,
    pub time: Timestamp,
}

pub struct Ledger {
    pub counts: Counts,
    /// The sandboxes under watch, by id.
    pub accounts: HashMap<String, Account>,
    /// By id. At most twice `room`.
    pub ended: HashMap<String, Ended>,
    /// How many sandboxes a scrape can list.
    pub room: usize,
}

impl Default for Ledger {
    fn default() -> Self {
        let gaps = USUAL_LOSSES.map(|lost| (lost.into(), Gaps::default())).into();
        Self {
            counts: Counts {
                since: Timestamp::now(),
                profiles: BTreeMap::new(),
                gaps,
                reload_failed: false,
            },
            accounts: HashMap::new(),
            ended: HashMap::new(),
            room: sidecar_core::config::DaemonSettings::default().metrics_sandboxes,
        }
    }
}

/// Adds `amount` to a figure that may not have had a value yet.
pub fn add(figure: &mut Option<f64>, amount: f64) {
    *figure.get_or_insert(0.0) += amount;
}

impl Counts {
    pub fn profile(&mut self, name: &str) -> &mut ProfileCounts {
        bounded(&mut self.profiles, name, || ProfileCounts {
            totals: ALWAYS_COUNTED.iter().map(|&signal| (signal, 0.0)).collect(),
            started: 0,
            ended: 0,
            alerts: BTreeMap::new(),
            responses: BTreeMap::new(),
            containment: Histogram::new(CONTAINMENT_BOUNDS),
            commands: ProfileCommands::default(),
            requests: None,
        })
    }
}

impl Account {
    /// Adds the growth of the sandbox's `totals` to `profile`'s counters. A reload may have changed the profile.
    pub fn credit(
        &mut self,
        profile: &mut ProfileCounts,
        totals: impl Iterator<Item = (Signal, f64)>,
    ) {
        for (signal, total) in totals.filter(|(signal, _)| !signal.is_gauge()) {
            let growth = (total - self.credited[signal].replace(total).unwrap_or(0.0)).max(0.0);
            add(&mut profile.totals[signal], growth);
            add(&mut self.totals[signal], growth);
        }
    }

    /// The time of its last alert above `info`.
    pub fn troubled(&self) -> Option<Timestamp> {
        self.last_alerts[Level::Warning as usize..].iter().flatten().map(|(time, _)| *time).max()
    }
}

impl Ledger {
    pub fn count(&mut self, entry: &Entry) {
        match (&entry.body, &entry.sandbox) {
            (Body::Sandbox(record), Some(sandbox)) => match record.event {
                Phase::Started => self.start(sandbox),
                Phase::Ended => self.end(sandbox, record, entry.time),
            },
            (Body::Command(command), Some(sandbox)) if !command.health_check => {
                let profile = &mut self.counts.profile(&sandbox.profile).commands;
                match self.accounts.get_mut(&sandbox.id) {
                    Some(account) => account.commands.count(profile, command),
                    None => SandboxCommands::default().count(profile, command),
                }
            }
            (Body::Request(request), Some(sandbox)) => {
                let profile =
                    self.counts.profile(&sandbox.profile).requests.get_or_insert_default();
                match self.accounts.get_mut(&sandbox.id) {
                    Some(account) => {
                        account.requests.get_or_insert_default().count(profile, request)
                    }
                    None => RequestCounts::default().count(profile, request),
                }
            }
            (Body::Alert(alert), Some(sandbox)) => self.alert(sandbox, alert, entry.time),
            (Body::Response(response), Some(sandbox)) => self.respond(sandbox, response),
            (Body::Gap(gap), _) => {
                let gaps = bounded(&mut self.counts.gaps, &gap.lost, Gaps::default);
                gaps.records += 1;
                gaps.things += gap.count.unwrap_or(0);
            }
            (Body::Daemon(record), _) if record.event == "reload" => {
                self.counts.reload_failed =
                    record.details.get("outcome").is_some_and(|outcome| outcome == "failed");
            }
            _ => {}
        }
    }

    fn start(&mut self, sandbox: &SandboxRef) {
        self.counts.profile(&sandbox.profile).started += 1;
        // A container that restarts between two scrapes has the same labels, so its series go on from where they were.
        let earlier = self.ended.remove(&sandbox.id).map(|ended| ended.account);
        let mut account = Account { credited: Readings::default(), ..earlier.unwrap_or_default() };
        account.commands.restart();
        self.accounts.insert(sandbox.id.clone(), account);
    }

    fn end(&mut self, sandbox: &Arc<SandboxRef>, record: &SandboxRecord, time: Timestamp) {
        let mut account = self.accounts.remove(&sandbox.id).unwrap_or_default();
        let profile = self.counts.profile(&sandbox.profile);
        profile.ended += 1;
        let total = |&signal: &Signal| Some((signal, record.totals.get(signal.name())?.as_f64()?));
        account.credit(profile, Signal::ALL.iter().filter_map(total));
        self.ended.insert(sandbox.id.clone(), Ended { sandbox: sandbox.clone(), account, time });
        if self.ended.len() > 2 * self.room {
            self.thin_ended(time);
        }
    }

    fn alert(&mut self, sandbox: &SandboxRef, alert: &AlertRecord, time: Timestamp) {
        let (level, cause) = (alert.level as usize, alert.cause.name());
        let alerts = &mut self.counts.profile(&sandbox.profile).alerts;
        bounded(alerts, cause, Default::default)[level] += 1;
        if let Some(account) = self.accounts.get_mut(&sandbox.id) {
            account.alerts[level] += 1;
            account.last_alerts[level] = Some((time, cause.into()));
        }
    }

    fn respond(&mut self, sandbox: &SandboxRef, response: &ResponseRecord) {
        let ResponseRecord { action, outcome, answers, duration, .. } = *response;
        let profile = self.counts.profile(&sandbox.profile);
        *profile.responses.entry((action, outcome)).or_default() += 1;
        if answers.is_some() && outcome == Outcome::Done && action != Action::Resume {
            profile.containment.observe(duration);
        }
    }
}
