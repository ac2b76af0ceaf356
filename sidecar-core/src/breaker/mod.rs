//! One sandbox's circuit breaker: `closed`, `open`, `half_open`. The caller passes the time and runs the effects.

mod order;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

pub use order::Order;
use serde::{Deserialize, Serialize};

use crate::config::Profile;
use crate::model::{
    Action, AlertId, Means, Moment, Outcome, Report, ResponseRecord, RunState, text,
};

/// The most actions that can wait for the one under way.
const MAX_WAITING: usize = 8;
/// How long a failed pause or kill waits for its next try.
const RETRY: Duration = Duration::from_secs(5);
/// An engine thaws a container to kill it. Freezing it again before it has died would keep it from dying.
const THAW_GRACE: Duration = Duration::from_millis(150);
/// How long a sandbox that is being stopped may run, still cut off, to end by itself.
const STOP_GRACE: Duration = Duration::from_secs(15);

crate::model::named! {
    /// A breaker's state.
    pub enum Position {
        /// Not tripped: the sandbox runs normally.
        Closed = "closed",
        /// It has tripped: the sandbox is cut off, and paused or about to be.
        Open = "open",
        /// The sandbox was resumed, and has not yet been quiet for long enough.
        HalfOpen = "half_open",
    }
}

/// Why a breaker is open. It is stored, so that the next daemon keeps the sandbox contained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trip {
    /// What is to be done to the sandbox: `pause` or `kill`.
    pub action: Action,
    /// The rule, limit or signal that tripped it. `None` if a person asked.
    pub cause: Option<String>,
    /// Whether the cause was a signal leaving its baseline.
    pub on_rate: bool,
    /// Whether the network is cut only after the pause.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pauses_first: bool,
    /// Why, in a sentence.
    pub reason: String,
    /// What paused the sandbox, if sidecar paused it.
    pub means: Option<Means>,
    /// The command to blame.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<TrippedCommand>,
}

/// The command that tripped a breaker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrippedCommand {
    /// Its line.
    pub line: String,
    /// The process that tripped it, if one did, and the command's first. A later daemon finds the command by them.
    pub pids: Vec<u32>,
    /// Whether it was deleting or overwriting files.
    pub destructive: bool,
}

impl TrippedCommand {
    /// Why a plain resume of the sandbox `name` is refused, as words that follow that name.
    pub fn refusal(&self, name: &str) -> String {
        format!(
            "was paused while `{}` was deleting or overwriting files, and that command would go on; \
             end it with `sidecar resume {name} --end-command`, or let it finish with `sidecar resume {name} --continue`",
            text::printable(&text::abridged(&self.line, 200))
        )
    }
}

/// What a breaker wants done.
#[derive(Clone, Debug, PartialEq)]
pub enum BreakerEffect {
    /// Cut the sandbox's network.
    Cut,
    /// Restore the sandbox's network, and continue the processes that the probes stopped.
    Release,
    /// Carry out an action, and tell [`Breaker::finish`] how it went.
    Act {
        /// The action.
        action: Action,
        /// What paused the sandbox, if sidecar paused it.
        paused_by: Option<Means>,
    },
    /// Log a response, and answer the request that waits for it.
    Respond(ResponseRecord, Option<u64>),
    /// Turn a request down.
    Refuse(u64, &'static str),
    /// Someone else unpaused or restarted a contained sandbox. Raise an alert, and call [`Breaker::contain_again`].
    Escaped,
}

#[derive(Debug)]
enum BreakerState {
    Closed,
    Open(OpenState),
    HalfOpen { quiet: Duration },
}

#[derive(Debug)]
struct OpenState {
    trip: Trip,
    /// When the sandbox was first seen paused, if it still is.
    held_since: Option<Moment>,
    /// Whether the sandbox is running again after being contained.
    escaped: bool,
    next_try: Moment,
    /// Until when the sandbox may run, because its engine is stopping it.
    stop_grace: Moment,
}

impl OpenState {
    fn new(trip: Trip, escaped: bool, now: Moment) -> Self {
        Self { trip, held_since: None, escaped, next_try: now, stop_grace: now }
    }
}

/// One sandbox's breaker. Its actions run one at a time.
#[derive(Debug)]
pub struct Breaker {
    state: BreakerState,
    dry_run: bool,
    /// Whether only a user may resume the sandbox: a user paused it, or `resume_after` has already resumed it once.
    needs_person: bool,
    under_way: Option<Order>,
    waiting: VecDeque<Order>,
    effects: Vec<BreakerEffect>,
}

impl Breaker {
    /// A closed breaker. With `dry_run` it logs what it would do, and stays closed.
    pub fn new(dry_run: bool) -> Self {
        Self {
            state: BreakerState::Closed,
            dry_run,
            needs_person: false,
            under_way: None,
            waiting: VecDeque::new(),
            effects: Vec::new(),
        }
    }

    /// The breaker of a sandbox that was contained when it, or the daemon, last ran.
    pub fn reopened(trip: Trip, now: Moment) -> Self {
        let state = BreakerState::Open(OpenState::new(trip, true, now));
        Self { state, needs_person: true, effects: vec![BreakerEffect::Cut], ..Self::new(false) }
    }

    /// Takes the effects queued since the last call.
    pub fn take_effects(&mut self) -> Vec<BreakerEffect> {
        std::mem::take(&mut self.effects)
    }

    /// The breaker's state.
    pub fn position(&self) -> Position {
        match self.state {
            BreakerState::Closed => Position::Closed,
            BreakerState::Open(_) => Position::Open,
            BreakerState::HalfOpen { .. } => Position::HalfOpen,
        }
    }

    /// Why it is open.
    pub fn trip(&self) -> Option<&Trip> {
        if let BreakerState::Open(open) = &self.state { Some(&open.trip) } else { None }
    }

    /// Whether the sandbox was last seen paused, with the breaker open.
    pub fn contains(&self) -> bool {
        matches!(&self.state, BreakerState::Open(open) if open.held_since.is_some())
    }

    /// Whether it is open, and no resume is on its way.
    pub fn is_tripped(&self) -> bool {
        // A user's kill may fail, so it does not cancel a resume queued before it.
        let mut orders = self.under_way.iter().chain(&self.waiting);
        let last = orders.rfind(|order| order.action != Action::Kill || order.request.is_none());
        self.trip().is_some() && last.is_none_or(|order| order.action != Action::Resume)
    }

    /// Whether an action is under way.
    pub fn is_busy(&self) -> bool {
        self.under_way.is_some()
    }

    /// Trips the breaker. Does nothing if it is already open, unless a resume is under way.
    pub fn open(&mut self, trip: Trip, alert: AlertId, since: Moment, now: Moment) {
        if !self.is_tripped() {
            self.submit(Order::own(trip.action, &trip.reason, Some(alert), since), Some(trip), now);
        }
    }

    /// Queues an action that a user requested, or refuses it.
    pub fn ask(&mut self, order: Order, now: Moment) {
        let refusal = match order.action {
            Action::Resume if self.trip().is_none() => {
                Some("is not contained by sidecar, so there is nothing to resume")
            }
            _ if self.waiting.len() >= MAX_WAITING => {
                Some("has too many actions waiting; try again")
            }
            _ => None,
        };
        if let Some(refusal) = refusal {
            return self
                .effects
                .extend(order.request.map(|request| BreakerEffect::Refuse(request, refusal)));
        }
        if order.action != Action::Kill {
            self.needs_person = order.action == Action::Pause;
        }
        let reason = format!(
            "{} asked for a pause{}",
            order.by,
            order.reason.as_ref().map_or(String::new(), |why| format!(": {why}"))
        );
        let trip = Trip {
            action: Action::Pause,
            cause: None,
            on_rate: false,
            pauses_first: false,
            reason,
            means: None,
            command: None,
        };
        let opens = order.action == Action::Pause && !self.is_tripped();
        self.submit(order, opens.then_some(trip), now);
    }

    /// Answers [`BreakerEffect::Escaped`].
    pub fn contain_again(&mut self, alert: AlertId, now: Moment) {
        if let Some(trip) = self.trip() {
            self.submit(Order::own(trip.action, &trip.reason, Some(alert), now), None, now);
        }
    }

    fn submit(&mut self, order: Order, trip: Option<Trip>, now: Moment) {
        if self.dry_run {
            let request = order.request;
            return self.effects.push(BreakerEffect::Respond(
                order.response(now, Outcome::DryRun, None, None),
                request,
            ));
        }
        if let Some(trip) = trip {
            let means = self.trip().and_then(|earlier| earlier.means);
            self.state = BreakerState::Open(OpenState::new(Trip { means, ..trip }, false, now));
        }
        self.waiting.push_back(order);
        self.start_next();
    }

    fn start_next(&mut self) {
        if self.under_way.is_none()
            && let Some(order) = self.waiting.pop_front()
        {
            if let (BreakerState::Open(open), Action::Resume) = (&mut self.state, order.action) {
                open.held_since = None;
            }
            // Restore the network before the thaw, so that the sandbox never runs with it cut.
            self.effects.push(if order.action == Action::Resume {
                BreakerEffect::Release
            } else {
                BreakerEffect::Cut
            });
            self.effects.push(BreakerEffect::Act {
                action: order.action,
                paused_by: self.trip().and_then(|trip| trip.means),
            });
            self.under_way = Some(order);
        }
    }

    /// Takes the outcome of the action under way.
    pub fn finish(&mut self, report: Report, now: Moment) {
        let Some(order) = self.under_way.take() else { return };
        let done = report.outcome == Outcome::Done;
        let pause_follows =
            self.waiting.iter().any(|next| next.action == Action::Pause || next.request.is_none());
        let freed = match order.action {
            Action::Pause | Action::EndCommand => false,
            Action::Resume => done || report.state == RunState::Stopped,
            Action::Kill => done,
        };
        match &mut self.state {
            BreakerState::Open(_) if freed && !pause_follows => {
                self.state = if order.action == Action::Kill {
                    BreakerState::Closed
                } else {
                    BreakerState::HalfOpen { quiet: Duration::ZERO }
                };
            }
            BreakerState::Open(open) => {
                open.held_since =
                    (report.state == RunState::Paused).then(|| open.held_since.unwrap_or(now));
                open.escaped = false;
                open.next_try =
                    now + if report.state == RunState::Stopped { Duration::ZERO } else { RETRY };
                // A freeze that has not taken effect yet still counts as sidecar's.
                if order.action == Action::Pause && !report.paused_by_other {
                    open.trip.means = report.means.or(open.trip.means);
                } else if freed {
                    open.trip.means = None;
                }
            }
            BreakerState::Closed | BreakerState::HalfOpen { .. } => {}
        }
        match (order.action, self.trip()) {
            (Action::Resume, Some(_)) => self.effects.push(BreakerEffect::Cut),
            (Action::Pause | Action::Kill, None) => self.effects.push(BreakerEffect::Release),
            _ => {}
        }
        let request = order.request;
        self.effects.push(BreakerEffect::Respond(
            order.response(now, report.outcome, report.means, report.error),
            request,
        ));
        self.start_next();
    }

    /// Fails every action that has not ended, since the sandbox is no longer there to act on.
    pub fn abandon(&mut self, now: Moment) {
        for order in self.under_way.take().into_iter().chain(self.waiting.drain(..)) {
            let (request, error) = (order.request, "the sandbox ended, or left the watch, first");
            let response = order.response(now, Outcome::Failed, None, Some(error.into()));
            self.effects.push(BreakerEffect::Respond(response, request));
        }
    }

    /// Notes that the sandbox is being stopped, which is always allowed.
    pub fn allow_stop(&mut self, now: Moment) {
        if let BreakerState::Open(open) = &mut self.state {
            open.stop_grace = now + STOP_GRACE;
        }
    }

    /// Updates the breaker with the sandbox's current run state.
    pub fn observe(&mut self, state: RunState, profile: &Profile, now: Moment) {
        let BreakerState::Open(open) = &mut self.state else { return };
        if self.under_way.is_some() {
            open.held_since = open.held_since.filter(|_| state == RunState::Paused);
            return;
        }
        let was_held = open.held_since.is_some();
        open.held_since = (state == RunState::Paused).then(|| open.held_since.unwrap_or(now));
        let due = |after: Option<Duration>| {
            after.zip(open.held_since).is_some_and(|(after, since)| now.since(since) >= after)
        };
        let order = match state {
            RunState::Running | RunState::Stopped if was_held => {
                open.escaped = true;
                open.next_try = now + THAW_GRACE;
                return;
            }
            RunState::Stopped => return,
            RunState::Running if now < open.next_try.max(open.stop_grace) => return,
            RunState::Running if open.escaped => return self.effects.push(BreakerEffect::Escaped),
            RunState::Running => Order::own(open.trip.action, &open.trip.reason, None, now),
            // If `means` is unset, someone else paused the sandbox.
            RunState::Paused
                if open.trip.on_rate
                    && open.trip.means.is_some()
                    && !self.needs_person
                    && open.trip.command.as_ref().is_none_or(|command| !command.destructive)
                    && due(profile.resume_after) =>
            {
                self.needs_person = true;
                Order::own(Action::Resume, "the profile's resume_after has passed", None, now)
            }
            RunState::Paused if now < open.next_try && open.trip.action == Action::Kill => return,
            RunState::Paused
                if open.trip.action == Action::Kill
                    || (open.trip.cause.is_some() && due(profile.kill_after)) =>
            {
                open.trip.action = Action::Kill;
                Order::own(
                    Action::Kill,
                    "the profile has a sandbox killed that stays contained",
                    None,
                    now,
                )
            }
            RunState::Paused => return,
        };
        self.submit(order, None, now);
    }

    /// Counts `span` of running time towards closing. `quiet` means that nothing above `info` was found.
    pub fn advance(&mut self, span: Duration, quiet: bool, profile: &Profile) {
        if let BreakerState::HalfOpen { quiet: so_far } = &mut self.state {
            *so_far = if quiet { *so_far + span } else { Duration::ZERO };
            if *so_far >= profile.close_after {
                self.state = BreakerState::Closed;
            }
        }
    }
}
