//! What a critical alert does to a sandbox: the decision to trip its breaker, and the words for that.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alerts::BreakerReadiness;
use super::brake::{self, Brake};
use super::log::SandboxLog;
use super::outbox::Outbox;
use super::sandbox::Sandbox;
use crate::breaker::{Breaker, Order, Trip, TrippedCommand};
use crate::config::Route;
use crate::dedup::Alert;
use crate::model::{Action, Cause, Finding, Level, Moment, OnCritical, SandboxRef};
use crate::wording;

/// A dry run leaves a runaway running, so the action that it would have taken is logged only this often.
const DRY_RUN_EVERY: Duration = Duration::from_secs(10);

/// A sandbox whose breaker is open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contained {
    /// The sandbox.
    pub sandbox: SandboxRef,
    /// Why its breaker is open.
    pub trip: Trip,
    /// How to reach the sandbox to resume it. `None` in state saved by an older daemon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
}

impl Contained {
    /// Whether the sandbox's next run is contained too. One that was to be killed starts afresh.
    pub(super) fn outlasts_run(&self) -> bool {
        self.trip.action == Action::Pause
    }
}

/// The command behind a critical alert.
pub struct Culprit {
    pub command: Option<TrippedCommand>,
    /// Whether the profile has it ended, in place of a pause.
    pub can_be_ended: bool,
}

/// One sandbox's breaker, and what decides whether an alert trips it.
pub struct Containment {
    pub breaker: Breaker,
    dry_run: bool,
    /// When a dry run last logged what it would have done.
    last_dry_run: Option<Moment>,
    /// Whether a later run has begun, whose breaker alone says if the sandbox is contained.
    is_superseded: bool,
    /// Whether a critical rate alert did not trip the breaker because the baseline is disarmed.
    was_braked: bool,
    /// Whether anything above `info` has been found, or an action has failed, since the last tick.
    had_trouble: bool,
    /// For how many consecutive samples the kernel has had the network cut while the breaker was not open.
    stray_cuts: u32,
}

impl Containment {
    /// `trip` is why an earlier run of the sandbox was contained, if it was.
    pub fn new(trip: Option<Trip>, dry_run: bool, now: Moment) -> Self {
        Self {
            breaker: trip
                .map_or_else(|| Breaker::new(dry_run), |trip| Breaker::reopened(trip, now)),
            dry_run,
            last_dry_run: None,
            is_superseded: false,
            was_braked: false,
            had_trouble: false,
            stray_cuts: 0,
        }
    }

    pub fn is_open(&self) -> bool {
        self.breaker.trip().is_some()
    }

    pub fn contained(&self, sandbox: &Sandbox) -> Option<Contained> {
        let trip = self.breaker.trip().filter(|_| !self.is_superseded)?.clone();
        let route = Some(Route::to(&sandbox.description, &sandbox.profile));
        Some(Contained { sandbox: (*sandbox.reference).clone(), trip, route })
    }

    pub fn supersede(&mut self) {
        self.is_superseded = true;
    }

    /// What a critical alert does to the sandbox now, or why it does nothing.
    pub fn action(&self, sandbox: &Sandbox) -> Result<Action, &'static str> {
        match sandbox.profile.on_critical {
            _ if self.breaker.is_tripped() => Err("the sandbox's breaker is open already"),
            _ if sandbox.has_ended => Err("the sandbox has ended"),
            OnCritical::None => Err("the sandbox runs on, as its profile only observes"),
            OnCritical::Pause | OnCritical::EndCommand => Ok(Action::Pause),
            OnCritical::Kill => Ok(Action::Kill),
        }
    }

    pub fn readiness(&self, sandbox: &Sandbox) -> BreakerReadiness {
        if self.breaker.is_tripped() {
            BreakerReadiness::AlreadyTripped
        } else if self.dry_run || self.action(sandbox).is_err() {
            BreakerReadiness::Passive
        } else {
            BreakerReadiness::WouldTrip
        }
    }

    /// Logs a critical alert that has just arisen, and trips the breaker unless something forbids that.
    ///
    /// If its command is to be ended instead, returns the order for that, and the trip in case it fails.
    pub fn respond(
        &mut self,
        (alert, culprit): (Alert, Culprit),
        sandbox: &Sandbox,
        brake: &mut Brake,
        log: &mut SandboxLog,
        outbox: &mut Outbox,
    ) -> Option<(Order, Trip)> {
        let now = alert.time;
        outbox.tripped.insert(sandbox.cgroup);
        let action = match self.action(sandbox) {
            Ok(action) => action,
            Err(why_not) => {
                log.alert(alert, Some(why_not), sandbox, outbox);
                return None;
            }
        };
        let on_rate = matches!(alert.finding.cause, Cause::Signal { .. });
        if on_rate && brake.count_trip(sandbox.cgroup, &alert.finding, now) {
            let (finding, done) = brake::announcement(&sandbox.baseline);
            log.alert(Alert { finding, count: 1, time: now }, Some(&done), sandbox, outbox);
        }
        if on_rate && brake.is_applied(now) {
            self.was_braked = true;
            let why_not = "the sandbox runs on, as its baseline is disarmed for tripping too many";
            log.alert(alert, Some(why_not), sandbox, outbox);
            return None;
        }
        let reason = wording::reason(&sandbox.reference.name, &alert.finding, alert.count);
        let cause = Some(alert.finding.cause.name().to_owned());
        let pauses_first = alert.finding.pauses_first;
        let Culprit { command, can_be_ended } = culprit;
        let done = if can_be_ended { Action::EndCommand } else { action };
        let id = log.alert(alert, Some(self.describe(done, sandbox)), sandbox, outbox);
        let trip = Trip { action, cause, on_rate, pauses_first, reason, means: None, command };
        if can_be_ended && !self.dry_run {
            return Some((Order::own(done, &trip.reason, Some(id), now), trip));
        }
        if self.last_dry_run.is_none_or(|last| now.since(last) >= DRY_RUN_EVERY) {
            self.last_dry_run = self.dry_run.then_some(now);
            self.breaker.open(Trip { action: done, ..trip }, id, now, now);
        }
        None
    }

    fn describe(&self, action: Action, sandbox: &Sandbox) -> &'static str {
        let is_cut = sandbox.coverage.is_in_kernel();
        match action {
            Action::EndCommand if self.dry_run => {
                "sidecar would have ended the command, but this is a dry run"
            }
            Action::EndCommand => "sidecar is ending the command, and the sandbox runs on",
            Action::Kill if self.dry_run => {
                "sidecar would have killed the sandbox, but this is a dry run"
            }
            Action::Kill if is_cut => "sidecar cut the sandbox's network and is killing it",
            Action::Kill => "sidecar is killing the sandbox",
            _ if self.dry_run => "sidecar would have paused the sandbox, but this is a dry run",
            _ if is_cut => {
                "sidecar cut the sandbox's network and is pausing it until `sidecar resume`"
            }
            _ => "sidecar is pausing the sandbox until `sidecar resume`",
        }
    }

    /// Logs that someone else unpaused or restarted the sandbox, and contains it again.
    pub fn contain_again(
        &mut self,
        now: Moment,
        sandbox: &Sandbox,
        log: &mut SandboxLog,
        outbox: &mut Outbox,
    ) {
        let name = &sandbox.reference.name;
        let finding = Finding::new(
            Level::Critical,
            "containment-undone",
            "was unpaused or restarted by someone else while it was contained",
            format!("expected it to stay contained until `sidecar resume {name}`"),
        );
        let alert = Alert { finding, count: 1, time: now };
        let id = log.alert(alert, Some("sidecar is containing it again"), sandbox, outbox);
        self.breaker.contain_again(id, now);
    }

    /// Whether the brake kept this sandbox from tripping, and has now come off. True only once.
    pub fn take_brake_release(&mut self, brake: &Brake, now: Moment) -> bool {
        !brake.is_applied(now) && std::mem::take(&mut self.was_braked)
    }

    /// Keeps the current tick from counting as quiet.
    pub fn note_trouble(&mut self) {
        self.had_trouble = true;
    }

    /// Counts `span` of running time towards closing the breaker.
    pub fn advance(&mut self, span: Duration, sandbox: &Sandbox) {
        let was_quiet = !std::mem::take(&mut self.had_trouble);
        self.breaker.advance(span, was_quiet, &sandbox.profile);
    }

    /// Notes whether a sample found the network cut. Returns whether the kernel has held the sandbox for two samples
    /// for something that did not trip its breaker, as a reload can cause.
    pub fn is_cut_in_error(&mut self, is_cut: bool, sandbox: &Sandbox) -> bool {
        let is_stray = is_cut && !self.is_open() && !self.breaker.is_busy() && !sandbox.has_ended;
        self.stray_cuts = if is_stray { self.stray_cuts + 1 } else { 0 };
        let has_lasted = self.stray_cuts == 2;
        if has_lasted {
            self.stray_cuts = 0;
        }
        has_lasted
    }
}
