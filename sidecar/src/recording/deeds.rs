//! Finds the deeds that a recording holds only as hits or as counts, so that each act is judged once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::config::{Profile, Rule, Target};
use crate::model::syscall::Syscall;
use crate::model::{Deed, Moment, Sample, Subject};

/// The most acts that are remembered, and for how long. An act's two events come by different rings.
const MOST_REMEMBERED: usize = 65_536;
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
/// The most calls of one syscall that are judged for a sample, unless a rule counts to more.
const MOST_CALLS: u32 = 100;

/// Both events of an act bear its time to the nanosecond. A rename is two acts at one time.
type Mark = (Moment, Option<u8>);

fn mark(time: Moment, deed: &Deed) -> Mark {
    match deed.subject {
        Subject::File { touch, .. } => (time, Some(touch as u8)),
        _ => (time, None),
    }
}

/// One sandbox's recent deeds.
#[derive(Default)]
pub struct Deeds {
    told: BTreeSet<Mark>,
    /// Hits that wait to see whether their act is told in its proper place.
    hits: Vec<(Moment, Deed)>,
    told_as_hits: BTreeSet<Mark>,
    /// The syscalls told one by one since the last sample.
    calls: BTreeMap<Syscall, u32>,
}

impl Deeds {
    /// Notes a deed, and says whether it is yet to be judged.
    pub fn did(&mut self, time: Moment, deed: &Deed) -> bool {
        self.count(deed);
        self.told.insert(mark(time, deed));
        if self.told.len() > MOST_REMEMBERED {
            self.told.pop_first();
        }
        !self.told_as_hits.contains(&mark(time, deed))
    }

    /// Notes a hit, and says whether so many wait that they should be taken now.
    pub fn hit(&mut self, time: Moment, deed: Deed) -> bool {
        self.count(&deed);
        self.hits.push((time, deed));
        self.hits.len() >= MOST_REMEMBERED
    }

    fn count(&mut self, deed: &Deed) {
        if let Subject::Syscall(call) = deed.subject {
            *self.calls.entry(call).or_default() += 1;
        }
    }

    /// The hits whose acts were not told: refused ones, syscalls, and those that a full ring dropped.
    pub fn take_lone_hits(&mut self, now: Moment) -> Vec<(Moment, Deed)> {
        let mut lone = std::mem::take(&mut self.hits);
        lone.retain(|(time, deed)| !self.told.contains(&mark(*time, deed)));
        self.told_as_hits.extend(lone.iter().map(|(time, deed)| mark(*time, deed)));
        for marks in [&mut self.told, &mut self.told_as_hits] {
            while marks.len() > MOST_REMEMBERED
                || marks.first().is_some_and(|(time, _)| now.since(*time) > REMEMBERED_FOR)
            {
                marks.pop_first();
            }
        }
        lone
    }

    /// The syscalls in `sample` that `profile` has rules for, and that no hit has told of.
    pub fn take_counted_calls(&mut self, sample: &Sample, profile: &Profile) -> Vec<Deed> {
        let told = std::mem::take(&mut self.calls);
        let is_weighed = |rule: &Rule| rule.is_default && rule.name == "host-escape";
        let mut deeds = Vec::new();
        for &(call, count) in &sample.calls {
            let rules = || profile.rules.iter().filter(|rule| names(rule, call));
            // A count does not say which program made the call, nor in which user namespace.
            if let Some(most) = rules().map(|rule| rule.count.max(MOST_CALLS)).max()
                && rules().all(|rule| rule.unless_program.is_empty() && !is_weighed(rule))
            {
                let untold = count.saturating_sub(told.get(&call).copied().unwrap_or(0));
                let deed = Deed { process: None, subject: Subject::Syscall(call) };
                deeds.extend(std::iter::repeat_n(deed, untold.min(most) as usize));
            }
        }
        deeds
    }
}

fn names(rule: &Rule, call: Syscall) -> bool {
    matches!(&rule.target, Target::Syscalls(calls) if calls.any.contains(&call) && !calls.except.contains(&call))
}
