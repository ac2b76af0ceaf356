//! Ends single commands, for `on_critical = "end_command"`, and for `--end-command` of `resume` and `undo`.

use std::collections::VecDeque;
use std::time::Duration;

use super::outbox::{Effect, Outbox};
use super::sandbox::Sandbox;
use crate::breaker::{Order, Trip};
use crate::commands::Commands;
use crate::model::Moment;
use crate::wording;

/// A sandbox that has had this many commands ended in this time is paused at its next trip.
const MAX_ENDED: (usize, Duration) = (3, Duration::from_secs(600));

/// What follows the end of a command.
pub enum Afterwards {
    /// The sandbox runs on. If the command could not be ended, it is paused instead.
    RunOn,
    /// This resume is carried out. If the command could not be ended, it is refused.
    Resume(Order),
    /// Nothing, so that its files can be put back first.
    StayPaused,
}

/// The end of a command, on its way.
pub struct Ending {
    /// What its `response` record is made from.
    pub order: Order,
    pub trip: Trip,
    pub afterwards: Afterwards,
}

#[derive(Default)]
pub struct CommandEnder {
    /// One for each [`Effect::EndCommand`] whose outcome has not come. A straggler's has no record.
    under_way: VecDeque<Option<Ending>>,
    recent: VecDeque<Moment>,
    /// The processes of the last command that was ended, whose last hits may still come.
    killed: Vec<u32>,
}

impl CommandEnder {
    /// Whether so many commands were ended lately that the agent is not heeding it.
    pub fn has_ended_many(&self, now: Moment) -> bool {
        self.recent.len() == MAX_ENDED.0 && now.since(self.recent[0]) < MAX_ENDED.1
    }

    pub fn has_killed(&self, pid: u32) -> bool {
        self.killed.contains(&pid)
    }

    /// Ends the command `number`.
    pub fn end(
        &mut self,
        number: u64,
        ending: Ending,
        commands: &mut Commands,
        sandbox: &Sandbox,
        outbox: &mut Outbox,
    ) {
        let cause = ending.trip.cause.as_deref().unwrap_or_default();
        let reason = &ending.trip.reason;
        // The sandbox's name means nothing to a model inside it.
        let reason = reason
            .strip_prefix(&sandbox.reference.name)
            .map_or(reason.clone(), |rest| format!("it{rest}"));
        let notice = Some(wording::notice(cause, &reason));
        commands.mark_ended(number, cause);
        self.killed = commands.processes(number);
        if matches!(ending.afterwards, Afterwards::RunOn) {
            self.recent.push_back(ending.order.since);
            self.recent.drain(..self.recent.len().saturating_sub(MAX_ENDED.0));
        }
        self.under_way.push_back(Some(ending));
        outbox.push(Effect::EndCommand {
            cgroup: sandbox.cgroup,
            pids: self.killed.clone(),
            notice,
        });
    }

    /// Kills a process that an ended command started at its last moment, or that its shell started for it since.
    pub fn end_straggler(&mut self, pid: u32, sandbox: &Sandbox, outbox: &mut Outbox) {
        self.under_way.push_back(None);
        outbox.push(Effect::EndCommand { cgroup: sandbox.cgroup, pids: vec![pid], notice: None });
    }

    /// Takes the oldest end that awaited its outcome.
    pub fn finish(&mut self) -> Option<Ending> {
        self.under_way.pop_front().flatten()
    }
}
