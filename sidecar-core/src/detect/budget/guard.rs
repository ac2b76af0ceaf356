//! The guards, which protect the host where a profile states no budget.

use crate::config::{Limit, Profile};

crate::model::named! {
    /// A guard, by the name that its findings carry.
    pub enum Guard {
        /// Against running out of memory.
        Memory = "guard.memory",
        /// Against runaway forking.
        Tasks = "guard.tasks",
        /// Against filling a disk.
        Disk = "guard.disk",
        /// Against a spinning core.
        Busy = "guard.busy",
    }
}

impl Guard {
    /// Whether `profile` has the default guards, and no limit that replaces this one.
    pub(super) fn applies_to(self, profile: &Profile) -> bool {
        let replacement = match self {
            Self::Memory => Limit::Memory,
            Self::Tasks => Limit::Tasks,
            Self::Disk => Limit::DiskWritten,
            Self::Busy => Limit::CpuTime,
        };
        profile.default_rules && profile.limits.get(replacement).is_none()
    }
}
