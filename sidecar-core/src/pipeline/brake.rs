//! The brake, which disarms a baseline that trips too many sandboxes.

use std::net::IpAddr;
use std::time::Duration;

use crate::detect::learned::BaselineKey;
use crate::model::{CgroupId, Finding, Level, Moment, text};

/// How many sandboxes one baseline may trip within [`WINDOW`].
const MAX_TRIPS: usize = 4;
const WINDOW: Duration = Duration::from_secs(60);
/// How long a disarmed baseline's rate alerts trip no breaker.
const DISARMED_FOR: Duration = Duration::from_secs(600);

/// For a trip on traffic, the signal and the host. Only like trips say that the baseline is wrong.
type Likeness = Option<(String, IpAddr)>;

/// One baseline's recent trips.
#[derive(Default)]
pub struct Brake {
    trips: Vec<(Moment, CgroupId, Likeness)>,
    applied_until: Moment,
}

impl Brake {
    pub fn is_applied(&self, now: Moment) -> bool {
        now < self.applied_until
    }

    /// Counts a trip of `cgroup` for `finding`, which is about a rate, and returns whether that has just applied the brake.
    pub fn count_trip(&mut self, cgroup: CgroupId, finding: &Finding, now: Moment) -> bool {
        if self.is_applied(now) {
            return false;
        }
        self.trips.retain(|&(time, other, _)| other != cgroup && now.since(time) < WINDOW);
        let host = finding.evidence.endpoint.as_ref().map(|endpoint| endpoint.address);
        let likeness = host.map(|host| (finding.cause.name().to_owned(), host));
        let earlier = self.trips.iter().filter(|(.., other)| *other == likeness).count();
        self.trips.push((now, cgroup, likeness));
        if earlier >= MAX_TRIPS {
            self.applied_until = now + DISARMED_FOR;
        }
        self.is_applied(now)
    }
}

/// The finding for the trip that disarmed the baseline `key`, and the words for what was done.
pub fn announcement(key: &BaselineKey) -> (Finding, String) {
    let (trips, window) = (MAX_TRIPS + 1, text::span(WINDOW));
    let finding = Finding::new(
        Level::Critical,
        "baseline-brake",
        format!("is one of {trips} sandboxes that the baseline {key} tripped within {window}"),
        "expected one runaway at a time, so the baseline is probably wrong",
    );
    let span = text::span(DISARMED_FOR);
    (finding, format!("its rates are disarmed for {span}, while rules and limits stay armed"))
}
