//! Each sandbox's share of the network's maps.
//!
//! A sandbox queues the keys that it adds to a map. Over its share it evicts its own entries, never a neighbour's.

use bytemuck::{Pod, Zeroable};

use crate::Shared;

/// A map that sandboxes share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Table {
    /// Flows and datagram sockets.
    Flows,
    /// The addresses that DNS names have resolved to.
    Named,
    /// Queries that wait for their answers.
    Queries,
    /// Directions of DNS over TCP.
    Streams,
}

/// How much of a [`Table`] a sandbox may have.
pub struct Quota {
    /// The entries that each sandbox is guaranteed.
    pub reserved: u32,
    /// The most entries that one sandbox may have.
    pub max: u32,
    /// The room beyond the reserves. A sandbox may hold half as much of it as is still free.
    pub pool: u32,
}

impl Table {
    /// Every table, by its number.
    pub const ALL: [Self; 4] = [Self::Flows, Self::Named, Self::Queries, Self::Streams];

    /// The table's quota.
    #[inline(always)]
    pub const fn quota(self) -> Quota {
        match self {
            Self::Flows => Quota { reserved: 22, max: 8192, pool: 24576 },
            Self::Named => Quota { reserved: 22, max: 4096, pool: 24576 },
            Self::Queries => Quota { reserved: 10, max: 1024, pool: 4096 },
            Self::Streams => Quota { reserved: 4, max: 256, pool: 2048 },
        }
    }

    /// The entries that its map needs for so many sandboxes. Each may be one over while it makes room.
    pub const fn capacity(self, sandboxes: u32) -> u32 {
        self.quota().pool + (self.quota().reserved + 2) * sandboxes
    }

    /// How many entries a sandbox may have, while all of them together have `used`.
    #[inline(always)]
    pub fn share(self, used: u32) -> u32 {
        let Quota { reserved, max, pool } = self.quota();
        (reserved + pool.saturating_sub(used) / 2).min(max)
    }
}

/// The two ends of one sandbox's queue for one table.
#[derive(Zeroable)]
#[repr(C)]
pub struct Queue {
    /// The index of the oldest key.
    pub head: Shared<u32>,
    /// The index for the next key.
    pub tail: Shared<u32>,
}

impl Queue {
    /// How many keys it has. Two probes can take the last one at once, which leaves it below 0 until the next is added.
    #[inline(always)]
    pub fn length(&self) -> i32 {
        self.tail.get().wrapping_sub(self.head.get()) as i32
    }
}

/// The key of one position in a queue. The value is the queued key, padded with zeros.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct QueuePlace {
    /// The sandbox's cgroup.
    pub cgroup: u64,
    /// The [`Table`] in the high half, and the index in the low.
    pub place: u64,
}

impl QueuePlace {
    /// The key for index `number` in a sandbox's queue for `table`.
    #[inline(always)]
    pub const fn new(cgroup: u64, table: Table, number: u32) -> Self {
        Self { cgroup, place: (table as u64) << 32 | number as u64 }
    }
}

/// The key of any [`Table`].
pub type QueuedKey = [u64; 4];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_floods_fit_and_leave_each_sandbox_its_reserve() {
        for table in Table::ALL {
            let mut used = 0;
            for _ in 0..1024 {
                let before = used;
                while used - before < table.share(used) {
                    used += 1;
                }
                assert!(used - before >= table.quota().reserved);
            }
            assert!(used <= table.capacity(1024), "{table:?}");
        }
    }
}
