//! Finds a sandbox that passes one of its profile's limits, or one of the host's guards.

use crate::config::Profile;
use crate::detect::budget::Budget;
use crate::detect::detector::{Ceilings, Context, Detector, DetectorStatus, SavedState};
use crate::detect::input::Input;
use crate::model::{Arrival, Finding, Room, Signal};

#[derive(Default)]
pub struct LimitsAndGuards {
    budget: Budget,
}

impl Detector for LimitsAndGuards {
    fn observe(&mut self, input: Input<'_>, context: &mut Context<'_>) -> Vec<Finding> {
        let Context { profile, resources, .. } = *context;
        match input {
            Input::Tick(tick) if !context.has_ended => {
                self.budget.set_runtime(context.runtime);
                self.budget.tick(profile, tick, resources)
            }
            Input::FinalTick(tick) => self.budget.end(profile, tick, resources),
            Input::Request(request) => {
                self.budget.note_request(request);
                Vec::new()
            }
            Input::CeilingPassed { signal, value, process } => {
                let mut finding = match signal {
                    Signal::Tasks => self.budget.tasks_passed(profile, &resources.room, value),
                    _ => self.budget.bytes_passed(profile),
                };
                finding.evidence.process = process.cloned();
                vec![finding]
            }
            _ => Vec::new(),
        }
    }

    fn started(&mut self, arrival: &Arrival) {
        self.budget = Budget::with_age(arrival.age);
    }

    fn rearm(&mut self) {
        self.budget.renew_allowances();
    }

    fn save(&self, state: &mut SavedState) {
        state.allowances = self.budget.allowances();
    }

    fn restore(&mut self, state: &SavedState) {
        self.budget.restore(&state.allowances);
    }

    fn status(&self, status: &mut DetectorStatus) {
        status.cannot_apply.extend(self.budget.shortfalls());
    }

    fn ceilings(&self, profile: &Profile, room: &Room, ceilings: &mut Ceilings) {
        let tasks = self.budget.task_ceiling(profile, room);
        ceilings.live_tasks = (tasks != u64::MAX).then_some(tasks);
        ceilings.bytes_left = self.budget.bytes_left(profile);
        ceilings.spend = self.budget.spend_ceiling(profile);
    }
}
