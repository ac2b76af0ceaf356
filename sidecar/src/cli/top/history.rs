//! The last two minutes of each sandbox's signals, for the charts.

use std::collections::{HashMap, VecDeque};

use sidecar_core::model::{RunState, Signal};
use sidecar_core::pipeline::SandboxStatus;

/// The most samples that are kept of each sandbox.
const MAX_SAMPLES: usize = 120;

/// One second of a sandbox's signals. A missing value is NaN, which takes half the memory of an `Option`.
type Sample = [f32; Signal::COUNT];
const MISSING: Sample = [f32::NAN; Signal::COUNT];

/// Samples by sandbox id, oldest first.
#[derive(Default)]
pub struct History(HashMap<String, VecDeque<Sample>>);

impl History {
    /// Adds a sample of each of `sandboxes`, and forgets all others.
    pub fn record(&mut self, sandboxes: &[SandboxStatus]) {
        let mut before = std::mem::take(&mut self.0);
        for one in sandboxes {
            let mut samples = before.remove(&one.sandbox.id).unwrap_or_default();
            // The chart of a paused sandbox stands still, since it shows what tripped it.
            if one.state == RunState::Running {
                let mut sample = MISSING;
                for (&signal, status) in &one.signals {
                    sample[signal as usize] = status.value as f32;
                }
                push(&mut samples, sample);
            }
            self.0.insert(one.sandbox.id.clone(), samples);
        }
    }

    /// Adds a second in which the daemon did not answer.
    pub fn record_gap(&mut self) {
        for samples in self.0.values_mut() {
            push(samples, MISSING);
        }
    }

    /// One signal of one sandbox, oldest first.
    pub fn values(&self, id: &str, signal: Signal) -> Vec<Option<f64>> {
        let samples = self.0.get(id).into_iter().flatten();
        let values = samples.map(|sample| f64::from(sample[signal as usize]));
        values.map(|value| (!value.is_nan()).then_some(value)).collect()
    }
}

fn push(samples: &mut VecDeque<Sample>, sample: Sample) {
    if samples.len() == MAX_SAMPLES {
        samples.pop_front();
    }
    samples.push_back(sample);
}
