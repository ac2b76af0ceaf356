//! The breaker, against a model of a sandbox and its executor.

mod cases;
mod orders;

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Breaker, BreakerEffect, Order, Trip};
use crate::config::Profile;
use crate::model::{
    Action, AlertId, Means, Moment, OnCritical, Outcome, Report, ResponseRecord, RunState,
};

/// A breaker and what it acts on. Each step is checked as it is followed.
struct World {
    breaker: Breaker,
    profile: Profile,
    now: Moment,
    state: RunState,
    cut: bool,
    /// The action that the executor has, and the `paused_by` that came with it.
    acting: Option<(Action, Option<Means>)>,
    actions: Vec<Action>,
    responses: Vec<ResponseRecord>,
    unanswered: BTreeSet<u64>,
    requests: u64,
    refusals: usize,
    escapes: usize,
}

impl World {
    fn new(dry_run: bool) -> Self {
        Self {
            breaker: Breaker::new(dry_run),
            profile: Profile::built_in("p", OnCritical::Pause),
            now: Moment(0),
            state: RunState::Running,
            cut: false,
            acting: None,
            actions: Vec::new(),
            responses: Vec::new(),
            unanswered: BTreeSet::new(),
            requests: 0,
            refusals: 0,
            escapes: 0,
        }
    }

    fn follow(&mut self) {
        for step in self.breaker.take_effects() {
            match step {
                BreakerEffect::Cut => self.cut = true,
                BreakerEffect::Release => self.cut = false,
                BreakerEffect::Act { action, paused_by } => {
                    assert_eq!(self.acting.replace((action, paused_by)), None, "actions overlap");
                    assert_eq!(self.cut, action != Action::Resume, "the cut, before a {action}");
                    self.actions.push(action);
                }
                BreakerEffect::Respond(response, request) => {
                    assert!(request.is_none_or(|request| self.unanswered.remove(&request)));
                    self.responses.push(response);
                }
                BreakerEffect::Refuse(request, _) => {
                    assert!(self.unanswered.remove(&request));
                    self.refusals += 1;
                }
                BreakerEffect::Escaped => {
                    self.escapes += 1;
                    self.breaker.contain_again(AlertId(2), self.now);
                    self.follow();
                }
            }
        }
    }

    fn trip(&mut self, action: Action, on_rate: bool) {
        let trip = Trip {
            action,
            cause: Some("c".into()),
            on_rate,
            pauses_first: false,
            reason: "r".into(),
            means: None,
            command: None,
        };
        self.breaker.open(trip, AlertId(1), self.now, self.now);
        self.follow();
    }

    fn ask(&mut self, action: Action) {
        self.requests += 1;
        self.unanswered.insert(self.requests);
        let own = Order::own(action, "why", None, self.now);
        self.breaker
            .ask(Order { by: "root".into(), request: Some(self.requests), ..own }, self.now);
        self.follow();
    }

    /// Ends the action under way, as `carry_out` would if `means` worked, or if none did.
    fn reply(&mut self, means: Option<Means>) {
        let Some((action, paused_by)) = self.acting.take() else { return };
        let wanted = match action {
            Action::Pause => RunState::Paused,
            Action::Resume | Action::EndCommand => RunState::Running,
            Action::Kill => RunState::Stopped,
        };
        let already = action == Action::Pause && self.state == wanted;
        if means.is_some() && self.state != RunState::Stopped {
            self.state = wanted;
        }
        let report = Report {
            outcome: if self.state == wanted { Outcome::Done } else { Outcome::Failed },
            means: if already { paused_by } else { means },
            error: None,
            state: self.state,
            paused_by_other: already && paused_by.is_none(),
        };
        self.breaker.finish(report, self.now);
        self.follow();
    }

    fn succeed(&mut self) {
        self.reply(Some(Means::Engine));
    }

    /// Lets `tenths` of a second pass, with a look at the sandbox after each.
    fn wait(&mut self, tenths: u32) {
        const TENTH: Duration = Duration::from_millis(100);
        for _ in 0..tenths {
            self.now = self.now + TENTH;
            self.breaker.observe(self.state, &self.profile, self.now);
            self.follow();
            if self.state == RunState::Running {
                self.breaker.advance(TENTH, true, &self.profile);
            }
        }
    }
}
