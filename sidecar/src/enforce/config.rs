//! Tells the probes each sandbox's policy, metadata and thresholds.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use bytemuck::Zeroable;
use sidecar_common::policy::{PROVISIONAL, generation_of};
use sidecar_common::slot::{SandboxConfig, mode};
use sidecar_core::config::{Profile, Rule};
use sidecar_core::model::{Description, Metadata, Moment, OnCritical};
use sidecar_core::pipeline::Thresholds;
use sidecar_core::policy::{self, Rulebook};

use super::Enforcer;
use crate::engine::{Details, NameFiles, Traits};
use crate::kernel::{self, Tables};
use crate::registry::{Lifecycle, Origin, Registry, Sandbox};

/// What to do with the names that the probes already have for an address.
#[derive(Clone, Copy, PartialEq)]
pub enum Naming {
    /// Replace them, since they are encoded for another policy.
    Replace,
    /// Keep them, since some may come from DNS answers that the daemon has yet to read.
    Add,
}

/// What rules need to know of a sandbox with these `details` and resolvers.
pub fn metadata(details: Option<&Details>, names: &NameFiles) -> Metadata {
    let binds = details.iter().flat_map(|details| &details.binds).filter(|bind| bind.writable);
    Metadata {
        work_folder: details.and_then(|details| details.working_dir.clone()),
        host_mounts: binds.map(|bind| bind.destination.clone()).collect(),
        resolvers: names.resolvers.clone(),
        search: names.search.clone(),
        health_checks: details.map(|details| details.health_checks.clone()).unwrap_or_default(),
        ..Metadata::default()
    }
}

impl Enforcer {
    /// Installs `rulebook` as `generation`, and notes its rules' names for the hits that outlast this daemon.
    pub(super) fn install(
        &mut self,
        generation: u32,
        rulebook: &Rulebook,
    ) -> Result<(), kernel::Error> {
        for (index, names) in rulebook.rule_names().iter().enumerate() {
            self.notes.set_rules(Tables::policy_number(generation, index), names);
        }
        self.probes.tables.install(generation, rulebook)
    }

    /// Installs the `next` rulebook, and has the probes record DNS answers for it too, so that a switch loses none.
    pub fn prepare(&mut self, next: &Rulebook, registry: &Registry) -> Result<(), kernel::Error> {
        let generation = 1 - self.generation;
        self.install(generation, next)?;
        for sandbox in registry.sandboxes() {
            if let Some(profile) = next.profile_for(&sandbox.description) {
                let policy = Tables::policy_number(generation, next.index_of(&profile));
                sandbox.slot.config.next_policy.set(policy);
            }
        }
        Ok(())
    }

    /// Uses the prepared rulebook for every config that is written from now on.
    pub fn switch_to(&mut self, prepared: Arc<Rulebook>) {
        (self.generation, self.rulebook) = (1 - self.generation, prepared);
    }

    /// Tells the next daemon which generation is in use, once no sandbox has the other.
    pub fn commit(&mut self) {
        self.probes.tables.control.generation.set(self.generation);
    }

    /// Sets whether the configs written from now on have every file operation sent.
    pub fn send_every_file(&mut self, on: bool) {
        self.sends_every_file = on;
    }

    fn policy_of(&self, profile: &Arc<Profile>) -> u32 {
        Tables::policy_number(self.generation, self.rulebook.index_of(profile))
    }

    /// Fills in `config` for a sandbox under `profile`.
    pub fn write_config(
        &self,
        config: &SandboxConfig,
        sandbox: &Description,
        profile: &Arc<Profile>,
        metadata: &Metadata,
    ) {
        let mode = match (self.dry_run, profile.on_critical) {
            (true, _) => 0,
            (false, OnCritical::None) => mode::DENY,
            (false, _) => mode::DENY | mode::HOLD,
        };
        let mode = if self.sends_every_file { mode | mode::EVERY_FILE } else { mode };
        let mode = if Traits::of(sandbox).shares_kernel { mode } else { 0 };
        policy::place(config, metadata);
        config.flags.update(|flags| flags & !(mode::DENY | mode::HOLD | mode::EVERY_FILE) | mode);
        let policy = self.policy_of(profile);
        config.next_policy.set(policy);
        config.policy.set(policy);
        config.revision.add(1);
    }

    /// Leaves the config with which a container is to start. Its first program is held if it `is_contained`, or if its
    /// rules need the daemon and the daemon `can_release` it.
    pub fn leave_config(
        &mut self,
        (sandbox, profile): (&Description, &Arc<Profile>),
        details: Option<&Details>,
        is_contained: bool,
        can_release: bool,
    ) {
        let (config, shares_kernel) = (SandboxConfig::zeroed(), Traits::of(sandbox).shares_kernel);
        let likely = details.map(|details| details.names.clone()).unwrap_or_default();
        self.write_config(&config, sandbox, profile, &metadata(details, &likely));
        config.flags.update(|flags| flags | details.map_or(mode::UNPLACED, |_| 0));
        config.task_ceiling.set(profile.limits.tasks.filter(|_| shares_kernel).unwrap_or(0));
        config.byte_ceiling.set(profile.limits.bytes_sent.unwrap_or(0));
        let must_wait = can_release && profile.must_hold_start(details.is_some());
        if !self.dry_run && shares_kernel && (must_wait || is_contained) {
            config.flags.update(|flags| flags | mode::START_CUT);
        }
        // If the map is full, the container is provisional until its cgroup's event has been read.
        self.probes.tables.expect(&sandbox.id, &config);
    }

    /// Has the container `id` start with no rules, and with its first program held.
    pub fn leave_holding_config(&mut self, id: &str) {
        let config = SandboxConfig::zeroed();
        config.flags.set(mode::START_CUT | mode::UNPLACED);
        self.probes.tables.expect(id, &config);
    }

    /// Withdraws the config that was left for the container `id`.
    pub fn withdraw(&mut self, id: &str) {
        self.probes.tables.forget(id);
    }

    /// Withdraws the config for every container but those with these ids.
    pub fn withdraw_all_but<'a>(&mut self, ids: impl Iterator<Item = &'a str>) {
        self.probes.tables.forget_all_but(ids);
    }

    /// If a sandbox still has an earlier daemon's policy, mirrors that in its profile, and returns true.
    pub fn mirror_earlier_policy(&self, sandbox: &mut Sandbox) -> bool {
        let policy = sandbox.slot.config.policy.get();
        let is_earlier = policy != PROVISIONAL && generation_of(policy) != self.generation as usize;
        let Some(names) = is_earlier.then(|| self.notes.rules(policy)).flatten() else {
            return false;
        };
        sandbox.slot.config.next_policy.set(self.policy_of(sandbox.profile()));
        sandbox.rules.mirror(names);
        true
    }

    /// Moves a sandbox to `profile`, whose config must be pushed next. The hit counts of changed rules are reset.
    pub fn change_profile(&self, sandbox: &mut Sandbox, profile: Arc<Profile>) {
        let (slot, old) = (&sandbox.slot, &sandbox.profile().rules);
        let is_same = |old: &Rule, new: &Rule| Rule { line: new.line, ..old.clone() } == *new;
        for (number, rule) in profile.rules.iter().enumerate() {
            if !old.get(number).is_some_and(|old| is_same(old, rule)) {
                slot.rules[number].window.clear();
            }
        }
        for alias in &slot.aliases {
            let hit = old.iter().enumerate().filter(|(bit, _)| alias.rules.get() >> bit & 1 == 1);
            let moved =
                hit.filter_map(|(_, old)| profile.rules.iter().position(|new| is_same(old, new)));
            alias.rules.set(moved.fold(0, |rules, bit| rules | 1 << bit));
        }
        slot.over_ceiling.set(0);
        sandbox.set_profile(profile);
    }

    /// Takes away the rules of a sandbox that no profile matches, as its policy is about to be overwritten.
    pub fn remove_rules(&self, sandbox: &mut Sandbox) {
        sandbox.move_to(Lifecycle::Unmatched);
        sandbox.slot.config.policy.set(PROVISIONAL);
    }

    /// Gives a watched sandbox the config of its profile.
    pub fn push_config(&mut self, sandbox: &Sandbox, thresholds: Thresholds) {
        self.name_addresses(sandbox, sandbox.names.addresses(), Naming::Replace);
        let Sandbox { slot, description, metadata, .. } = sandbox;
        self.write_config(&slot.config, description, sandbox.profile(), metadata);
        self.push_thresholds(sandbox, thresholds);
    }

    /// Hands the probes the thresholds that the pipeline wants now.
    pub fn push_thresholds(&self, sandbox: &Sandbox, thresholds: Thresholds) {
        let config = &sandbox.slot.config;
        config.muted.set(thresholds.muted);
        let may_send = u32::from(thresholds.may_send_credentials) * mode::MAY_SEND_CREDENTIALS;
        config.flags.update(|flags| flags & !mode::MAY_SEND_CREDENTIALS | may_send);
        config.task_ceiling.set(thresholds.task_ceiling.map_or(0, |tasks| tasks.max(1)));
        let unix_seconds = |since: Moment| {
            let then = SystemTime::now() - kernel::now().since(since);
            then.duration_since(SystemTime::UNIX_EPOCH).map_or(1, |time| time.as_secs())
        };
        config.changed_since.set(thresholds.changed_since.map_or(0, unix_seconds));
        let before = match sandbox.origin {
            Origin::Inherited { bytes_sent, .. } => bytes_sent,
            _ => 0,
        };
        let ceiling = |bytes: u64| bytes.saturating_add(before).max(1);
        config.byte_ceiling.set(thresholds.byte_ceiling.map_or(0, ceiling));
    }

    /// Tells the probes which names a sandbox has resolved to `addresses`, encoded for the current policy.
    pub fn name_addresses(
        &mut self,
        sandbox: &Sandbox,
        addresses: impl IntoIterator<Item = IpAddr>,
        naming: Naming,
    ) {
        let (profile, slot) = (sandbox.profile(), &sandbox.slot);
        for address in addresses {
            let groups = self.rulebook.host_groups(profile, slot, sandbox.names.of(address));
            let change = |known| if naming == Naming::Replace { groups } else { known | groups };
            let keep = self.rulebook.has_name_allow_list(profile);
            self.probes.tables.name_address(slot, address, (self.generation, keep), change);
        }
    }
}
