//! The limit on live tasks, and the guard against runaway forking.

use std::time::Duration;

use super::guard::Guard;
use super::measure::Gauge;
use super::status::{Breach, LimitStatus};
use crate::config::{Limit, Profile};
use crate::model::{Level, Room, text};

const WARNING: f64 = 1000.0;
/// From this many tasks, sustained growth of `CLIMB` a second is critical.
const MANY: f64 = 2000.0;
const CLIMB: f64 = 20.0;
/// Growing past this is critical at any speed.
const MAX_TASKS: u64 = 4096;

#[derive(Debug, Default)]
pub struct Tasks {
    pub live: Gauge,
    hard_limit: Option<u64>,
    /// The task count when the sandbox was first seen. Thousands that were already there do not count as growth.
    first: Option<u64>,
    /// The highest count since the last tick. If the sandbox is paused at once, only the probes see that count.
    pub peak: f64,
}

impl Tasks {
    pub fn note(&mut self, live: Option<f64>, span: Duration, profile: &Profile, room: &Room) {
        self.live.note(live, span);
        self.hard_limit = room.task_limit;
        self.first = self.first.or(live.map(|live| live as u64));
        self.peak = live.unwrap_or(self.peak);
        let lowest = || self.guard_ceiling(room).min(MANY as u64);
        self.live.settle(profile.limits.tasks.unwrap_or_else(lowest) as f64);
    }

    pub fn make_room(&mut self) {
        self.live.make_room(self.peak, self.hard_limit);
    }

    pub fn ceiling(&self, profile: &Profile, room: &Room) -> u64 {
        let guard = profile.default_rules.then(|| self.guard_ceiling(room));
        profile.limits.tasks.or(guard).map_or(u64::MAX, |most| most.max(self.live.leeway as u64))
    }

    pub fn passed(&mut self, profile: &Profile, room: &Room, live: u64) -> (&'static str, Breach) {
        self.peak = self.peak.max(live as f64);
        self.hard_limit = room.task_limit;
        let live = live as f64;
        match profile.limits.get(Limit::Tasks) {
            Some(max) => (Limit::Tasks.name(), Breach::of_limit(Limit::Tasks, live, max)),
            None => (Guard::Tasks.name(), guard_breach(live, room)),
        }
    }

    pub fn limit(&self, max: f64) -> LimitStatus {
        match self.live.now.or_status() {
            Err(status) => status,
            Ok(live) if live <= self.live.leeway.max(max) => LimitStatus::inside(live, max),
            Ok(live) => LimitStatus::Past(Breach::of_limit(Limit::Tasks, live, max)),
        }
    }

    pub fn guard(&self, room: &Room) -> LimitStatus {
        let Some(live) = self.live.now.value else { return LimitStatus::Near };
        let ceiling = self.guard_ceiling(room) as f64;
        let climbs = live >= MANY && self.live.growth.steady() >= CLIMB;
        if live > self.live.leeway && (live > ceiling || climbs) {
            LimitStatus::Past(guard_breach(live, room))
        } else if live >= WARNING {
            LimitStatus::past(
                Level::Warning,
                had(live),
                format!("fewer than {}", text::number(WARNING)),
            )
        } else {
            LimitStatus::inside(live, ceiling.min(WARNING))
        }
    }

    fn guard_ceiling(&self, room: &Room) -> u64 {
        let most = self.first.map_or(MAX_TASKS, |first| MAX_TASKS.max(first + first / 10));
        room.task_limit.map_or(most, |limit| most.min(four_fifths(limit)))
    }
}

/// Rounded up, so that a tiny pid limit may be used in full.
fn four_fifths(limit: u64) -> u64 {
    limit - limit / 5
}

fn had(live: f64) -> String {
    format!("had {} live tasks", text::number(live))
}

fn guard_breach(live: f64, room: &Room) -> Breach {
    let (seen, expected) = match room.task_limit.filter(|&limit| live > four_fifths(limit) as f64) {
        Some(limit) => {
            (had(live), format!("at most 80% of its pid limit of {}", text::number(limit as f64)))
        }
        None => (
            had(live) + " and rising",
            "far fewer, or a tasks limit that allows for so many".into(),
        ),
    };
    Breach { level: Level::Critical, seen, expected }
}
