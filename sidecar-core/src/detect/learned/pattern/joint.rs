//! How far a row breaks the correlations between its columns: its Mahalanobis distance.

use super::surprise::Surprise;

/// The rows over which means and covariances are taken.
const MEMORY: f64 = 4096.0;
/// The rows between two factorings of the covariance, which cost the cube of the columns.
const REFACTOR_EVERY: u64 = 32;
/// The share of its variance that each column is taken to have on its own, so that twin columns can be factored.
const RIDGE: f64 = 0.03;
/// The rows over which the distance is smoothed.
const SMOOTHING: f64 = 4.0;
/// The most that one column's residual counts, in standard deviations.
const MAX_RESIDUAL: f64 = 100.0;

/// The running means and covariances.
#[derive(Clone, Debug, Default)]
pub struct Joint {
    rows: u64,
    means: Vec<f64>,
    /// Lower triangles, a row of the matrix each: of the covariance, and of its Cholesky factor.
    covariance: Vec<Vec<f64>>,
    factor: Vec<Vec<f64>>,
    distance: f64,
    surprise: Surprise,
}

impl Joint {
    /// Takes in a row, and returns the evidence that its columns disagree. A missing value counts as the mean.
    pub fn push(&mut self, row: &[f64]) -> f64 {
        if self.rows == 0 {
            self.means = vec![f64::NAN; row.len()];
            self.covariance = (1..=row.len()).map(|length| vec![0.0; length]).collect();
        }
        let offset = |(mean, &value): (&mut f64, &f64)| {
            if mean.is_nan() {
                *mean = value;
            }
            if value.is_nan() { 0.0 } else { value - *mean }
        };
        let offsets: Vec<f64> = self.means.iter_mut().zip(row).map(offset).collect();
        let evidence = if self.factor.is_empty() { 0.0 } else { self.evaluate(&offsets) };
        self.rows += 1;
        let weight = 1.0 / (self.rows as f64).min(MEMORY);
        for ((mean, line), own) in self.means.iter_mut().zip(&mut self.covariance).zip(&offsets) {
            *mean += own * weight;
            for (covariance, other) in line.iter_mut().zip(&offsets) {
                *covariance += (own * other - *covariance) * weight;
            }
        }
        if self.rows.is_multiple_of(REFACTOR_EVERY) && self.rows > 2 * row.len() as u64 {
            self.refactor();
        }
        evidence
    }

    fn evaluate(&mut self, offsets: &[f64]) -> f64 {
        let mut residuals = Vec::with_capacity(offsets.len());
        for (line, offset) in self.factor.iter().zip(offsets) {
            let residual = over(offset - dot(line, &residuals), line[residuals.len()]);
            residuals.push(residual.clamp(-MAX_RESIDUAL, MAX_RESIDUAL));
        }
        self.distance += (dot(&residuals, &residuals).sqrt() - self.distance) / SMOOTHING;
        self.surprise.of(self.distance, 0.01)
    }

    fn refactor(&mut self) {
        self.factor.clear();
        for (at, covariances) in self.covariance.iter().enumerate() {
            let mut line = Vec::with_capacity(at + 1);
            for (above, covariance) in self.factor.iter().zip(covariances) {
                line.push(over(covariance - dot(above, &line), above[line.len()]));
            }
            line.push((covariances[at] * (1.0 + RIDGE) - dot(&line, &line)).max(0.0).sqrt());
            self.factor.push(line);
        }
    }
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

/// Divides by `deviation`, or returns 0 for a column that has never varied.
fn over(value: f64, deviation: f64) -> f64 {
    if deviation > 0.0 { value / deviation } else { 0.0 }
}
