//! Which sandbox is which: those under watch, those that cannot be watched, and what the engines say of containers.

mod containers;
mod index;
mod names;
mod rules;
mod sandbox;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::path::Path;

pub use containers::{Container, Containers};
use index::SandboxIndex;
pub use names::Names;
pub use rules::Rules;
pub use sandbox::{Lifecycle, Origin, Sandbox};
use sidecar_core::model::{CgroupId, Description};

use crate::api::Unwatched;
use crate::engine::Engine;

/// Every sandbox that the daemon knows of.
#[derive(Default)]
pub struct Registry {
    watched: HashMap<CgroupId, Sandbox>,
    index: SandboxIndex,
    /// The sandboxes that match a profile and cannot be watched, by id.
    unwatched: BTreeMap<String, Unwatched>,
    /// The watched sandbox that has each address.
    addresses: HashMap<IpAddr, CgroupId>,
    containers: Containers,
}

impl Registry {
    /// An empty registry for the sandboxes of `engines`.
    pub fn new(engines: Vec<Engine>) -> Self {
        Self { containers: Containers::new(engines), ..Self::default() }
    }

    /// What the engines have reported.
    pub fn containers(&self) -> &Containers {
        &self.containers
    }

    /// The same, to update.
    pub fn containers_mut(&mut self) -> &mut Containers {
        &mut self.containers
    }

    /// Puts a sandbox under watch.
    pub fn add(&mut self, sandbox: Sandbox) {
        self.index.add(sandbox.id, &sandbox.description.id, &sandbox.path);
        self.unwatched.remove(&sandbox.description.id);
        self.containers.note_cgroup(&sandbox.description.id);
        self.watched.insert(sandbox.id, sandbox);
    }

    /// Takes a sandbox from under watch.
    pub fn remove(&mut self, id: CgroupId) -> Option<Sandbox> {
        let sandbox = self.watched.remove(&id)?;
        self.index.remove(id, &sandbox.description.id, &sandbox.path);
        Some(sandbox)
    }

    /// The watched sandbox in the cgroup `id`.
    pub fn get(&self, id: CgroupId) -> Option<&Sandbox> {
        self.watched.get(&id)
    }

    /// The same, to update.
    pub fn get_mut(&mut self, id: CgroupId) -> Option<&mut Sandbox> {
        self.watched.get_mut(&id)
    }

    /// The watched sandboxes, in no order.
    pub fn sandboxes(&self) -> impl ExactSizeIterator<Item = &Sandbox> {
        self.watched.values()
    }

    /// Their cgroups, for a caller that changes the registry as it goes through them.
    pub fn cgroups(&self) -> Vec<CgroupId> {
        self.watched.keys().copied().collect()
    }

    /// The cgroup of the watched sandbox that its engine calls `id`.
    pub fn cgroup_of(&self, id: &str) -> Option<CgroupId> {
        self.index.with_id(id)
    }

    /// The watched sandbox that its engine calls `id`.
    pub fn with_id(&self, id: &str) -> Option<&Sandbox> {
        self.get(self.cgroup_of(id)?)
    }

    /// The watched sandboxes whose cgroup is `path` or an ancestor of it, innermost first.
    pub fn around(&self, path: &Path) -> impl Iterator<Item = &Sandbox> {
        self.index.around(path).filter_map(|id| self.get(id))
    }

    /// The watched sandboxes below the cgroup at `path`.
    pub fn below(&self, path: &Path) -> impl Iterator<Item = &Sandbox> {
        self.index.below(path).filter_map(|id| self.get(id))
    }

    /// The name of the sandbox, other than `asker`, that has `address`.
    pub fn peer(&self, asker: CgroupId, address: IpAddr) -> Option<String> {
        Some(self.owner(asker, address)?.description.name.clone())
    }

    /// The name of that sandbox's profile.
    pub fn peer_profile(&self, asker: CgroupId, address: IpAddr) -> Option<String> {
        Some(self.owner(asker, address)?.profile().name.clone())
    }

    fn owner(&self, asker: CgroupId, address: IpAddr) -> Option<&Sandbox> {
        self.get(*self.addresses.get(&address).filter(|&&owner| owner != asker)?)
    }

    /// Gives `addresses` to the sandbox `id`, and returns those that it no longer has.
    pub fn set_addresses(&mut self, id: CgroupId, addresses: &[IpAddr]) -> Vec<IpAddr> {
        let lost = self.addresses.extract_if(|it, owner| *owner == id && !addresses.contains(it));
        let lost = lost.map(|(address, _)| address).collect();
        self.addresses.extend(addresses.iter().map(|&address| (address, id)));
        lost
    }

    /// Adds `address` to those of the sandbox `id`.
    pub fn add_address(&mut self, id: CgroupId, address: IpAddr) {
        self.addresses.insert(address, id);
    }

    /// Lists a sandbox as unwatched, and says whether that is new.
    pub fn add_unwatched(&mut self, sandbox: &Description, reason: String) -> bool {
        let Description { id, name, cgroup, .. } = sandbox.clone();
        self.unwatched.insert(id.clone(), Unwatched { id, name, reason, cgroup }).is_none()
    }

    /// The sandboxes that match a profile and cannot be watched, by id.
    pub fn unwatched(&self) -> &BTreeMap<String, Unwatched> {
        &self.unwatched
    }

    /// Stops listing the sandbox `id` as unwatched.
    pub fn remove_unwatched(&mut self, id: &str) {
        self.unwatched.remove(id);
    }

    /// Keeps only the unwatched sandboxes that still run. `exists` says whether there is a cgroup at a path.
    pub fn retain_unwatched(&mut self, exists: impl Fn(&Path) -> bool) {
        self.unwatched.retain(|id, one| match &one.cgroup {
            Some(path) => exists(path),
            None => self.containers.get(id).is_some_and(Container::runs),
        });
    }

    /// Empties the list of unwatched sandboxes, before each is tried again.
    pub fn clear_unwatched(&mut self) {
        self.unwatched.clear();
    }
}
