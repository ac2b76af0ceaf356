//! Finds the events that a recording holds only as hits or as counts, so that each operation is evaluated once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sidecar_core::config::{Profile, Rule, Target};
use sidecar_core::model::syscall::Syscall;
use sidecar_core::model::{Event, Moment, Sample, Subject};

/// The most operations remembered, and for how long. An operation's event and its hit arrive on different rings.
const MAX_REMEMBERED: usize = 65_536;
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
/// The most calls of one syscall that are evaluated for a sample, unless a rule counts to more.
const MAX_CALLS: u32 = 100;

/// Identifies an operation: its event and its hit have the same timestamp. A rename is two operations at one time.
type Mark = (Moment, Option<u8>);

fn mark(time: Moment, event: &Event) -> Mark {
    match event.subject {
        Subject::File { op, .. } => (time, Some(op as u8)),
        _ => (time, None),
    }
}

/// One sandbox's recent events.
#[derive(Default)]
pub struct RecentEvents {
    /// The operations that have arrived, each with whether that was as a hit.
    arrived: BTreeSet<(Mark, bool)>,
    /// How many calls of each syscall arrived as individual events since the last sample.
    calls: BTreeMap<Syscall, u32>,
}

impl RecentEvents {
    /// Notes an event or a hit, and says whether its operation is yet to be evaluated.
    pub fn is_new(&mut self, time: Moment, event: &Event, is_hit: bool) -> bool {
        if let Subject::Syscall(call) = event.subject {
            *self.calls.entry(call.whole().unwrap_or(call)).or_default() += 1;
        }
        let is_new = !self.arrived.contains(&(mark(time, event), !is_hit));
        self.arrived.insert((mark(time, event), is_hit));
        if self.arrived.len() > MAX_REMEMBERED {
            self.arrived.pop_first();
        }
        is_new
    }

    /// Forgets the operations whose other half can no longer arrive.
    pub fn forget_old(&mut self, now: Moment) {
        while self.arrived.first().is_some_and(|((time, _), _)| now.since(*time) > REMEMBERED_FOR) {
            self.arrived.pop_first();
        }
    }

    /// The syscalls in `sample` that `profile` has rules for, and that no hit has reported.
    pub fn take_counted_calls(&mut self, sample: &Sample, profile: &Profile) -> Vec<Event> {
        let told = std::mem::take(&mut self.calls);
        let is_weighed = |rule: &Rule| rule.is_default && rule.name == "host-escape";
        let mut events = Vec::new();
        for &(call, count) in &sample.calls {
            let rules = || profile.rules.iter().filter(|rule| names(rule, call));
            // A count does not say which program made the call, nor in which user namespace.
            if let Some(most) = rules().map(|rule| rule.count.max(MAX_CALLS)).max()
                && rules().all(|rule| rule.unless_program.is_empty() && !is_weighed(rule))
            {
                let untold = count.saturating_sub(told.get(&call).copied().unwrap_or(0));
                let event = Event { process: None, subject: Subject::Syscall(call) };
                events.extend(std::iter::repeat_n(event, untold.min(most) as usize));
            }
        }
        events
    }
}

fn names(rule: &Rule, call: Syscall) -> bool {
    matches!(&rule.target, Target::Syscalls(calls) if calls.any.contains(&call) && !calls.except.contains(&call))
}
