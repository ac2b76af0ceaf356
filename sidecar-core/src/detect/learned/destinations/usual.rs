//! What a baseline has learned about its destinations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::norm::{self, Norm, Terms};
use super::peaks::EpisodeId;
use super::tokens::UsualTokens;
use crate::detect::learned::rates::{Band, Distribution, LevelThresholds};
use crate::model::Signal;

/// The signals that are kept for each destination.
pub const SIGNALS: [Signal; 3] = [Signal::Connects, Signal::Requests, Signal::BytesOut];
pub const REQUESTS: usize = 1;
/// For the short and the long moving average, the rate of each signal up to which no destination alerts.
pub const PRIORS: [[f64; 3]; 2] = [[4.0, 4.0, 3.0 * MIB], [3.0, 3.0, MIB]];
const MIB: f64 = 1024.0 * 1024.0;

const MAX_DESTINATIONS: usize = 32;
/// More than any name with its port.
const MAX_NAME_BYTES: usize = 272;
/// The seconds after which old traffic counts half.
const MEMORY: f64 = 1_048_576.0;
/// The hourly averages that are kept, and how many seconds they must cover before a slow rise is judged by them.
const HOURS_KEPT: u32 = 1024;
const MIN_HISTORY: f64 = 3.0 * 3600.0;
/// The floor and the prior for a slow rise: a request an hour, and 30 in ten minutes.
const HOURLY_FLOOR: f64 = 1.0 / 3600.0;
const HOURLY_PRIOR: f64 = 0.05;

/// What one destination usually gets from one sandbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usual {
    /// The sandbox-seconds in which it was in use, and each signal's sum over them.
    seconds: f64,
    sums: [f64; 3],
    /// The baseline's age when it was last in use.
    used: f64,
    pub norms: [Norm; 3],
    /// The rate of requests in each hour that had any, and the seconds that those hours cover.
    hours: Distribution,
    history: f64,
    /// The highest slow rise that a person has declared normal.
    pub accepted_hourly: f64,
}

impl Usual {
    /// The mean rate of the signal at `column` of [`SIGNALS`].
    pub fn mean(&self, column: usize) -> f64 {
        if self.seconds > 0.0 { self.sums[column] / self.seconds } else { 0.0 }
    }

    pub fn thresholds(
        &self,
        window: usize,
        column: usize,
        prior: f64,
        terms: Terms<'_>,
    ) -> LevelThresholds {
        let common = terms.common[SIGNALS[column] as usize];
        self.norms[column].thresholds(window, [self.mean(column), common, prior], terms)
    }

    /// The thresholds for a slow rise in requests, once there are hours to compare it with.
    pub fn hourly_thresholds(&self, terms: Terms<'_>) -> Option<LevelThresholds> {
        (self.history >= MIN_HISTORY).then(|| {
            let shape = self.hours.shape(0.05, 0.05);
            norm::thresholds(shape, HOURLY_FLOOR, self.accepted_hourly, HOURLY_PRIOR, terms)
        })
    }

    pub fn hourly_mean(&self) -> f64 {
        self.hours.mean()
    }

    pub fn learn(&mut self, seconds: f64, amounts: [f64; 3], age: f64) {
        (self.seconds, self.used) = (self.seconds + seconds, age);
        self.sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
        if self.seconds > MEMORY {
            (self.seconds, self.sums) = (self.seconds / 2.0, self.sums.map(|sum| sum / 2.0));
        }
    }

    /// Learns the `rate` of requests in an hour, or in as much of one as the sandbox lived.
    pub fn learn_hour(&mut self, rate: f64, seconds: f64) {
        if rate > 0.0 {
            self.hours.learn(rate, 0.0, HOURLY_FLOOR, HOURS_KEPT);
            self.history = (self.history + seconds).min(MIN_HISTORY);
        }
    }

    /// How much it deserves its place: first what a person accepted, then what is used much and lately.
    fn rank(&self, age: f64) -> (bool, f64) {
        let accepted = self.norms.iter().map(Norm::accepted).sum::<f64>() + self.accepted_hourly;
        (accepted > 0.0, self.seconds * ((self.used - age) / MEMORY).exp2())
    }

    fn merge(&mut self, other: &Self, first_episode: u64, age: f64) {
        self.learn(other.seconds, other.sums, age);
        for (norm, more) in self.norms.iter_mut().zip(&other.norms) {
            norm.merge(more, first_episode, age);
        }
        self.hours.merge(&other.hours);
        self.history = (self.history + other.history).min(MIN_HISTORY);
        self.accepted_hourly = self.accepted_hourly.max(other.accepted_hourly);
    }

    fn is_valid(&self) -> bool {
        let numbers = [self.seconds, self.used, self.history, self.accepted_hourly];
        numbers.iter().chain(&self.sums).all(|number| (0.0..1e100).contains(number))
            && self.norms.iter().all(Norm::is_valid)
            && self.hours.is_valid()
    }
}

/// A usual destination, as `status` and `baseline show` give it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DestinationStatus {
    /// `HOST:PORT`, as a rule writes it.
    pub destination: String,
    /// The sandbox-seconds in which it was in use.
    pub seconds: f64,
    /// Its connects, requests and bytes out.
    pub signals: BTreeMap<Signal, DestinationBand>,
}

/// One signal of one sandbox at one destination, per second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DestinationBand {
    /// Its mean while the destination is in use.
    pub expected: f64,
    /// Where `warning` begins.
    pub warning: f64,
    /// Where `critical` begins.
    pub critical: f64,
}

/// A baseline's usual destinations, by `HOST:PORT`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Destinations {
    usual: BTreeMap<String, Usual>,
    /// How many destinations a sandbox usually tries in vain.
    pub(super) sweep: Norm,
    episodes: u64,
    #[serde(default, skip_serializing_if = "UsualTokens::is_empty")]
    pub(super) tokens: UsualTokens,
}

impl Destinations {
    pub(super) fn begin_episode(&mut self) -> EpisodeId {
        self.episodes = self.episodes.wrapping_add(1);
        EpisodeId(self.episodes)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Usual> {
        self.usual.get(name)
    }

    /// What is known of `name`. The least used destination makes room for a new one.
    pub(super) fn entry(&mut self, name: &str, age: f64) -> &mut Usual {
        if !self.usual.contains_key(name) {
            let ranked = self.usual.iter().map(|(name, usual)| (usual.rank(age), name));
            let least = ranked.reduce(|least, next| if next.0 < least.0 { next } else { least });
            if let Some((_, least)) = least.filter(|_| self.usual.len() >= MAX_DESTINATIONS) {
                self.usual.remove(&least.clone());
            }
            self.usual.insert(name.to_owned(), Usual::default());
        }
        self.usual.get_mut(name).expect("it was just put in")
    }

    /// Each destination with the thresholds of its short moving average, most used first.
    pub fn status(&self, terms: Terms<'_>) -> Vec<DestinationStatus> {
        let status = |(name, usual): (&String, &Usual)| {
            let band = |column: usize| {
                let [_, warning, critical] =
                    usual.thresholds(0, column, PRIORS[0][column], terms).levels;
                let expected = usual.mean(column);
                (SIGNALS[column], DestinationBand { expected, warning, critical })
            };
            let signals = (0..SIGNALS.len()).map(band).collect();
            DestinationStatus { destination: name.clone(), seconds: usual.seconds.round(), signals }
        };
        let mut all: Vec<_> = self.usual.iter().map(status).collect();
        all.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        all
    }

    /// Where a sandbox's tokens usually lie.
    pub fn tokens_band(&self, terms: Terms<'_>) -> Option<Band> {
        self.tokens.band(terms)
    }

    /// Adds all that `other` has learned. `age` is that of both baselines together.
    pub fn merge(&mut self, other: &Self, age: f64) {
        let first = self.episodes;
        self.episodes = first.wrapping_add(other.episodes);
        self.sweep.merge(&other.sweep, first, age);
        self.tokens.merge(&other.tokens);
        for (name, more) in &other.usual {
            self.entry(name, age).merge(more, first, age);
        }
    }

    pub fn is_valid(&self) -> bool {
        self.usual.len() <= MAX_DESTINATIONS
            && self.sweep.is_valid()
            && self.tokens.is_valid()
            && self
                .usual
                .iter()
                .all(|(name, usual)| name.len() <= MAX_NAME_BYTES && usual.is_valid())
    }
}
