//! Counts durations in buckets.

/// The upper bounds, in seconds, of the buckets of the time to contain, and of a command's duration.
pub const CONTAINMENT_BOUNDS: &[f64] =
    &[0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0];
pub const COMMAND_BOUNDS: &[f64] = &[0.01, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1800.0];

#[derive(Clone)]
pub struct Histogram {
    /// Each upper bound, and how many observations were at or below it.
    pub buckets: Vec<(f64, u64)>,
    pub count: u64,
    pub sum: f64,
}

impl Histogram {
    pub fn new(bounds: &[f64]) -> Self {
        Self { buckets: bounds.iter().map(|&bound| (bound, 0)).collect(), count: 0, sum: 0.0 }
    }

    pub fn observe(&mut self, seconds: f64) {
        for (bound, within) in &mut self.buckets {
            *within += u64::from(seconds <= *bound);
        }
        self.count += 1;
        self.sum += seconds;
    }
}
