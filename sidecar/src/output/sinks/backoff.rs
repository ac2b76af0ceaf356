//! How long a sink waits after failures, and when it gives up on a message.

use std::time::{Duration, Instant};

use super::client::Failure;

const FIRST_WAIT: Duration = Duration::from_millis(250);
/// The longest wait, unless the sink asks for more.
pub const MAX_WAIT: Duration = Duration::from_secs(15);

/// A run of consecutive failures.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
    /// How many of the failures were the sink refusing the current message.
    refusals: u32,
    until: Option<Instant>,
}

impl Backoff {
    /// Counts a failure, and returns whether the current message should be dropped.
    pub fn fail(&mut self, failure: &Failure) -> bool {
        if let Some(tries) = failure.tries {
            self.refusals += 1;
            if self.refusals >= tries {
                self.reset();
                return true;
            }
        }
        let longest = (FIRST_WAIT * (1 << self.failures.min(8))).min(MAX_WAIT);
        // The jitter keeps a fleet from coming back all at once.
        let wait = longest.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.until = Some(Instant::now() + wait.max(failure.wait));
        self.failures = self.failures.saturating_add(1);
        false
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// How long it is until the next request may be made.
    pub fn remaining(&self) -> Duration {
        self.until.map_or(Duration::ZERO, |until| until.saturating_duration_since(Instant::now()))
    }
}
