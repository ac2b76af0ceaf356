//! The detectors that evaluate all signals at once, and are trained now and then on a bounded sample of usual rows.

mod autoencoder;
mod forest;

use autoencoder::Autoencoder;
use fastrand::Rng;
use forest::Forest;
use statrs::statistics::{Data, OrderStatistics, Statistics};

use crate::config::Algorithm;

/// The fewest seconds in a row that a trained model must find unusual.
pub const PERSISTENCE: u32 = 5;
/// The rows that are kept, and the fewest that are worth training on.
const KEPT: usize = 2048;
const ENOUGH: u64 = 256;
/// The rows after which old ones give way to new ones, and the most between two trainings.
const MEMORY: u64 = 1 << 20;
const RETRAIN_EVERY: u64 = 1 << 16;
/// The most standard deviations that a value counts for, which keeps scores finite.
const LARGEST: f64 = 1e4;
/// How far past the usual rows' 99th percentile the threshold lies: added for the forest, a factor for the network.
const FOREST_MARGIN: f32 = 0.02;
const AUTOENCODER_MARGIN: f32 = 2.0;
/// The least error of the network, in standard deviations, that can be unusual.
const MIN_ERROR: f32 = 2.0;
/// The most columns that are named, and the share of the first one's blame that another needs.
const MAX_NAMED: usize = 3;
const NAMED_SHARE: f32 = 0.25;

/// An even sample of the usual rows. Missing values are NaN.
#[derive(Clone, Debug)]
pub struct Reservoir {
    rows: Vec<Vec<f32>>,
    offered: u64,
    due_at: u64,
    trained: Vec<Algorithm>,
    random: Rng,
}

impl Default for Reservoir {
    fn default() -> Self {
        Self {
            rows: Vec::new(),
            offered: 0,
            due_at: ENOUGH,
            trained: Vec::new(),
            random: Rng::with_seed(1),
        }
    }
}

impl Reservoir {
    pub fn offer(&mut self, row: &[f64]) {
        self.offered += 1;
        let copy = || row.iter().map(|&value| value as f32).collect();
        if self.rows.len() < KEPT {
            self.rows.push(copy());
        } else if let Some(old) =
            self.rows.get_mut(self.random.u64(..self.offered.min(MEMORY)) as usize)
        {
            *old = copy();
        }
    }

    /// A job, when the rows offered have doubled or other detectors are wanted.
    ///
    /// No column's standard deviation is taken to be less than `least_deviation`.
    pub fn training_due(
        &mut self,
        detectors: &[Algorithm],
        least_deviation: f64,
    ) -> Option<Training> {
        let wanted = || detectors.iter().copied().filter(|&detector| is_trained(detector));
        let stale = self.offered >= self.due_at || !wanted().eq(self.trained.iter().copied());
        if !stale || self.offered < ENOUGH || wanted().next().is_none() {
            return None;
        }
        self.due_at = self.offered + self.offered.min(RETRAIN_EVERY);
        self.trained = wanted().collect();
        let (rows, detectors) = (self.rows.clone(), self.trained.clone());
        Some(Training { rows, detectors, least_deviation, seed: self.offered })
    }
}

/// Whether the detector needs [`Models`].
pub fn is_trained(detector: Algorithm) -> bool {
    matches!(detector, Algorithm::IsolationForest | Algorithm::Autoencoder)
}

/// A training that is due. It owns all that it needs, so it can run on any thread, and always gives the same models.
#[derive(Clone, Debug)]
pub struct Training {
    rows: Vec<Vec<f32>>,
    detectors: Vec<Algorithm>,
    least_deviation: f64,
    seed: u64,
}

impl Training {
    /// Trains the models.
    pub fn run(self) -> Models {
        let scale = |column: usize| {
            let values =
                || self.rows.iter().map(|row| f64::from(row[column])).filter(|v| !v.is_nan());
            let (mean, deviation) = (values().mean(), values().population_std_dev());
            (mean, deviation.max(self.least_deviation).max(mean.abs() * 1e-6))
        };
        let mut models =
            Models { scales: (0..self.rows[0].len()).map(scale).collect(), each: Vec::new() };
        let rows: Vec<_> =
            self.rows.iter().map(|row| models.standard(row.iter().map(|&v| v.into()))).collect();
        let mut random = Rng::with_seed(self.seed);
        for detector in self.detectors {
            let model = match detector {
                Algorithm::IsolationForest => Model::Forest(Forest::train(&rows, &mut random)),
                _ => Model::Autoencoder(Autoencoder::train(&rows, &mut random).into()),
            };
            let mut unused = vec![0.0; models.scales.len()];
            let scores: Vec<f64> =
                rows.iter().map(|row| model.score(row, &mut unused).into()).collect();
            let highest = Data::new(scores).order_statistic(rows.len() * 99 / 100 + 1) as f32;
            let threshold = match model {
                Model::Forest(_) => highest + FOREST_MARGIN,
                Model::Autoencoder(_) => (highest * AUTOENCODER_MARGIN).max(MIN_ERROR),
            };
            models.each.push((detector, model, threshold));
        }
        models
    }
}

#[derive(Clone, Debug)]
enum Model {
    Forest(Forest),
    Autoencoder(Box<Autoencoder>),
}

impl Model {
    fn score(&self, row: &[f32], blame: &mut [f32]) -> f32 {
        match self {
            Self::Forest(forest) => forest.score(row, blame),
            Self::Autoencoder(network) => network.score(row, blame),
        }
    }
}

/// One model's result for a row.
#[derive(Clone, Debug)]
pub struct ModelScore {
    pub detector: Algorithm,
    pub score: f64,
    /// Whether the score is clearly beyond those of the rows trained on.
    pub unusual: bool,
    /// The columns behind the score, most to blame first, each with its Z-score. Never empty.
    pub columns: Vec<(usize, f64)>,
}

/// The trained models of one baseline.
#[derive(Clone, Debug, Default)]
pub struct Models {
    /// Each column's mean and standard deviation.
    scales: Vec<(f64, f64)>,
    each: Vec<(Algorithm, Model, f32)>,
}

impl Models {
    /// Scores `row` with each of `detectors` that has been trained.
    pub(super) fn evaluate(&self, row: &[f64], detectors: &[Algorithm]) -> Vec<ModelScore> {
        let row = self.standard(row.iter().copied());
        let scored = |(detector, model, threshold): &(Algorithm, Model, f32)| {
            let mut blame = vec![0.0; row.len()];
            let score = model.score(&row, &mut blame);
            let mut order: Vec<usize> = (0..row.len()).collect();
            order.sort_by(|&left, &right| blame[right].total_cmp(&blame[left]));
            let least = blame[order[0]] * NAMED_SHARE;
            let named = order.into_iter().take(MAX_NAMED).filter(|&column| blame[column] >= least);
            let columns = named.map(|column| (column, row[column].into())).collect();
            ModelScore {
                detector: *detector,
                score: score.into(),
                unusual: score > *threshold,
                columns,
            }
        };
        self.each.iter().filter(|(detector, ..)| detectors.contains(detector)).map(scored).collect()
    }

    fn standard(&self, row: impl Iterator<Item = f64>) -> Vec<f32> {
        let standard = |(value, (mean, deviation)): (f64, &(f64, f64))| {
            let score = ((value - mean) / deviation).clamp(-LARGEST, LARGEST);
            if score.is_nan() { 0.0 } else { score as f32 }
        };
        row.zip(&self.scales).map(standard).collect()
    }
}
