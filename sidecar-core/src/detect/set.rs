//! One sandbox's detectors, called as one.

use super::detector::{Ceilings, Context, Detector, DetectorStatus, SavedState};
use super::detectors;
use super::input::Input;
use super::learned::Baseline;
use crate::config::Profile;
use crate::model::{Arrival, Finding, Room};

pub struct DetectorSet(Vec<Box<dyn Detector>>);

impl DetectorSet {
    pub fn new(arrival: &Arrival) -> Self {
        let mut set = Self(detectors::all());
        set.each(|detector| detector.started(arrival));
        set
    }

    /// Calls a hook of every detector.
    pub fn each(&mut self, mut hook: impl FnMut(&mut dyn Detector)) {
        for detector in &mut self.0 {
            hook(detector.as_mut());
        }
    }

    /// What all of them find in `input`, in the order of their list.
    pub fn observe(
        &mut self,
        input: Input<'_>,
        context: &Context<'_>,
        baseline: &mut Baseline,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        for detector in &mut self.0 {
            findings.extend(detector.observe(input, context));
            findings.extend(detector.observe_with_baseline(input, context, baseline));
        }
        findings
    }

    pub fn save(&self) -> SavedState {
        let mut state = SavedState::default();
        self.0.iter().for_each(|detector| detector.save(&mut state));
        state
    }

    pub fn status(&self) -> DetectorStatus {
        let mut status = DetectorStatus::default();
        self.0.iter().for_each(|detector| detector.status(&mut status));
        status
    }

    pub fn ceilings(&self, profile: &Profile, room: &Room) -> Ceilings {
        let mut ceilings = Ceilings::default();
        self.0.iter().for_each(|detector| detector.ceilings(profile, room, &mut ceilings));
        ceilings
    }
}
