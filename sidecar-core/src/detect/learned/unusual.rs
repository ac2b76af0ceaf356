//! Runs the detectors that can only warn: the pattern detector and the trained models.

use super::baseline::Baseline;
use super::models;
use super::rates::TickInput;
use super::{Tracker, signals, wording};
use crate::config::{Algorithm, BaselineSettings};
use crate::model::{Finding, Level, Signal};

impl Baseline {
    pub(super) fn check_pattern(
        &self,
        tracker: &mut Tracker,
        settings: &BaselineSettings,
        seconds: f64,
        values: &[f64; Signal::COUNT],
    ) -> Option<Finding> {
        if !settings.detectors.contains(&Algorithm::Pattern) {
            return None;
        }
        let result = tracker.extend_pattern(seconds, values)?;
        let level = result.report.filter(|_| self.warmth(settings).is_warm())?;
        Some(wording::broken_pattern(&result, level.min(self.highest_for_effort())))
    }

    pub(super) fn check_models(
        &mut self,
        tracker: &mut Tracker,
        settings: &BaselineSettings,
        step: TickInput<'_>,
        alerting: bool,
    ) -> Option<Finding> {
        if !settings.detectors.iter().copied().any(models::is_trained) {
            return None;
        }
        let logs =
            step.values.iter().zip(signals::floors()).map(|(value, floor)| (value / floor).ln_1p());
        let logs: Vec<f64> = logs.collect();
        // A sandbox that has merely gone quiet is unusual too, and no cause for alarm.
        let alarming = |scored: &models::ModelScore| scored.unusual && scored.columns[0].1 > 0.0;
        let scored = self.models.evaluate(&logs, &settings.detectors).into_iter().find(alarming);
        tracker.unusual_ticks =
            if scored.is_some() { tracker.unusual_ticks.saturating_add(1) } else { 0 };
        let lasted = tracker.unusual_ticks >= self.rates.persistence().max(models::PERSISTENCE);
        let is_new = tracker.model_episode.reaches(lasted.then_some(Level::Warning), step.seconds);
        let is_suspect = alerting || step.warned && scored.is_some();
        if !is_suspect
            && !tracker.model_episode.is_at(Level::Warning)
            && tracker.averages.is_usual()
        {
            self.reservoir.offer(&logs);
        }
        let usual = |column| self.rates.band(column).map_or(0.0, |band| band.mean);
        let found = wording::unusual_mix(
            &scored.filter(|_| is_new)?,
            step.values,
            usual,
            tracker.unusual_ticks,
        );
        Some(Finding { level: self.highest_for_effort(), ..found })
    }

    fn highest_for_effort(&self) -> Level {
        if self.is_steady() { Level::Warning } else { Level::Info }
    }
}
