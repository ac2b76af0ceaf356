//! A pause that a runtime makes inside itself, which leaves the cgroup thawed. It is believed while no CPU is used.

use std::time::{Duration, Instant};

/// The CPU time that a paused runtime may use in one look, besides a hundredth of the time that has gone by.
const SLACK: Duration = Duration::from_millis(100);
/// How often the measure starts afresh, so that a long rest does not hide new work.
const STRETCH: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Halt {
    #[default]
    None,
    /// The runtime says that it is paused, and had used this much CPU at this time.
    Since(Instant, Duration),
    /// It says so, and works on.
    Belied,
}

impl Halt {
    /// Takes in the cgroup's CPU time, and says whether the pause holds.
    pub fn holds(&mut self, now: Instant, cpu: Duration) -> bool {
        let Self::Since(then, before) = *self else { return false };
        let span = now.duration_since(then);
        if cpu.saturating_sub(before) > SLACK + span / 100 {
            *self = Self::Belied;
        } else if span >= STRETCH {
            *self = Self::Since(now, cpu);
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
        let mut halt = Halt::Since(start, seconds(7.0));
        assert!(halt.holds(start + seconds(3600.0), seconds(7.5)));
        assert!(!halt.holds(start + seconds(3600.5), seconds(8.0)));
        assert!(!halt.holds(start + seconds(7200.0), seconds(8.0)));
    }
}
