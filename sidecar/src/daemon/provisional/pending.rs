//! New containers whose runtime or image names the engine has not reported yet.
//!
//! Their rules cannot be chosen yet. If the rules might deny or contain, the first program is held until they are
//! chosen. With no file descriptor free to ask the engine or to end a hold, they are chosen from the `create` event
//! alone.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Zeroable;
use sidecar_common::event::kind;
use sidecar_common::policy::PROVISIONAL;
use sidecar_common::slot::{Counter, SandboxConfig, mode};
use sidecar_core::config::Profile;
use sidecar_core::model::{
    CgroupId, Description, Enforcement, Event, FileOp, Moment, Observation, Runtime, Subject,
};
use sidecar_core::policy::Evaluator;

use super::Provisional;
use crate::daemon::Daemon;
use crate::daemon::enrol::enforces;
use crate::daemon::watched::Watched;
use crate::kernel::{self, RawEvent};
use crate::sandbox::{self, Hierarchy, Signal};

/// For how long a first program is held for an engine that does not answer.
pub const HOLD_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a pending container is kept if nothing more is heard of it.
const PENDING_TIMEOUT: Duration = Duration::from_secs(300);

/// What is known so far of a container that its engine has not fully described.
pub struct Pending {
    description: Description,
    has_image_names: bool,
    likely_image_names: Vec<String>,
    /// The index of its engine in `Links::all`.
    owner: usize,
    since: Moment,
}

fn is_exec(raw: &RawEvent) -> bool {
    raw.header.kind == kind::FILE
        && matches!(raw.file(), Some(Subject::File { op: FileOp::Run | FileOp::RunAs, .. }))
}

impl Provisional {
    /// Whether it has no rules, and may start no program until it has.
    pub(super) fn waits_for_rules(&self) -> bool {
        self.slot.config.policy.get() == PROVISIONAL && self.slot.cut.get() != 0
    }

    pub(super) fn release(&self, hierarchy: &Hierarchy) {
        Watched::release_slot(&self.slot, hierarchy.open(&self.path).ok().as_ref(), false);
    }

    /// Lets the program of the exec `event` go on if it is the runtime's own.
    ///
    /// An engine answers no inspection until its runtime has started the container, so holding such a program would
    /// hold up the answer too. A workload's first program has a shim outside the cgroup for its parent.
    pub(super) fn spare_runtime(&mut self, raw: &RawEvent, hierarchy: &Hierarchy) {
        // A workload that has run could have made the parent. The probe notes a hold just after it counts the exec.
        let has_run =
            self.slot.total(Counter::Execs) > u64::from(self.slot.held_count.get()).max(1);
        let has_rules = self.slot.config.policy.get() != PROVISIONAL;
        if !(self.waits_for_rules() || has_rules) || has_run || !is_exec(raw) {
            return;
        }
        let Some((pid, parent)) = raw.process().and_then(|it| Some((it.pid, it.ppid?))) else {
            return;
        };
        let program = Path::new(&format!("/proc/{parent}/exe")).read_link().unwrap_or_default();
        self.runtime = Runtime::called(&program.to_string_lossy());
        if self.runtime.is_some() {
            // Rules that were chosen before its runtime was known are meant for a workload.
            if has_rules {
                self.slot.config.flags.update(|flags| flags & !(mode::DENY | mode::HOLD));
            }
            self.release(hierarchy);
        } else if !has_rules
            && sandbox::cgroup_of(parent).is_some_and(|its| its.starts_with(&self.path))
        {
            // A hook, or a helper of a runtime that goes by another name.
            let _ = hierarchy.open(&self.path).and_then(|cgroup| cgroup.signal(pid, Signal::CONT));
        }
    }
}

impl Daemon {
    /// Handles the event that the engine at index `owner` has created a container, and will describe it shortly.
    pub(in crate::daemon) fn add_pending(
        &mut self,
        owner: usize,
        description: Description,
        has_image_names: bool,
        likely_image_names: Vec<String>,
    ) {
        let id = description.id.clone();
        // Podman replays old events as new ones, and such a container may have its config.
        let has_config = self.engines.containers.contains_key(&id)
            || self.cgroup_of(&id).is_some()
            || self.pipeline.contained().any(|one| one.sandbox.is(&description));
        if !has_config {
            let pending = Pending {
                description,
                has_image_names,
                likely_image_names,
                owner,
                since: kernel::now(),
            };
            self.engines.pending.insert(id.clone(), pending);
            self.review_pending(&id);
        }
    }

    fn may_need_rules(&self, pending: &Pending, cgroup: Option<&Path>) -> bool {
        let sandbox = Description { cgroup: cgroup.map(Into::into), ..pending.description.clone() };
        let (selection, config) = (&self.rulebook.selection, &self.rulebook.config);
        let profiles = match pending.has_image_names {
            true => Vec::from_iter(selection.profile_for(config, &sandbox)),
            false => selection.profiles_for_any_image(config, &sandbox),
        };
        !self.dry_run
            && !self.health.lacks_descriptors
            && profiles.iter().any(|profile| enforces(profile))
    }

    /// A container's most likely description and profile, if too few file descriptors are free to ask the engine.
    fn likely_profile(
        &self,
        pending: &Pending,
        cgroup: Option<&Path>,
    ) -> Option<(Description, Arc<Profile>)> {
        if !self.health.lacks_descriptors {
            return None;
        }
        let mut sandbox =
            Description { cgroup: cgroup.map(Into::into), ..pending.description.clone() };
        sandbox.add_image_names(pending.likely_image_names.iter().cloned());
        self.with_profile(sandbox)
    }

    /// Has the first program of the pending container `id` held, or not, as the config in force asks.
    pub(in crate::daemon) fn review_pending(&mut self, id: &str) {
        let Some(pending) = self.engines.pending.get(id) else { return };
        // Its cgroup may have been made before the config was there, and a profile may match by that.
        let made = self.provisional.values().filter(|one| one.container == id);
        for one in made.filter(|one| one.slot.config.policy.get() == PROVISIONAL) {
            if !self.may_need_rules(pending, Some(&one.path)) {
                let likely = self.likely_profile(pending, Some(&one.path));
                if let Some((sandbox, profile)) = likely.filter(|_| one.runtime.is_none()) {
                    self.write_config(&one.slot.config, &sandbox, &profile, &Default::default());
                }
                one.release(&self.hierarchy);
            } else if one.slot.total(Counter::Execs) == 0 {
                one.slot.config.flags.update(|flags| flags | mode::START_CUT);
                one.slot.cut.set(1);
            }
        }
        if self.may_need_rules(pending, None) {
            let config = SandboxConfig::zeroed();
            config.flags.set(mode::START_CUT | mode::UNPLACED);
            self.probes.tables.expect(id, &config);
        } else if let Some((sandbox, profile)) = self.likely_profile(pending, None) {
            let config = self.first_config(&sandbox, &profile, None);
            self.probes.tables.expect(id, &config);
        } else {
            self.probes.tables.forget(id);
        }
    }

    /// Stops waiting for the containers that the engine has not described in time.
    pub(super) fn expire_pending(&mut self, now: Moment) {
        let mut late = Vec::new();
        for one in self.provisional.values_mut().filter(|one| one.slot.held_count.get() > 0) {
            // A probe may have stopped a process just after the release sent SIGCONT.
            if one.slot.cut.get() == 0 {
                one.release(&self.hierarchy);
            }
            let events = std::mem::take(&mut one.held);
            events.iter().for_each(|raw| one.spare_runtime(raw, &self.hierarchy));
            one.held = events;
            if one.waits_for_rules() && now.since(*one.held_since.get_or_insert(now)) > HOLD_TIMEOUT
            {
                late.push(one.container.clone());
            }
        }
        let pending = self.engines.pending.iter();
        let forgotten = pending.filter(|(_, one)| now.since(one.since) > PENDING_TIMEOUT);
        late.extend(forgotten.map(|(id, _)| id.clone()));
        late.iter().for_each(|id| self.stop_waiting_for(id));
    }

    /// Stops waiting for the engine, and goes on with what is known of the container `id`.
    fn stop_waiting_for(&mut self, id: &str) {
        let made = || self.provisional.values().filter(|one| one.container == id);
        let was_held = made().any(|one| one.waits_for_rules() && one.slot.held_count.get() > 0);
        let has_begun = made().any(|one| one.slot.total(Counter::Execs) > 0);
        let pending = self.engines.pending.remove(id);
        let name = pending.as_ref().map_or(id, |one| &one.description.name).to_owned();
        match pending {
            Some(pending) if has_begun => self.know(pending.owner, pending.description, None),
            Some(_) => self.probes.tables.forget(id),
            None => {}
        }
        let left = self.provisional.values().filter(|one| one.container == id);
        left.filter(|one| one.waits_for_rules()).for_each(|one| one.release(&self.hierarchy));
        if was_held && self.cgroup_of(id).is_none() {
            let message = format!(
                "{name} started with no rules, as its engine had not said whether a profile matches it"
            );
            self.record_gap("start", Some(1), message);
        }
    }

    /// Whether any container is waiting for information from an engine.
    pub(in crate::daemon) fn awaits_engine(&self) -> bool {
        let waits = |one: &Provisional| one.slot.cut.get() != 0 || one.slot.has_hit.get() != 0;
        !self.engines.pending.is_empty()
            || self.provisional.values().any(waits)
            || self.watched.values().any(|one| one.awaits_details)
    }

    /// At shutdown, releases every waiting container that no profile is known to match, since no daemon may follow.
    pub(in crate::daemon) fn stop_waiting(&mut self) {
        self.catch_up();
        self.claim_where(|daemon, one| daemon.engines.containers.contains_key(&one.container));
        // A container that has started must be claimed now, or its events would be lost.
        let can_wait = |id: &&String| {
            let made = self.provisional.values().find(|one| one.container == **id);
            let cgroup = made.map(|one| one.path.clone());
            made.is_none_or(|one| one.slot.total(Counter::Execs) == 0)
                && self.engines.pending.get(*id).is_some_and(|pending| {
                    let sandbox = Description { cgroup, ..pending.description.clone() };
                    self.rulebook.profile_for(&sandbox).is_some()
                })
        };
        let waiting = self.provisional.values().filter(|one| one.waits_for_rules());
        let ids = self.engines.pending.keys().chain(waiting.map(|one| &one.container));
        let ids: Vec<_> = ids.filter(|id| !can_wait(id)).cloned().collect();
        ids.iter().for_each(|id| self.stop_waiting_for(id));
        self.claim_where(|_, one| one.removed.is_some() && one.slot.has_hit.get() != 0);
    }

    /// Processes an event from before a sandbox had rules. A program that is still held can be denied even now.
    pub(super) fn translate_held(
        &mut self,
        cgroup: CgroupId,
        raw: RawEvent,
        evaluator: &mut Evaluator,
    ) {
        let event = raw.file().map(|subject| Event { process: raw.process(), subject });
        let unevaluated = u32::from(raw.header.policy) == PROVISIONAL && is_exec(&raw);
        let watched = self.watched.get(&cgroup).filter(|one| {
            one.slot.cut.get() != 0 && one.slot.config.has(mode::START_CUT | mode::DENY)
        });
        let (true, Some(event), Some(watched)) = (unevaluated, event, watched) else {
            return self.translate(raw);
        };
        let (profile, time) = (&watched.profile, raw.time());
        let acting = evaluator.evaluate(&self.rulebook, profile, &watched.metadata, time, &event);
        let acting: Vec<_> = acting.map(|number| &profile.rules[number]).collect();
        let process = watched.cgroup.as_ref().zip(event.process.as_ref());
        let is_killed = acting.iter().any(|rule| rule.deny)
            && process
                .is_some_and(|(inside, it)| inside.signal(it.pid, Signal::KILL).unwrap_or(false));
        if !is_killed {
            return self.translate(raw);
        }
        let rules = acting.iter().map(|rule| rule.name.clone()).collect();
        self.observe(time, cgroup, Observation::Did { event: event.clone(), evaluated: true });
        self.observe(
            time,
            cgroup,
            Observation::Hit { event, rules, enforcement: Enforcement::Killed },
        );
    }
}
