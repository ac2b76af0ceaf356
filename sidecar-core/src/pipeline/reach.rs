//! Counts the two signals that come from a sandbox's flows and not from a counter: `destinations` and `failed_connects`.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use crate::model::{Endpoint, Sample, Signal};

/// A destination is remembered for one to two generations, each of this length or of this many destinations.
const GENERATION: Duration = Duration::from_secs(60);
const MAX_DESTINATIONS: usize = 256;

#[derive(Default)]
pub struct Reach {
    /// The destinations of this generation, and of the one before.
    tried: [BTreeSet<(IpAddr, u16)>; 2],
    age: Duration,
    destinations: u64,
    failed: u64,
}

impl Reach {
    /// Counts a flow that the sandbox began.
    pub fn connect(&mut self, endpoint: &Endpoint) {
        let destination = (endpoint.address, endpoint.port);
        if self.tried[0].insert(destination) && !self.tried[1].contains(&destination) {
            self.destinations += 1;
        }
        if self.tried[0].len() >= MAX_DESTINATIONS {
            self.begin_generation();
        }
    }

    /// Counts a flow that got no answer.
    pub fn fail(&mut self) {
        self.failed += 1;
    }

    /// Adds the counts since the last sample to this one, where the sandbox's flows are seen well enough.
    pub fn complete(&mut self, sample: &mut Sample) {
        let counts = [
            (Signal::Destinations, Signal::Connects, &mut self.destinations),
            (Signal::FailedConnects, Signal::Requests, &mut self.failed),
        ];
        for (signal, needed, count) in counts {
            let count = std::mem::take(count);
            if sample.counts.contains_key(&needed) {
                sample.counts.insert(signal, count);
            }
        }
        self.age = self.age.saturating_add(sample.span);
        if self.age >= GENERATION {
            self.begin_generation();
        }
    }

    fn begin_generation(&mut self) {
        self.tried = [BTreeSet::new(), std::mem::take(&mut self.tried[0])];
        self.age = Duration::ZERO;
    }
}
