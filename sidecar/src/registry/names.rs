//! The names that a sandbox has resolved to each address.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::net::IpAddr;

const MAX_ADDRESSES: usize = 4096;
const MAX_NAMES: usize = 8;

/// One sandbox's DNS answers. Past the bounds, the oldest go.
#[derive(Default)]
pub struct Names {
    by_address: HashMap<IpAddr, Vec<String>>,
    /// Oldest first.
    addresses: VecDeque<IpAddr>,
    changed: BTreeSet<IpAddr>,
}

impl Names {
    /// Notes that `name` resolved to `address`.
    pub fn learn(&mut self, address: IpAddr, name: &str) {
        if !self.by_address.contains_key(&address) {
            self.addresses.push_back(address);
            if self.addresses.len() > MAX_ADDRESSES
                && let Some(oldest) = self.addresses.pop_front()
            {
                self.by_address.remove(&oldest);
                self.changed.insert(oldest);
            }
        }
        let names = self.by_address.entry(address).or_default();
        if names.last().is_none_or(|last| last != name) {
            self.changed.insert(address);
        }
        names.retain(|known| known != name);
        names.drain(..(names.len() + 1).saturating_sub(MAX_NAMES));
        names.push(name.into());
    }

    /// Notes the answers that an earlier daemon saved.
    pub fn restore(&mut self, saved: Vec<(IpAddr, Vec<String>)>) {
        for (address, names) in saved {
            names.iter().for_each(|name| self.learn(address, name));
        }
    }

    /// The addresses whose names have changed since the last call.
    pub fn take_changed(&mut self) -> BTreeSet<IpAddr> {
        std::mem::take(&mut self.changed)
    }

    /// The names that resolved to `address`, newest last.
    pub fn of(&self, address: IpAddr) -> &[String] {
        self.by_address.get(&address).map_or(&[], Vec::as_slice)
    }

    /// Whether `address` has as many names as are kept, so that it may have had more.
    pub fn is_full(&self, address: IpAddr) -> bool {
        self.of(address).len() == MAX_NAMES
    }

    /// Every address that has a name.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addresses.iter().copied()
    }
}
