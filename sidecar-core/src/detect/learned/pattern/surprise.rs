//! How surprising a distance is.

/// Turns a distance into evidence, by how it compares with the distances before it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Surprise {
    count: f64,
    mean: f64,
    mean_square: f64,
}

impl Surprise {
    const MEMORY: f64 = 2000.0;
    const ENOUGH: f64 = 24.0;
    const LARGEST: f64 = 1000.0;

    /// The logarithm of one plus the Z-score, so that several views that agree outweigh one extreme view.
    pub fn of(&mut self, distance: f64, grain: f64) -> f64 {
        let deviation = (self.mean_square - self.mean * self.mean).max(0.0).sqrt();
        let excess = distance - self.mean - grain;
        let score =
            if self.count >= Self::ENOUGH && excess > 1e-14 { excess / deviation } else { 0.0 };
        self.count = (self.count + 1.0).min(Self::MEMORY);
        self.mean += (distance - self.mean) / self.count;
        self.mean_square += (distance * distance - self.mean_square) / self.count;
        score.min(Self::LARGEST).ln_1p()
    }
}
