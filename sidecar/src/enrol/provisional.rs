//! A cgroup that is named like a container, and that no engine has identified yet.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sidecar_common::event::kind;
use sidecar_common::policy::PROVISIONAL;
use sidecar_common::slot::{Counter, mode};
use sidecar_core::config::Profile;
use sidecar_core::model::{CgroupId, Description, FileOp, Moment, Runtime, Subject};

use crate::enforce::{Enforcer, doomed, hold};
use crate::kernel::{self, RawEvent, SandboxSlot};
use crate::sandbox::{self, Hierarchy, Signal, container_id};

/// For how long a first program is held for an engine that does not answer.
pub const HOLD_TIMEOUT: Duration = Duration::from_secs(10);

pub fn is_exec(raw: &RawEvent) -> bool {
    raw.header.kind == kind::FILE
        && matches!(raw.file(), Some(Subject::File { op: FileOp::Run | FileOp::RunAs, .. }))
}

pub struct Provisional {
    /// The id in its name.
    pub container: String,
    pub slot: SandboxSlot,
    pub path: PathBuf,
    pub made: Moment,
    pub removed: Option<Moment>,
    /// Its events so far, and how many more found no room.
    pub events: Vec<RawEvent>,
    pub dropped: u64,
    /// The guest-kernel runtime, such as gVisor, if one was seen starting the container.
    pub runtime: Option<Runtime>,
    /// When the daemon learned of the cgroup, which is after `made` if the daemon was delayed.
    noticed: Moment,
    /// Since when its first program has been seen to be held.
    held_since: Option<Moment>,
}

impl Provisional {
    /// If an earlier daemon left no `path`, the cgroup's number stands in for the container's id.
    pub fn new(id: CgroupId, slot: SandboxSlot, path: &Path, made: Moment) -> Self {
        Self {
            container: container_id(path).map_or_else(|| format!("cgroup-{}", id.0), Into::into),
            slot,
            path: path.into(),
            made,
            removed: None,
            events: Vec::new(),
            dropped: 0,
            runtime: None,
            noticed: kernel::now(),
            held_since: None,
        }
    }

    /// The container's abbreviated id, or the whole placeholder if the id is unknown.
    pub fn short_id(&self) -> &str {
        self.container.get(..12).filter(|_| self.container.len() == 64).unwrap_or(&self.container)
    }

    pub fn has_waited(&self, span: Duration, now: Moment) -> bool {
        now.since(self.noticed) > span
    }

    pub fn has_rules(&self) -> bool {
        self.slot.config.policy.get() != PROVISIONAL
    }

    pub fn is_cut(&self) -> bool {
        self.slot.cut.get() != 0
    }

    /// Whether it has no rules, and may start no program until it has.
    pub fn waits_for_rules(&self) -> bool {
        !self.has_rules() && self.is_cut()
    }

    /// Whether its first program has started, even if that is held.
    pub fn has_begun(&self) -> bool {
        self.slot.total(Counter::Execs) > 0
    }

    pub fn holds_any(&self) -> bool {
        self.slot.held_count.get() > 0
    }

    pub fn has_hit(&self) -> bool {
        self.slot.has_hit.get() != 0
    }

    /// Has its first program held, unless that has begun.
    pub fn hold_start(&self) {
        if !self.has_begun() {
            self.slot.config.flags.update(|flags| flags | mode::START_CUT);
            self.slot.cut.set(1);
        }
    }

    /// Gives it the rules of a profile, unless it has some.
    pub fn give_rules(
        &self,
        enforcer: &Enforcer,
        (sandbox, profile): &(Description, Arc<Profile>),
    ) {
        if !self.has_rules() {
            enforcer.write_config(&self.slot.config, sandbox, profile, &Default::default());
        }
    }

    pub fn release(&self, hierarchy: &Hierarchy) {
        hold::release_slot(&self.slot, hierarchy.open(&self.path).ok().as_ref());
    }

    /// Lets go of what should not be held, and says whether its first program has been held for too long.
    pub fn check_hold(&mut self, hierarchy: &Hierarchy, now: Moment) -> bool {
        if !self.holds_any() {
            return false;
        }
        // A probe may have stopped a process just after the release sent SIGCONT.
        let cgroup = hierarchy.open(&self.path).ok();
        if !doomed::end_overdue(&self.slot, cgroup.as_ref()) && !self.is_cut() {
            self.release(hierarchy);
        }
        let events = std::mem::take(&mut self.events);
        events.iter().for_each(|raw| self.spare_runtime(raw, hierarchy));
        self.events = events;
        self.waits_for_rules() && now.since(*self.held_since.get_or_insert(now)) > HOLD_TIMEOUT
    }

    /// Lets the program of the exec `raw` go on if it is the runtime's own.
    ///
    /// An engine answers no inspection until its runtime has started the container, so holding such a program would
    /// hold up the answer too. A workload's first program has a shim outside the cgroup for its parent.
    pub fn spare_runtime(&mut self, raw: &RawEvent, hierarchy: &Hierarchy) {
        // A workload that has run could have made the parent. The probe notes a hold just after it counts the exec.
        let has_run =
            self.slot.total(Counter::Execs) > u64::from(self.slot.held_count.get()).max(1);
        let has_rules = self.has_rules();
        if !(self.is_cut() || has_rules) || has_run || !is_exec(raw) {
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
                hold::disarm(&self.slot);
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
