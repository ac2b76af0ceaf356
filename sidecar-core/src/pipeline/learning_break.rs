//! Keeps a baseline from learning from a sandbox that has just had a warning, or been resumed.

use std::time::Duration;

use crate::detect::learned::Warmth;

/// For how long after a rule's first warning nothing is learned from the sandboxes that hit it.
const AFTER_WARNING: Duration = Duration::from_secs(30);
/// The most of a warm-up that such a break may take.
const MAX_WARMUP_SHARE: f64 = 0.25;
/// The break for a resumed sandbox, which finishes what it was doing and catches up on its timers.
const AFTER_RESUME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct LearningBreak {
    /// The running time until the baseline may learn from the sandbox again.
    left: Duration,
    /// Whether the last observation raised a warning, which may be about the event that is waiting to be learned.
    has_just_warned: bool,
}

impl LearningBreak {
    pub fn is_active(&self) -> bool {
        self.has_just_warned || !self.left.is_zero()
    }

    /// Begins a break for a warning whose cause first warned `age` ago. Only a new cause gets a long one, or else a recurring
    /// warning would suspend learning forever.
    pub fn warned(&mut self, age: Duration, warmth: Warmth) {
        let mut span = AFTER_WARNING;
        if !warmth.is_warm() {
            span = span.min(warmth.needed.mul_f64(MAX_WARMUP_SHARE));
        }
        self.left = self.left.max(span.saturating_sub(age));
        self.has_just_warned = true;
    }

    /// Notes that the event that was waiting to be learned has been dealt with.
    pub fn event_settled(&mut self) {
        self.has_just_warned = false;
    }

    pub fn resumed(&mut self) {
        self.left = AFTER_RESUME;
    }

    pub fn advance(&mut self, span: Duration) {
        self.left = self.left.saturating_sub(span);
    }
}
