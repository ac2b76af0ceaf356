//! Counts all sandboxes for a scrape, and chooses those that get series of their own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use sidecar_core::breaker::Position;
use sidecar_core::model::{
    Capability, CgroupId, EventKind, Moment, Readings, RunState, SandboxRef, Signal,
};
use sidecar_core::pipeline::{Contained, Pipeline, SandboxStatus, StatusView};

use super::ledger::{Account, Ended, Ledger, add};

/// How long a warning gives a sandbox priority for series, and how long an ended sandbox waits for its last scrape.
const LATELY: SignedDuration = SignedDuration::from_mins(10);

/// The sandboxes at the time of a scrape.
#[derive(Default)]
pub struct Listing {
    pub profiles: BTreeMap<String, Census>,
    pub listed: Vec<Listed>,
    /// How many are under watch or contained, and have no series of their own.
    pub unlisted: usize,
}

/// One profile's sandboxes.
#[derive(Default)]
pub struct Census {
    pub states: BTreeMap<(RunState, Position), u64>,
    /// The kind of event, how it is covered, and in how many sandboxes.
    pub coverage: Vec<(EventKind, Capability, u64)>,
    /// The sums of the signals that are gauges.
    pub held: Readings,
}

/// A sandbox with series of its own.
pub struct Listed {
    pub sandbox: SandboxRef,
    pub state: RunState,
    pub breaker: Position,
    /// What tripped its breaker, unless a person did.
    pub cause: Option<String>,
    /// Set until the first scrape after the sandbox ends.
    pub account: Option<Account>,
    /// Set while the sandbox is monitored.
    pub status: Option<SandboxStatus>,
}

/// A sandbox's priority for series of its own, from lowest to highest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    Ended,
    Running,
    /// Listed in the last scrape. It stays listed so that its series have no holes and reach their final values.
    Listed,
    /// Contained, but not monitored.
    Dormant,
    Alerting,
    Contained,
}

enum Candidate<'a> {
    Watched(CgroupId, &'a SandboxRef),
    Dormant(&'a Contained, Option<Ended>),
    Ended(Ended),
}

fn claim(account: &Account, least: Claim, now: Timestamp) -> (Claim, bool) {
    let claim = match account.troubled() {
        Some(time) if now.duration_since(time) < LATELY => Claim::Alerting,
        _ if account.is_listed => Claim::Listed,
        _ => least,
    };
    (claim.max(least), account.is_listed)
}

impl Census {
    fn take(&mut self, glance: &StatusView<'_>) {
        *self.states.entry((glance.state, glance.breaker)).or_default() += 1;
        for (kind, how) in glance.coverage.iter() {
            match self.coverage.iter_mut().find(|known| (known.0, known.1) == (kind, how)) {
                Some((.., count)) => *count += 1,
                None => self.coverage.push((kind, how, 1)),
            }
        }
        for signal in [Signal::Memory, Signal::Tasks] {
            glance.readings[signal].inspect(|&amount| add(&mut self.held[signal], amount));
        }
    }
}

impl Listing {
    /// The profile and image of each listed sandbox's baseline.
    pub fn baselines(&self) -> BTreeSet<(&str, &str)> {
        let baselines = self.listed.iter().filter_map(|one| one.status.as_ref()?.baseline.as_ref());
        baselines.map(|baseline| (baseline.profile.as_str(), baseline.image.as_str())).collect()
    }

    fn census(&mut self, sandbox: &SandboxRef) -> &mut Census {
        super::names::bounded(&mut self.profiles, &sandbox.profile, Census::default)
    }
}

impl Ledger {
    /// Forgets the ended sandboxes that no scrape would have room for. Their profiles' counters hold their totals.
    pub fn thin_ended(&mut self, now: Timestamp) {
        let mut ended: Vec<_> = self.ended.drain().collect();
        ended.sort_by_cached_key(|(_, one)| {
            Reverse((claim(&one.account, Claim::Ended, now), one.time))
        });
        self.ended.extend(ended.into_iter().take(self.room));
    }

    /// Brings the counters up to date, and lists at most `room` sandboxes. Ended sandboxes are
    /// listed for the last time.
    pub fn list(
        &mut self,
        pipeline: &Pipeline,
        room: usize,
        moment: Moment,
        now: Timestamp,
    ) -> Listing {
        self.room = room;
        let (mut listing, mut candidates) = (Listing::default(), Vec::new());
        for glance in pipeline.glances() {
            listing.census(glance.sandbox).take(&glance);
            let Some(account) = self.accounts.get_mut(&glance.sandbox.id) else { continue };
            let totals = glance.totals.iter().map(|(&signal, &total)| (signal, total));
            account.credit(self.counts.profile(&glance.sandbox.profile), totals);
            let least = match glance.breaker {
                Position::Open => Claim::Contained,
                Position::HalfOpen => Claim::Alerting,
                Position::Closed => Claim::Running,
            };
            let candidate = Candidate::Watched(glance.cgroup, glance.sandbox);
            candidates.push((claim(account, least, now), candidate));
            account.is_listed = false;
        }
        for contained in pipeline.idle_dormant().rev() {
            self.counts.profile(&contained.sandbox.profile);
            let states = &mut listing.census(&contained.sandbox).states;
            *states
                .entry((pipeline.dormant_state(&contained.sandbox), Position::Open))
                .or_default() += 1;
            let ended = self.ended.remove(&contained.sandbox.id);
            let claim = ended.as_ref().map(|ended| claim(&ended.account, Claim::Dormant, now));
            let claim = claim.unwrap_or((Claim::Dormant, false));
            candidates.push((claim, Candidate::Dormant(contained, ended)));
        }
        listing.unlisted = candidates.len();
        for (_, ended) in
            self.ended.drain().filter(|(_, one)| now.duration_since(one.time) < LATELY)
        {
            candidates.push((claim(&ended.account, Claim::Ended, now), Candidate::Ended(ended)));
        }

        let mut order: Vec<_> = candidates
            .iter()
            .enumerate()
            .map(|(place, (claim, _))| (Reverse(*claim), place))
            .collect();
        order.sort_unstable();
        let chosen: BTreeSet<usize> =
            order.into_iter().take(room).map(|(_, place)| place).collect();
        for (place, (_, candidate)) in candidates.into_iter().enumerate() {
            if chosen.contains(&place) {
                listing.unlisted -= usize::from(!matches!(candidate, Candidate::Ended(_)));
                listing.listed.extend(self.describe(candidate, pipeline, moment));
            }
        }
        listing
    }

    fn describe(
        &mut self,
        candidate: Candidate<'_>,
        pipeline: &Pipeline,
        moment: Moment,
    ) -> Option<Listed> {
        let unwatched = |sandbox: &SandboxRef, state, breaker, cause, account| Listed {
            sandbox: sandbox.clone(),
            state,
            breaker,
            cause,
            account,
            status: None,
        };
        Some(match candidate {
            Candidate::Watched(cgroup, sandbox) => {
                let status = pipeline.status_of(cgroup, moment)?;
                let account = self.accounts.get_mut(&sandbox.id)?;
                account.is_listed = true;
                Listed {
                    sandbox: sandbox.clone(),
                    state: status.state,
                    breaker: status.breaker,
                    cause: status.cause.clone(),
                    account: Some(account.clone()),
                    status: Some(status),
                }
            }
            Candidate::Dormant(Contained { sandbox, trip, .. }, ended) => {
                let (state, account) =
                    (pipeline.dormant_state(sandbox), ended.map(|one| one.account));
                unwatched(sandbox, state, Position::Open, trip.cause.clone(), account)
            }
            Candidate::Ended(ended) => unwatched(
                &ended.sandbox,
                RunState::Stopped,
                Position::Closed,
                None,
                Some(ended.account),
            ),
        })
    }
}
