//! The limits on amounts that only grow, such as CPU time, bytes sent and age.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use super::measure::Total;
use super::status::{Breach, LimitStatus};
use crate::config::{Limit, Measure};
use crate::model::{Resources, Signal, Tick};

/// A total for each limit that measures one.
#[derive(Debug)]
pub struct Totals(BTreeMap<Limit, Total>);

impl Default for Totals {
    fn default() -> Self {
        let is_total = |limit: &&Limit| {
            matches!(limit.row().measure, Measure::Total(_) | Measure::Age | Measure::Spend)
        };
        Self(Limit::ALL.iter().filter(is_total).map(|&limit| (limit, Total::default())).collect())
    }
}

impl Totals {
    pub fn note(&mut self, tick: &Tick, resources: &Resources) {
        let seconds = tick.span.as_secs_f64();
        for (limit, total) in &mut self.0 {
            let signal = match limit.row().measure {
                Measure::Total(signal) => signal,
                // Each call was added as it ended, so a tick only says whether calls are seen.
                Measure::Spend => {
                    total.note(None, tick.readings[Signal::Tokens].map(|_| 0.0));
                    continue;
                }
                _ => {
                    total.note(None, Some(seconds));
                    continue;
                }
            };
            let step = tick.readings[signal].map(|rate| rate * seconds);
            match signal {
                Signal::Cpu => total.note(resources.cpu.map(|cpu| cpu.as_secs_f64()), step),
                Signal::DiskWritten => {
                    total.note(resources.disk_written.map(|bytes| bytes as f64), step)
                }
                _ => total.note(None, step.map(f64::round)),
            }
        }
    }

    pub fn check(&self, limit: Limit, max: f64) -> LimitStatus {
        let (total, unit) = (&self[limit], limit.row().unit);
        if total.used() <= max {
            return total.added.or_status().err().unwrap_or(LimitStatus::Clear);
        }
        let mut used = unit.describe(total.used());
        if used == unit.describe(max) {
            used = format!("just over {used}");
        }
        LimitStatus::Past(Breach::worded(limit, &used, max))
    }

    pub fn save(&self) -> Vec<(f64, f64)> {
        self.0.values().map(Total::stands_at).collect()
    }

    pub fn restore(&mut self, saved: &[(f64, f64)]) {
        for (total, &saved) in self.0.values_mut().zip(saved) {
            *total = Total::at(saved);
        }
    }
}

impl Index<Limit> for Totals {
    type Output = Total;

    fn index(&self, limit: Limit) -> &Total {
        &self.0[&limit]
    }
}

impl IndexMut<Limit> for Totals {
    fn index_mut(&mut self, limit: Limit) -> &mut Total {
        self.0.get_mut(&limit).expect("the limit measures a total")
    }
}
