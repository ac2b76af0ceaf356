//! One sandbox under watch.

use std::path::PathBuf;
use std::sync::Arc;

use sidecar_common::slot::{Counter, mode};
use sidecar_core::config::Profile;
use sidecar_core::model::text::printable;
use sidecar_core::model::{Action, CgroupId, Description, Metadata, Moment, RunState};

use super::names::Names;
use super::rules::Rules;
use crate::engine::{NameFiles, Traits};
use crate::kernel::SandboxSlot;
use crate::sandbox::Cgroup;

/// How far the watch on a sandbox has come. Whether it is contained is its breaker's business.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifecycle {
    /// Its first program is held until the engine has reported its details and written its files.
    Starting,
    /// Its profile is in force.
    Active,
    /// No profile matches it any more. It has no rules, and is watched only until it is resumed.
    Unmatched,
    /// Its cgroup went at this time. The watch ends once its last events have been read.
    Removed(Moment),
}

/// How a sandbox came under watch.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The probes enrolled its cgroup as that was made.
    Created,
    /// Its cgroup was there already.
    Found,
    /// The previous daemon was watching it.
    Inherited {
        /// The metadata that the previous daemon saved.
        metadata: Metadata,
        /// Whether it saved how much of each limit was used.
        has_usage: bool,
        /// The bytes that the sandbox had sent by the takeover.
        bytes_sent: u64,
    },
}

/// What every part of the daemon knows of a watched sandbox. Each source keeps its own counts beside this.
pub struct Sandbox {
    /// Its cgroup's id.
    pub id: CgroupId,
    /// Its memory in the kernel.
    pub slot: SandboxSlot,
    /// `None` if it was gone before it could be opened.
    pub cgroup: Option<Cgroup>,
    /// Its cgroup's path.
    pub path: PathBuf,
    /// What profiles are matched against.
    pub description: Description,
    /// Its profile.
    pub rules: Rules,
    /// How it came under watch.
    pub origin: Origin,
    lifecycle: Lifecycle,
    /// Its resolvers and host names, as they were before its workload could rewrite them.
    pub name_files: NameFiles,
    /// Whether those are to be read again as its first program starts.
    pub awaits_name_files: bool,
    /// Its DNS answers.
    pub names: Names,
    /// Its folders and resolvers.
    pub metadata: Metadata,
    /// Whether the network's probes are attached at or above its cgroup.
    pub has_network_probes: bool,
    /// Whether an earlier daemon's probes may have held processes that its slot does not list.
    pub may_hold_unknown: bool,
    /// When a doomed process was last killed, until its parent has been let go.
    pub last_doom: Option<Moment>,
    /// The last action that was begun on it.
    pub acting: Option<Action>,
    /// Its state at the last look.
    pub state: RunState,
    /// When it was last sampled, or else came under watch.
    pub sampled: Moment,
    /// Entered for all work on it, so that debug output names it.
    pub span: tracing::Span,
}

impl Sandbox {
    /// A sandbox that is watched `since` then.
    pub fn new(
        id: CgroupId,
        slot: SandboxSlot,
        cgroup: Option<Cgroup>,
        (description, profile): (Description, Arc<Profile>),
        origin: Origin,
        since: Moment,
    ) -> Self {
        let name = printable(&description.name);
        let span = tracing::debug_span!(parent: None, "sandbox", %name, cgroup = id.0);
        Self {
            id,
            slot,
            cgroup,
            path: description.cgroup.clone().unwrap_or_default(),
            description,
            rules: Rules::new(profile),
            origin,
            lifecycle: Lifecycle::Active,
            name_files: NameFiles::default(),
            awaits_name_files: false,
            names: Names::default(),
            metadata: Metadata::default(),
            has_network_probes: false,
            may_hold_unknown: false,
            last_doom: None,
            acting: None,
            state: RunState::Running,
            sampled: since,
            span,
        }
    }

    /// How its kind behaves.
    pub fn traits(&self) -> Traits {
        Traits::of(&self.description)
    }

    /// The profile in force.
    pub fn profile(&self) -> &Arc<Profile> {
        self.rules.profile()
    }

    /// Switches to `profile`, whose config must be written next.
    pub fn set_profile(&mut self, profile: Arc<Profile>) {
        self.rules.change(self.slot.config.policy.get(), profile);
        if self.lifecycle == Lifecycle::Unmatched {
            self.move_to(Lifecycle::Active);
        }
    }

    /// How far its watch has come.
    pub fn lifecycle(&self) -> Lifecycle {
        self.lifecycle
    }

    /// Moves on to `next`. A removed sandbox stays removed.
    pub fn move_to(&mut self, next: Lifecycle) {
        let is_starting = [self.lifecycle, next].contains(&Lifecycle::Starting);
        if self.removed().is_none() {
            tracing::debug!(parent: &self.span, "{:?} to {next:?}", self.lifecycle);
            self.lifecycle = next;
        }
        // The cut that was to hold its first program must not be mistaken for a trip.
        if is_starting && self.removed().is_some() {
            self.slot.cut.set(0);
        }
    }

    /// When its cgroup went, if it has.
    pub fn removed(&self) -> Option<Moment> {
        match self.lifecycle {
            Lifecycle::Removed(time) => Some(time),
            _ => None,
        }
    }

    /// Whether its network is cut. However long a start takes, its cut blocks nothing until a program has been held.
    pub fn is_cut(&self) -> bool {
        let is_waiting = self.lifecycle == Lifecycle::Starting && self.slot.held_count.get() == 0;
        self.slot.cut.get() != 0 && !is_waiting
    }

    /// Whether none of its workload has run, since its first program is held as it starts.
    pub fn is_held_at_start(&self) -> bool {
        self.slot.config.has(mode::START_CUT) && self.slot.cut.get() != 0 && self.slot.is_innocent()
    }

    /// Whether its processes run, if that can be read. A container that its runtime is still setting up has none yet.
    pub fn look(&self) -> Option<RunState> {
        let is_setting_up = self.origin == Origin::Created
            && self.traits().shares_kernel
            && self.slot.config.has(mode::CONTAINER)
            && self.slot.total(Counter::Execs) == 0;
        match &self.cgroup {
            Some(cgroup) if !is_setting_up => cgroup.known_state(),
            _ => Some(RunState::Stopped),
        }
    }
}
