//! What the gateway keeps for one sandbox. Every bound is a sandbox's own, so that none can use up another's.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sidecar_core::model::{CgroupId, Observation};
use sidecar_core::policy::{RateLimiter, RequestRules};
use sidecar_scan::Known;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::inspection::Inspection;
use super::messages::{Report, Terms};
use super::reporter::Reporter;
use super::scanners::Scanners;

pub const MAX_CONNECTIONS: usize = 2048;
/// The most requests that are under way or not yet reported.
const MAX_REQUESTS: usize = 4096;
/// The most bytes of bodies and messages that are gathered at once.
const MAX_GATHERED_BYTES: usize = 64 << 20;
/// The most requests that are being decompressed, each with a window of up to 16 MiB.
const MAX_DECODERS: usize = 4;
/// The most connections that get HTTP/2 windows wide enough for a fast download from far away.
const MAX_WIDE_CONNECTIONS: usize = 32;
/// The most programs that are remembered to trust the CA.
const MAX_PROGRAMS: usize = 64;
/// How long an ended sandbox's connections have to deliver what it wrote last.
const GRACE_PERIOD: Duration = Duration::from_secs(2);

pub struct Sandbox {
    id: CgroupId,
    reporter: Reporter,
    state: Mutex<State>,
    /// Whether it is contained.
    pub cut: watch::Sender<bool>,
    pub budget: Budget,
    pub connections: Arc<Semaphore>,
    pub requests: Arc<Semaphore>,
    pub gathered: Arc<Semaphore>,
    pub decoders: Arc<Semaphore>,
    pub wide_connections: Arc<Semaphore>,
    ended: CancellationToken,
}

/// The parts of a [`Sandbox`] that change.
pub struct State {
    pub terms: Terms,
    pub scanners: Arc<Scanners>,
    pub rules: RequestRules,
    pub rates: RateLimiter,
    environment: Vec<Known>,
    trusting: HashSet<String>,
}

impl Sandbox {
    pub fn new(id: CgroupId, inspection: Arc<Inspection>, reporter: Reporter) -> Self {
        let state = State {
            terms: Terms::default(),
            scanners: Arc::new(Scanners::new(inspection, &[])),
            rules: RequestRules::default(),
            rates: RateLimiter::default(),
            environment: Vec::new(),
            trusting: HashSet::new(),
        };
        Self {
            id,
            reporter,
            state: Mutex::new(state),
            cut: watch::Sender::default(),
            budget: Budget::default(),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
            gathered: Arc::new(Semaphore::new(MAX_GATHERED_BYTES)),
            decoders: Arc::new(Semaphore::new(MAX_DECODERS)),
            wide_connections: Arc::new(Semaphore::new(MAX_WIDE_CONNECTIONS)),
            ended: CancellationToken::new(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_terms(&self, terms: Terms) {
        self.cut.send_if_modified(|cut| std::mem::replace(cut, terms.is_cut) != terms.is_cut);
        self.budget.set_ceiling(terms.ceiling);
        self.state().terms = terms;
    }

    pub fn report(&self, seen: Observation, place: Option<OwnedSemaphorePermit>) {
        let _ = self.reporter.send((Report::Seen(self.id, Box::new(seen)), place));
    }

    pub fn report_closed(&self) {
        let _ = self.reporter.send((Report::Closed(self.id), None));
    }

    /// Waits for the sandbox to do its part of `work`, for `limit` at most. A pause is not held against it.
    pub async fn patiently<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.run_for(limit) => None,
        }
    }

    /// Waits until the sandbox has not been contained for `span`.
    pub async fn run_for(&self, span: Duration) {
        let mut cut = self.cut.subscribe();
        while tokio::time::timeout(span, cut.changed()).await.is_ok() || *cut.borrow() {}
    }

    pub fn end(&self) {
        self.ended.cancel();
    }

    /// Waits until its connections are to be closed.
    pub async fn over(&self) {
        self.ended.cancelled().await;
        if !*self.cut.borrow() {
            tokio::time::sleep(GRACE_PERIOD).await;
        }
    }
}

impl State {
    pub fn set_inspection(&mut self, inspection: &Arc<Inspection>) {
        if !Arc::ptr_eq(&self.scanners.inspection, inspection) {
            self.scanners = Arc::new(Scanners::new(inspection.clone(), &self.environment));
        }
    }

    /// Replaces the secrets of its environment.
    pub fn set_environment(&mut self, environment: Vec<Known>) {
        self.scanners = Arc::new(Scanners::new(self.scanners.inspection.clone(), &environment));
        self.environment = environment;
    }

    /// Notes that `program` has accepted the CA.
    pub fn note_trust(&mut self, program: &str) {
        if self.trusting.len() < MAX_PROGRAMS && !self.trusts(program) {
            self.trusting.insert(program.into());
        }
    }

    pub fn trusts(&self, program: &str) -> bool {
        self.trusting.contains(program)
    }
}
