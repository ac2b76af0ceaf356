//! Gives the probes' hits, which come as masks and counts, their rules' names.

use sidecar_common::doomed;
use sidecar_core::model::{Enforcement, Event, Level, Moment, Observation, Protocol, Subject};
use sidecar_core::wording;

use crate::kernel::RawEvent;
use crate::registry::Sandbox;
use crate::source::Update;

/// The hit `raw` on `event`, after all that must be logged before it.
pub fn sent(raw: &RawEvent, event: Event, sandbox: &Sandbox) -> Vec<Update> {
    let (time, enforcement) = (raw.time(), raw.enforcement());
    let profile =
        sandbox.rules.of_policy(raw.header.policy.into(), sandbox.slot.config.policy.get());
    let hit = profile.rules.iter().enumerate().filter(|(bit, _)| raw.header.rules >> bit & 1 == 1);
    // The kernel can only drop a stream's packets, which would leave the client waiting.
    if let (Subject::Name(resolver), Enforcement::Refused, Some(process), Some(cgroup)) =
        (&event.subject, enforcement, &event.process, &sandbox.cgroup)
        && resolver.protocol == Protocol::Tcp
    {
        cgroup.shut_socket(process.pid, raw.header.cookie);
    }
    let mut updates = Vec::new();
    // This comes before the hit, so that the process is killed before any pause can freeze it.
    let pid = raw.header.pid;
    if enforcement == Enforcement::Killed && doomed::is_marked(&sandbox.slot, pid) {
        let rule = hit.clone().map(|(_, rule)| rule).find(|rule| rule.deny);
        let notice = rule.map(|rule| wording::denial_notice(rule, &event));
        updates.push(Update::Doomed { pid, notice });
    }
    // Lower-level hits that came before a trip are logged before it, with their full count.
    if hit.clone().any(|(_, rule)| rule.level == Level::Critical) {
        updates.extend(unsent(sandbox, Level::Warning, time));
    }
    let rules: Vec<String> = hit.map(|(_, rule)| rule.name.clone()).collect();
    let gone = rules.iter().filter(|rule| sandbox.rules.is_retired(rule));
    updates.extend(gone.map(|rule| retired(rule, 1, time)));
    updates.push(Update::Seen(time, Observation::Hit { event, rules, enforcement }));
    updates
}

/// Takes the hits on rules up to `level` that the probes have counted without sending.
pub fn unsent(sandbox: &Sandbox, level: Level, now: Moment) -> Vec<Update> {
    let mut updates = Vec::new();
    if sandbox.slot.has_hit.get() == 0 || !sandbox.traits().shares_kernel {
        return updates;
    }
    for (generation, profile) in sandbox.rules.by_generation(sandbox.slot.config.policy.get()) {
        let rules = profile.rules.iter().zip(&sandbox.slot.rules);
        for (rule, state) in rules.filter(|(rule, _)| rule.level <= level) {
            match state.unsent[generation].take() {
                0 => {}
                count if sandbox.rules.is_retired(&rule.name) => {
                    updates.push(retired(&rule.name, count, now));
                }
                count => {
                    let hits = Observation::UnsentHits { rule: rule.name.clone(), count };
                    updates.push(Update::Seen(now, hits));
                }
            }
        }
    }
    updates
}

fn retired(rule: &str, count: u32, time: Moment) -> Update {
    let message = format!(
        "it hit the rule {rule} while no daemon ran, and the config no longer has that rule"
    );
    Update::gap(time, "hits", Some(count.into()), message)
}
