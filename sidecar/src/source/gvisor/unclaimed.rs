//! Traces that have begun before their containers are watched.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use sidecar_core::model::{Event, Moment};

use super::reader::Tally;

/// The most events that are held for one trace, and for all.
const MAX_HELD: usize = 1024;
const MAX_HELD_IN_ALL: usize = 16384;
/// How long those events are held, and how long a trace that has ended waits for its container.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(15);

/// Whether a thread still reads into `tally`.
pub fn is_live(tally: &Arc<Mutex<Tally>>) -> bool {
    Arc::strong_count(tally) > 1
}

pub struct HeldTrace {
    pub tally: Arc<Mutex<Tally>>,
    pub events: Vec<(Moment, Box<Event>)>,
    since: Moment,
}

/// The traces, by container id.
#[derive(Default)]
pub struct Unclaimed {
    traces: HashMap<Arc<str>, HeldTrace>,
    held: usize,
}

impl Unclaimed {
    pub fn begin(&mut self, id: Arc<str>, tally: Arc<Mutex<Tally>>, now: Moment) {
        self.claim(&id);
        self.traces.insert(id, HeldTrace { tally, events: Vec::new(), since: now });
    }

    pub fn has(&self, id: &str) -> bool {
        self.traces.contains_key(id)
    }

    pub fn hold(&mut self, id: &str, time: Moment, event: Box<Event>) {
        let trace = self.traces.get_mut(id);
        let Some(trace) = trace.filter(|it| time.since(it.since) <= CLAIM_TIMEOUT) else { return };
        if trace.events.len() < MAX_HELD && self.held < MAX_HELD_IN_ALL {
            trace.events.push((time, event));
            self.held += 1;
        } else {
            trace.tally.lock().unwrap_or_else(PoisonError::into_inner).lost += 1;
        }
    }

    pub fn claim(&mut self, id: &str) -> Option<HeldTrace> {
        self.traces.remove(id).inspect(|trace| self.held -= trace.events.len())
    }

    /// Drops the events and ended traces that no container has claimed in time.
    pub fn sweep(&mut self, now: Moment) {
        self.traces.retain(|_, trace| {
            let is_late = now.since(trace.since) > CLAIM_TIMEOUT;
            if is_late {
                self.held -= std::mem::take(&mut trace.events).len();
            }
            !is_late || is_live(&trace.tally)
        });
    }
}
