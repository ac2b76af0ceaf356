//! One sandbox's traffic with one destination.

use super::amounts::Amounts;
use super::calls::{Calls, WINDOWS};
use super::excess::{Excess, worse};
use super::norm::Terms;
use super::peaks::EpisodeId;
use super::trickle::Trickle;
use super::usual::Destinations;
use crate::model::{Endpoint, Process};

/// The seconds without traffic that end an episode.
const QUIET: f64 = 60.0;

#[derive(Clone, Debug, Default)]
pub struct Peer {
    pub endpoint: Option<Endpoint>,
    /// The process behind its latest traffic.
    pub process: Option<Process>,
    /// The short window so far.
    pub amounts: Amounts,
    /// The seconds since its last traffic.
    pub quiet_for: f64,
    episode: Option<EpisodeId>,
    calls: Calls,
    trickle: Trickle,
}

impl Peer {
    /// Ends the short window, if its time is up: judges it, and learns from it if it may.
    pub fn close_window(
        &mut self,
        name: &str,
        known: &mut Destinations,
        may_learn: bool,
        persistence: f64,
        terms: Terms<'_>,
    ) {
        if self.amounts.seconds < WINDOWS[0] - 0.5 {
            return;
        }
        let amounts = std::mem::take(&mut self.amounts);
        let has_traffic = amounts.bytes_out > 0.0;
        self.quiet_for = if has_traffic { 0.0 } else { self.quiet_for + amounts.seconds };
        if self.quiet_for > QUIET {
            self.episode = None;
            self.calls.restart();
        } else if self.episode.is_none() {
            self.episode = Some(known.begin_episode());
        }
        // Silence does not bring back a destination that the baseline had no room for.
        if !has_traffic && known.get(name).is_none() {
            return self.restart();
        }
        let (spent, usual) = (amounts.spending(), known.entry(name, terms.age));
        self.trickle.push((spent.requests, spent.seconds), usual, may_learn, terms);
        let Some(episode) = self.episode else { return };
        self.calls.push(&spent, usual, persistence, terms);
        if self.calls.excess().is_some() {
            usual.norms.iter_mut().for_each(|norm| norm.retract(episode));
        } else if may_learn && !self.calls.is_unusual() {
            self.calls.teach(usual, episode, terms);
            usual.learn(spent.seconds, spent.sums(), terms.age);
        }
    }

    /// The worst excess that stands.
    pub fn excess(&self) -> Option<Excess> {
        let excess = worse(self.calls.excess(), self.trickle.excess())?;
        Some(Excess { endpoint: self.endpoint.clone(), process: self.process.clone(), ..excess })
    }

    /// Learns what was waiting, since the sandbox is done with the destination.
    pub fn finish(&mut self, name: &str, known: &mut Destinations, age: f64) {
        if known.get(name).is_some() {
            self.trickle.finish(known.entry(name, age));
        }
    }

    /// Has `known` take the rates of the last excess as normal.
    pub fn accept(&self, name: &str, known: &mut Destinations, age: f64) {
        let peaks = self.calls.peaks();
        if peaks.iter().sum::<f64>() + self.trickle.peak > 0.0 {
            let usual = known.entry(name, age);
            usual.norms.iter_mut().zip(peaks).for_each(|(norm, peak)| norm.accept(peak));
            // The same requests would be a slow rise too, an hour later.
            let hourly = self.trickle.peak.max(peaks[0]).max(peaks[1]);
            usual.accepted_hourly = usual.accepted_hourly.max(hourly);
        }
    }

    pub fn forget_peaks(&mut self) {
        self.calls.forget_peaks();
        self.trickle.peak = 0.0;
    }

    /// Drops all averages and runs.
    pub fn restart(&mut self) {
        self.amounts = Amounts::default();
        self.calls.restart();
        self.trickle.restart();
    }
}
