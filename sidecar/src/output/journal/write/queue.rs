//! The bounded queue between callers and the writer.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sidecar_core::model::{Body, Entry, Phase};

use super::lock;
use super::losses::{Losses, Reason};

/// The most entries of each [`Rank`] that wait.
const CAPACITY: usize = 16_384;
/// Fewer commands wait, since one with its lists of files can be a hundred times the size of an exec.
const COMMAND_CAPACITY: usize = CAPACITY / 4;
/// Once events or commands fill half of their capacity, one sandbox may add only one in this many of it.
const SHARES: usize = 32;
/// Entries wait this long to be batched, so that a busy log costs few wake-ups and writes.
const LINGER: Duration = Duration::from_millis(20);
/// A batch of this many entries is written without waiting.
const BATCH: usize = 512;

/// An entry's priority. Each rank has its own capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rank {
    /// A sandbox's plain requests, such as downloads, which can come faster than any other event.
    Request,
    /// Its ordinary events, its calls to models, and its requests that were refused or held secrets.
    Act,
    /// Its commands, which tell its story when a storm has pushed out its other events.
    Command,
    /// Opens from just before an alert, and flows at a trip, which a flood of other events must not push out.
    Open,
    /// Sandboxes' starts, ends and snapshots, gaps, and the daemon's own records.
    Frame,
    /// Alerts, responses, undos, and the commands that sidecar ended.
    Vital,
}

impl Rank {
    pub fn of(entry: &Entry) -> Self {
        match &entry.body {
            Body::Alert(_) | Body::Response(_) | Body::Undo(_) => Self::Vital,
            Body::Sandbox(_) | Body::Snapshot(_) | Body::Gap(_) | Body::Daemon(_) => Self::Frame,
            Body::Command(command) if command.ended_for.is_some() => Self::Vital,
            Body::Command(command) if !command.health_check => Self::Command,
            Body::Open(_) => Self::Open,
            Body::Connect(flow) if flow.event == Phase::Started && flow.traffic.is_some() => {
                Self::Open
            }
            Body::Request(request) if !request.is_flagged() && request.usage.is_none() => {
                Self::Request
            }
            _ => Self::Act,
        }
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    arrived: Condvar,
    handled: Condvar,
}

#[derive(Default)]
struct State {
    entries: Vec<Entry>,
    waiting: [usize; Rank::Vital as usize + 1],
    /// Entries accepted past the half-way mark, by rank and sandbox.
    crowding: HashMap<(Rank, String), usize>,
    losses: Losses,
    accepted: u64,
    handled: u64,
    dropped: u64,
    hurried: bool,
    rotate_key: bool,
    closed: bool,
}

/// What the writer takes from the queue, besides the entries.
pub struct Batch {
    pub losses: Losses,
    /// How many entries the queue has accepted up to the end of this batch.
    pub ticket: u64,
    pub rotate_key: bool,
    pub last: bool,
}

impl Queue {
    pub fn push(&self, entry: Entry) {
        let rank = Rank::of(&entry);
        let mut state = lock(&self.state);
        if !state.admits(&entry, rank) {
            state.dropped += 1;
            return state.losses.add(&entry, Reason::Queue);
        }
        state.waiting[rank as usize] += 1;
        state.accepted += 1;
        state.entries.push(entry);
        let hurry = !state.hurried && (rank == Rank::Vital || state.entries.len() >= BATCH);
        state.hurried |= hurry;
        if hurry || state.entries.len() == 1 {
            drop(state);
            self.arrived.notify_one();
        }
    }

    /// Asks for the queued entries to be written at once, and returns how many entries were accepted so far.
    pub fn hurry(&self) -> u64 {
        let mut state = lock(&self.state);
        if !state.hurried && !state.entries.is_empty() {
            state.hurried = true;
            self.arrived.notify_one();
        }
        state.accepted
    }

    pub fn wait_until_handled(&self) {
        let ticket = self.hurry();
        drop(self.handled.wait_while(lock(&self.state), |state| state.handled < ticket));
    }

    pub fn ask_for_new_key(&self) {
        lock(&self.state).rotate_key = true;
        self.arrived.notify_one();
    }

    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.arrived.notify_one();
    }

    pub fn dropped(&self) -> u64 {
        lock(&self.state).dropped
    }

    /// Waits for work or for `deadline`, and swaps the waiting entries into the empty `entries`.
    pub fn take(&self, entries: &mut Vec<Entry>, deadline: Instant) -> Batch {
        let calm = |state: &mut State| !state.hurried && !state.rotate_key && !state.closed;
        let wait = deadline.saturating_duration_since(Instant::now());
        let idle = |state: &mut State| calm(state) && state.entries.is_empty();
        let (state, _) = self
            .arrived
            .wait_timeout_while(lock(&self.state), wait, idle)
            .unwrap_or_else(PoisonError::into_inner);
        let (mut state, _) = self
            .arrived
            .wait_timeout_while(state, LINGER, calm)
            .unwrap_or_else(PoisonError::into_inner);
        mem::swap(&mut state.entries, entries);
        state.waiting = Default::default();
        state.crowding.clear();
        state.hurried = false;
        Batch {
            losses: mem::take(&mut state.losses),
            ticket: state.accepted,
            rotate_key: mem::take(&mut state.rotate_key),
            last: state.closed,
        }
    }

    pub fn mark_handled(&self, ticket: u64) {
        let mut state = lock(&self.state);
        state.handled = state.handled.max(ticket);
        self.handled.notify_all();
    }
}

impl State {
    fn admits(&mut self, entry: &Entry, rank: Rank) -> bool {
        let waiting = self.waiting[rank as usize];
        let capacity = if rank == Rank::Command { COMMAND_CAPACITY } else { CAPACITY };
        if self.closed || waiting >= capacity {
            return false;
        }
        match entry.sandbox.as_ref().map(Arc::as_ref) {
            Some(sandbox) if rank <= Rank::Command && waiting >= capacity / 2 => {
                let added = self.crowding.entry((rank, sandbox.id.clone())).or_default();
                *added += 1;
                *added <= capacity / SHARES
            }
            _ => true,
        }
    }
}
