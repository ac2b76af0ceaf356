//! A pause that a runtime makes inside itself, which leaves the cgroup thawed. It is believed while little CPU is used.

use std::time::{Duration, Instant};

use crate::model::Runtime;

/// The CPU time that a paused runtime may use in one look, besides its share of the time that has gone by.
const SLACK: Duration = Duration::from_millis(100);
/// How often the measure starts afresh, so that a long rest does not hide new work.
const STRETCH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Halt {
    #[default]
    None,
    /// The runtime says that it is paused, and had used this much CPU at this time.
    Since(Runtime, Instant, Duration),
    /// It says so, and works on.
    Belied,
}

impl Halt {
    /// Takes in the cgroup's CPU time, and says whether the pause holds.
    pub fn holds(&mut self, now: Instant, cpu: Duration) -> bool {
        let Self::Since(runtime, then, before) = *self else { return false };
        let share = match runtime {
            // With systrap, its default platform, a paused one goes on using some 6% of a core.
            Runtime::Gvisor => 0.25,
            Runtime::Microvm => 0.01,
        };
        let span = now.duration_since(then);
        if cpu.saturating_sub(before) > SLACK + span.mul_f64(share) {
            *self = Self::Belied;
        } else if span >= STRETCH {
            *self = Self::Since(runtime, now, cpu);
        }
        *self != Self::Belied
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_after_a_long_rest_is_noticed_at_once_and_not_forgotten() {
        let (start, seconds) = (Instant::now(), Duration::from_secs_f64);
        let mut halt = Halt::Since(Runtime::Microvm, start, seconds(7.0));
        assert!(halt.holds(start + seconds(3600.0), seconds(7.5)));
        assert!(!halt.holds(start + seconds(3600.5), seconds(8.0)));
        assert!(!halt.holds(start + seconds(7200.0), seconds(8.0)));
    }

    #[test]
    fn a_paused_gvisor_may_tick_over_but_not_work() {
        let (start, seconds) = (Instant::now(), Duration::from_secs_f64);
        let mut halt = Halt::Since(Runtime::Gvisor, start, seconds(0.0));
        assert!(halt.holds(start + seconds(10.0), seconds(0.7)));
        assert!(!halt.holds(start + seconds(11.0), seconds(1.7)));
    }
}
