//! The totals of a replay.

use std::collections::BTreeMap;

use serde::Serialize;
use sidecar_core::model::{Action, Body, Level};

/// How many alerts of each level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    /// Slightly off.
    pub info: u64,
    /// Clearly off.
    pub warning: u64,
    /// Out of control.
    pub critical: u64,
}

impl Tally {
    fn add(&mut self, level: Level) {
        *match level {
            Level::Info => &mut self.info,
            Level::Warning => &mut self.warning,
            Level::Critical => &mut self.critical,
        } += 1;
    }
}

/// A replay in figures.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    /// The time from the recording's start to its last observation.
    pub seconds: f64,
    /// How many sandboxes are reported on.
    pub sandboxes: u64,
    /// The number of reported sandboxes for each profile.
    pub profiles: BTreeMap<String, u64>,
    /// How many more the filter left out.
    pub filtered_out: u64,
    /// The total sandbox time that was evaluated.
    pub sandbox_seconds: f64,
    /// The total sandbox time that was skipped, since the sandboxes would have been paused or dead.
    pub skipped_seconds: f64,
    /// The alerts.
    pub alerts: Tally,
    /// The alerts, by the rule or signal that caused them.
    pub causes: BTreeMap<String, Tally>,
    /// How many operations would have been denied.
    pub denials: u64,
    /// How often a sandbox would have been paused.
    pub pauses: u64,
    /// How often a sandbox would have been killed.
    pub kills: u64,
    /// How often a command would have been ended, with its sandbox left running.
    pub ended_commands: u64,
    /// The events that the probes or the recorder had to drop.
    pub lost: u64,
    /// Whether the recording has its end. It has none after a crash, or while it is being written.
    pub complete: bool,
}

impl Summary {
    pub(super) fn count(&mut self, body: &Body) {
        match body {
            Body::Alert(alert) => {
                self.alerts.add(alert.level);
                self.denials += if alert.evidence.would_deny { alert.count } else { 0 };
                self.causes.entry(alert.cause.name().into()).or_default().add(alert.level);
            }
            Body::Response(response) => {
                self.pauses += u64::from(response.action == Action::Pause);
                self.kills += u64::from(response.action == Action::Kill);
                self.ended_commands += u64::from(response.action == Action::EndCommand);
            }
            Body::Gap(gap) => self.lost = self.lost.saturating_add(gap.count.unwrap_or(0)),
            _ => {}
        }
    }
}
