//! Finds a sweep: many different destinations, most of which do not answer.

use super::excess::Excess;
use super::norm::Terms;
use super::peaks::EpisodeId;
use super::usual::Destinations;
use crate::model::{Endpoint, FlowRecord, Level, Process, Signal};

/// The time constant of the moving sums, in seconds.
const HORIZON: f64 = 30.0;
/// The sums up to which nothing is a warning, and up to which nothing is critical.
const PRIORS: [(Level, f64); 2] = [(Level::Warning, 64.0), (Level::Critical, 128.0)];
/// The failed connects for each destination. Clients that try IPv6 and then IPv4 fail at half of theirs.
const FAILED_SHARE: f64 = 0.75;

#[derive(Clone, Debug, Default)]
pub struct Sweep {
    /// The moving sums of `destinations` and of `failed_connects`.
    tried: f64,
    failed: f64,
    /// For how many seconds destinations have been tried in vain, and how many.
    seconds: f64,
    total: f64,
    episode: Option<EpisodeId>,
    /// The latest flow that failed at another destination than the one before it.
    last: Option<Box<(Endpoint, Option<Process>)>>,
    previous_port: u16,
    /// The highest average in an excess, for a person to accept.
    pub peak: f64,
}

impl Sweep {
    pub fn failed(&mut self, flow: &FlowRecord) {
        let is_elsewhere = std::mem::replace(&mut self.previous_port, flow.endpoint.port)
            != flow.endpoint.port
            || self.last.as_ref().is_none_or(|last| last.0.address != flow.endpoint.address);
        if is_elsewhere {
            self.last = Some(Box::new((flow.endpoint.clone(), flow.process.clone())));
        }
    }

    /// Takes a tick's `values`, by signal, and returns the excess that stands.
    pub fn step(
        &mut self,
        seconds: f64,
        values: &[f64],
        known: &mut Destinations,
        may_learn: bool,
        terms: Terms<'_>,
    ) -> Option<Excess> {
        let amount = |signal: Signal| (values[signal as usize] * seconds).max(0.0);
        let fading = (-seconds / HORIZON).exp();
        self.tried = self.tried * fading + amount(Signal::Destinations);
        self.failed = self.failed * fading + amount(Signal::FailedConnects);
        let in_vain = self.tried.min(self.failed);
        // Waiting for a server fails at one destination, so the count of a sweep starts from a few.
        if in_vain < 4.0 || self.failed < self.tried * FAILED_SHARE {
            (self.seconds, self.total, self.episode) = (0.0, 0.0, None);
            return None;
        }
        self.total = (self.total + amount(Signal::Destinations)).max(in_vain);
        self.seconds += seconds;
        let episode = *self.episode.get_or_insert_with(|| known.begin_episode());
        let (rate, prior) = (in_vain / HORIZON, PRIORS[0].1 / HORIZON);
        let common = terms.common[Signal::Destinations as usize]
            .min(terms.common[Signal::FailedConnects as usize]);
        let bounds = known.sweep.thresholds(0, [common, common, prior], terms);
        let passes = |&(level, least): &(Level, f64)| {
            terms.is_warm && in_vain > least && rate > bounds.levels[level as usize]
        };
        let Some((level, _)) = PRIORS.into_iter().rev().find(passes) else {
            // A few ports that are tried now and then must not add up to a licence to sweep.
            if may_learn && (!terms.is_warm || rate > prior) {
                known.sweep.learn(0, episode, [rate, prior], terms);
            }
            return None;
        };
        known.sweep.retract(episode);
        self.peak = self.peak.max(rate);
        let (endpoint, process) = self.last.as_deref().cloned().unzip();
        Some(Excess {
            level,
            signal: Signal::Destinations,
            value: self.total,
            seconds: self.seconds,
            mean: common * self.seconds,
            threshold: bounds.levels[Level::Warning as usize] * HORIZON,
            score: bounds.score(rate),
            endpoint,
            process: process.flatten(),
        })
    }

    /// Drops the sums.
    pub fn restart(&mut self) {
        *self = Self { peak: self.peak, ..Self::default() };
    }
}
