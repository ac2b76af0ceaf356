//! Decides when one sandbox's findings become alerts.

use crate::dedup::{Alert, Deduplicator};
use crate::model::{Delivery, Finding, Level, Moment};

/// What the breaker would do about a critical alert.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BreakerReadiness {
    WouldTrip,
    AlreadyTripped,
    /// Nothing: this is a dry run, the profile only observes, or the sandbox has ended.
    Passive,
}

/// The alerts that are due once a finding has been queued, in the order in which to log them.
#[derive(Default)]
pub struct DueAlerts {
    /// Those that were waiting, and must be logged before a trip.
    pub earlier: Vec<Alert>,
    /// The finding's own, unless it now waits.
    pub current: Option<Alert>,
}

/// The findings that wait for their repeats.
#[derive(Default)]
pub struct AlertQueue {
    dedup: Deduplicator,
}

impl AlertQueue {
    pub fn recent(&self) -> &Deduplicator {
        &self.dedup
    }

    /// Whether `finding` is only the tail of the file changes that tripped the breaker: other threads were already in
    /// a syscall when the first one was stopped.
    pub fn is_in_flight_change(&self, finding: &Finding, breaker: BreakerReadiness) -> bool {
        breaker == BreakerReadiness::AlreadyTripped
            && matches!(finding.delivery, Delivery::RuleHit { .. })
            && finding.evidence.change.is_some()
            && self.dedup.last_of(finding.cause.name()).is_some()
    }

    pub fn push(
        &mut self,
        mut finding: Finding,
        breaker: BreakerReadiness,
        now: Moment,
    ) -> DueAlerts {
        let is_critical = finding.level == Level::Critical;
        let count = match finding.delivery.clone() {
            Delivery::Immediate => {
                let earlier = if is_critical { self.take_all(now) } else { Vec::new() };
                return DueAlerts {
                    earlier,
                    current: Some(Alert { finding, count: 1, time: now }),
                };
            }
            Delivery::Deduplicated { count } => count,
            Delivery::RuleHit { outranks, threshold } => {
                self.absorb(&mut finding, &outranks, threshold, breaker)
            }
        };
        let trips = is_critical && breaker == BreakerReadiness::WouldTrip;
        let mut due = DueAlerts::default();
        if trips {
            due.earlier = self.take_all(now);
        }
        self.dedup.add(finding, count, now);
        if is_critical {
            due.current = self.dedup.take_newest(trips).map(|alert| Alert { time: now, ..alert });
        }
        due
    }

    /// Merges the waiting hits of the `milder` rules into `finding`, and returns how many hits it then stands for.
    fn absorb(
        &mut self,
        finding: &mut Finding,
        milder: &[String],
        threshold: u64,
        breaker: BreakerReadiness,
    ) -> u64 {
        let is_first = self.dedup.last_of(finding.cause.name()).is_none();
        let mut count = 1;
        if is_first || breaker != BreakerReadiness::AlreadyTripped {
            for name in milder {
                count += self.dedup.absorb(name, finding);
                // If the changes came slowly, an earlier warning reported the first ones. Count those too.
                if is_first {
                    count = count.max(threshold);
                }
            }
        }
        count
    }

    /// Takes the alerts that have waited long enough.
    pub fn take_due(&mut self, now: Moment) -> Vec<Alert> {
        self.dedup.take_due(now, false)
    }

    /// Takes the alerts that are due because the process `pid` has exited. Whoever ran it is about to ask why it failed.
    pub fn take_at_exit(&mut self, pid: u32) -> Vec<Alert> {
        self.dedup.take_first_denials(pid)
    }

    pub fn take_all(&mut self, now: Moment) -> Vec<Alert> {
        self.dedup.take_due(now, true)
    }
}
