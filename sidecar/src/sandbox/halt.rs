//! A pause that a runtime makes inside itself, which leaves the cgroup thawed. It is believed while little CPU is used.

use std::time::{Duration, Instant};

use sidecar_core::model::{Runtime, RuntimeProperties};

/// The CPU time that a paused runtime may use in one check, on top of its share of the elapsed time.
const SLACK: Duration = Duration::from_millis(100);
/// How often the measuring window restarts, so that a long idle period does not hide new work.
const STRETCH: Duration = Duration::from_secs(10);
/// How long after a pause events from before it can still arrive.
const STRAGGLING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Halt {
    #[default]
    None,
    /// The runtime has reported a pause since `began`. At the time `then`, it had used this much `cpu`.
    Since { runtime: Runtime, began: Instant, then: Instant, cpu: Duration },
    /// The runtime reports a pause, but the workload is still active.
    StillActive,
}

impl Halt {
    pub fn new(runtime: Runtime, now: Instant, cpu: Duration) -> Self {
        Self::Since { runtime, began: now, then: now, cpu }
    }

    /// Notes that the workload was active at some time in the last `span`.
    pub fn note_work(&mut self, now: Instant, span: Duration) {
        if matches!(*self, Self::Since { began, .. } if now.duration_since(began) > span + STRAGGLING)
        {
            *self = Self::StillActive;
        }
    }

    /// Given the cgroup's CPU time, returns whether the pause is still believed.
    pub fn holds(&mut self, now: Instant, cpu: Duration) -> bool {
        let Self::Since { runtime, began, then, cpu: before } = *self else { return false };
        let share = RuntimeProperties::of(Some(runtime)).paused_cores;
        let span = now.duration_since(then);
        if cpu.saturating_sub(before) > SLACK + span.mul_f64(share) {
            *self = Self::StillActive;
        } else if span >= STRETCH {
            *self = Self::Since { runtime, began, then: now, cpu };
        }
        *self != Self::StillActive
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_after_a_long_rest_is_noticed_at_once_and_not_forgotten() {
        let (start, seconds) = (Instant::now(), Duration::from_secs_f64);
        let mut halt = Halt::new(Runtime::Microvm, start, seconds(7.0));
        assert!(halt.holds(start + seconds(3600.0), seconds(7.5)));
        assert!(!halt.holds(start + seconds(3600.5), seconds(8.0)));
        assert!(!halt.holds(start + seconds(7200.0), seconds(8.0)));
    }

    #[test]
    fn an_act_disproves_a_pause_unless_it_may_be_from_before() {
        let (start, second) = (Instant::now(), Duration::from_secs(1));
        let mut halt = Halt::new(Runtime::Gvisor, start, Duration::ZERO);
        halt.note_work(start + 2 * second, second);
        assert!(halt.holds(start + 60 * second, Duration::ZERO));
        halt.note_work(start + 61 * second, second);
        assert!(!halt.holds(start + 61 * second, Duration::ZERO));
    }

    #[test]
    fn a_paused_gvisor_may_tick_over_but_not_work() {
        let (start, seconds) = (Instant::now(), Duration::from_secs_f64);
        let mut halt = Halt::new(Runtime::Gvisor, start, seconds(0.0));
        assert!(halt.holds(start + seconds(10.0), seconds(0.7)));
        assert!(!halt.holds(start + seconds(11.0), seconds(1.7)));
    }
}
