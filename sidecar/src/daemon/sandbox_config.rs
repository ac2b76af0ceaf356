//! Tells the probes each sandbox's policy, metadata and thresholds.

use std::net::IpAddr;
use std::sync::Arc;

use bytemuck::Zeroable;
use sidecar_common::slot::{SandboxConfig, mode};
use sidecar_core::config::{Profile, Rule, Scope};
use sidecar_core::model::{
    Act, CgroupId, Description, EngineKind, Metadata, Moment, Observation, OnCritical,
};
use sidecar_core::policy::{self, Rulebook};

use super::Daemon;
use crate::engine::{Details, NameFiles};
use crate::kernel::{self, Tables};

/// What to do with the names that the probes already have for an address.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Naming {
    /// Replace them, since they are encoded for another policy.
    Afresh,
    /// Keep them, since some may come from DNS answers that the daemon has yet to read.
    Further,
}

fn metadata(details: Option<&Details>, names: &NameFiles) -> Metadata {
    let binds = details.iter().flat_map(|details| &details.binds).filter(|bind| bind.writable);
    Metadata {
        work_folder: details.and_then(|details| details.working_dir.clone()),
        repositories: Vec::new(),
        host_mounts: binds.map(|bind| bind.destination.clone()).collect(),
        resolvers: names.resolvers.clone(),
        search: names.search.clone(),
    }
}

impl Daemon {
    pub(super) fn write_config(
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
        // A replay may have rules for any file.
        let mode = mode | self.recorder.as_ref().map_or(0, |_| mode::EVERY_FILE);
        let mode = if sandbox.runtime.is_some() { 0 } else { mode };
        policy::place(config, metadata);
        config.flags.update(|flags| flags & !(mode::DENY | mode::HOLD | mode::EVERY_FILE) | mode);
        let policy = Tables::policy_number(self.generation, self.rulebook.index_of(profile));
        config.next_policy.set(policy);
        config.policy.set(policy);
        config.revision.add(1);
    }

    /// Makes the probes record DNS answers for the installed `next` rulebook too, so that the switch loses none.
    pub(super) fn announce_policies(&mut self, next: &Rulebook) {
        for watched in self.watched.values() {
            if let Some(profile) = next.profile_for(&watched.description) {
                let policy = Tables::policy_number(1 - self.generation, next.index_of(&profile));
                watched.slot.config.next_policy.set(policy);
            }
        }
        self.catch_up();
    }

    /// Leaves a config for the next cgroup of the container `id`, and says whether it is wanted.
    pub(super) fn expect(&mut self, id: &str) -> bool {
        let container =
            self.engines.containers.get(id).filter(|one| one.removed.is_none() && !one.is_placed());
        let Some((container, profile)) = container.and_then(|container| {
            Some((container, self.rulebook.profile_for(&container.description)?))
        }) else {
            self.probes.tables.forget(id);
            return false;
        };
        let config =
            self.first_config(&container.description, &profile, container.details.as_deref());
        // If the map is full, the container is provisional until its cgroup's event has been read.
        self.probes.tables.expect(id, &config);
        true
    }

    /// The config with which a container starts.
    pub(super) fn first_config(
        &self,
        sandbox: &Description,
        profile: &Arc<Profile>,
        details: Option<&Details>,
    ) -> SandboxConfig {
        let config = SandboxConfig::zeroed();
        let likely = details.map(|details| details.names.clone()).unwrap_or_default();
        self.write_config(&config, sandbox, profile, &metadata(details, &likely));
        config.flags.update(|flags| flags | details.map_or(mode::UNPLACED, |_| 0));
        let tasks = profile.limits.tasks.filter(|_| sandbox.runtime.is_none());
        config.task_ceiling.set(tasks.unwrap_or(0));
        config.byte_ceiling.set(profile.limits.bytes_sent.unwrap_or(0));
        // Denials on the network need its probes and the resolver, which the daemon can supply only once the cgroup is there.
        let needs_network = |rule: &Rule| {
            rule.deny && matches!(rule.act, Act::Connect | Act::Resolve | Act::Listen)
        };
        // An inspection that comes after `docker run`'s start is answered only when the workload runs. Until then,
        // access to its work folder would look like a sweep, and deletes on a host mount like deletes of its own files.
        let needs_places = |rule: &Rule| {
            details.is_none()
                && rule.scope != Scope::Anywhere
                && (rule.deny || profile.on_critical != OnCritical::None)
        };
        // With no file descriptors free, a held program could not be released.
        let must_wait = !self.health.lacks_descriptors
            && profile.rules.iter().any(|rule| needs_network(rule) || needs_places(rule));
        if !self.dry_run
            && sandbox.runtime.is_none()
            && (must_wait || self.pipeline.contained().any(|one| one.sandbox.is(sandbox)))
        {
            config.flags.update(|flags| flags | mode::START_CUT);
        }
        config
    }

    /// Gives a watched sandbox the config of its profile.
    pub(super) fn push_config(&mut self, cgroup: CgroupId) {
        self.name_addresses(cgroup, Naming::Afresh);
        if let Some(watched) = self.watched.get(&cgroup) {
            self.write_config(
                &watched.slot.config,
                &watched.description,
                &watched.profile,
                &watched.metadata,
            );
        }
        self.push_thresholds(cgroup);
    }

    /// Hands the probes the thresholds that the pipeline wants now.
    pub(super) fn push_thresholds(&mut self, cgroup: CgroupId) {
        let (Some(watched), thresholds) =
            (self.watched.get(&cgroup), self.pipeline.thresholds(cgroup))
        else {
            return;
        };
        let config = &watched.slot.config;
        config.muted.set(thresholds.muted);
        let may_send = u32::from(thresholds.may_send_credentials) * mode::MAY_SEND_CREDENTIALS;
        config.flags.update(|flags| flags & !mode::MAY_SEND_CREDENTIALS | may_send);
        config.task_ceiling.set(thresholds.task_ceiling.map_or(0, |tasks| tasks.max(1)));
        let ceiling = |bytes: u64| bytes.saturating_add(watched.sent_before).max(1);
        config.byte_ceiling.set(thresholds.byte_ceiling.map_or(0, ceiling));
    }

    /// Tells the probes which names a sandbox has resolved to which addresses, encoded for the current policy.
    pub(super) fn name_addresses(&mut self, cgroup: CgroupId, naming: Naming) {
        let addresses: Vec<IpAddr> = self
            .watched
            .get(&cgroup)
            .iter()
            .flat_map(|watched| watched.traffic.named_addresses())
            .collect();
        addresses.into_iter().for_each(|address| self.name_address(cgroup, address, naming));
    }

    pub(super) fn name_address(&mut self, cgroup: CgroupId, address: IpAddr, naming: Naming) {
        if let Some(watched) = self.watched.get(&cgroup) {
            let groups = self.rulebook.host_groups(
                &watched.profile,
                &watched.slot,
                watched.traffic.names_of(address),
            );
            let change = |known| if naming == Naming::Afresh { groups } else { known | groups };
            let keep = self.rulebook.has_name_allow_list(&watched.profile);
            self.probes.tables.name_address(
                &watched.slot,
                address,
                (self.generation, keep),
                change,
            );
        }
    }

    /// Applies the engine's details of a watched sandbox, such as its folders, resolvers and addresses.
    pub(super) fn enrich(&mut self, cgroup: CgroupId, now: Moment) {
        let Some(watched) = self.watched.get_mut(&cgroup) else { return };
        let details = self
            .engines
            .containers
            .get(&watched.description.id)
            .and_then(|container| container.details.clone());
        // Newer engines write these files only after the cgroup is made.
        if watched.names.resolvers.is_empty() && details.is_some() {
            watched.names = self.engines.name_files(&watched.description);
        }
        let names = details.as_ref().map_or(watched.names.clone(), |details| {
            watched.names.clone().or_likely(&details.names)
        });
        names.hosts.iter().for_each(|(name, address)| watched.traffic.learn_name(*address, name));
        let repositories = watched.metadata.repositories.clone();
        let noted = watched.noted.clone().filter(|_| details.is_none());
        let placed = noted.unwrap_or_else(|| metadata(details.as_deref(), &names));
        let placed = Metadata { repositories, ..placed };
        policy::place(&watched.slot.config, &placed);
        if details.is_some() || watched.description.engine == EngineKind::Cgroup {
            watched.slot.config.flags.update(|flags| flags & !mode::UNPLACED);
        }
        let mut news = Vec::new();
        if std::mem::replace(&mut watched.metadata, placed.clone()) != placed {
            news.push(Observation::Placed(placed));
        }
        if let Some(details) = details {
            watched
                .sampler
                .iter_mut()
                .for_each(|sampler| sampler.set_folders(details.disks.clone()));
            let name = watched.description.name.clone();
            self.set_addresses(cgroup, &name, &details.addresses);
        }
        self.name_addresses(cgroup, Naming::Further);
        self.note_names(cgroup);
        self.let_start(cgroup);
        news.into_iter().for_each(|observation| self.observe(now, cgroup, observation));
    }

    /// Notes the addresses by which other sandboxes can reach this one.
    pub(super) fn set_addresses(&mut self, cgroup: CgroupId, name: &str, addresses: &[IpAddr]) {
        let tables = &mut self.probes.tables;
        self.peers.retain(|address, (owner, _)| {
            let stays = *owner != cgroup || addresses.contains(address);
            if !stays {
                tables.set_peer(*address, None);
            }
            stays
        });
        for &address in addresses {
            self.peers.insert(address, (cgroup, name.into()));
            tables.set_peer(address, Some(cgroup));
        }
    }

    /// Puts a watched sandbox under the profile that matches it now, or stops watching it if none does.
    pub(super) fn rematch(&mut self, cgroup: CgroupId) {
        let Some(sandbox) = self.watched.get(&cgroup).map(|watched| watched.description.clone())
        else {
            return;
        };
        let profile = self.rulebook.profile_for(&sandbox);
        let profile = profile.filter(|profile| self.take_ownership(cgroup, &sandbox, profile));
        let Some(watched) = self.watched.get_mut(&cgroup) else { return };
        match profile {
            Some(profile) => watched.change_profile(profile),
            // A contained sandbox must stay watched until it is resumed.
            None if self
                .pipeline
                .breaker(cgroup)
                .is_some_and(|breaker| breaker.trip().is_some()) =>
            {
                return watched.shelve();
            }
            None => return self.end(cgroup, kernel::now()),
        }
        self.push_config(cgroup);
    }
}
