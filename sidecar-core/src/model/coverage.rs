//! What can be seen and enforced in a sandbox, as its sources declare it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

super::named! {
    /// A family of events that a source covers as a whole.
    pub enum EventKind {
        /// Opens of files, and changes to them.
        Files = "files",
        /// File operations that are made through io_uring.
        IoUring = "io_uring",
        /// Connections, lookups and listeners.
        Network = "network",
        /// Execs.
        Programs = "programs",
        /// Requests to inspected hosts. It is listed only where the profile has a gateway.
        Requests = "requests",
        /// Syscalls.
        Syscalls = "syscalls",
    }
}

super::named! {
    /// What a source can do about one kind of event, weakest first.
    pub enum Capability {
        /// Nothing.
        Unseen = "unseen",
        /// It gives totals, and no events.
        Counted = "counted",
        /// It gives events, and cannot deny them.
        Reported = "reported",
        /// A denial kills the process.
        Killed = "killed",
        /// A denial makes the call fail.
        Refused = "refused",
    }
}

/// The strongest capability that any source has for each kind of event. Empty for a sandbox that is not watched.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Coverage(BTreeMap<EventKind, Capability>);

impl FromIterator<(EventKind, Capability)> for Coverage {
    fn from_iter<I: IntoIterator<Item = (EventKind, Capability)>>(declared: I) -> Self {
        let mut all = BTreeMap::new();
        for (kind, capability) in declared {
            let strongest = all.entry(kind).or_insert(capability);
            *strongest = capability.max(*strongest);
        }
        Self(all)
    }
}

impl Coverage {
    /// The capability for `kind`, if one was declared.
    pub fn of(&self, kind: EventKind) -> Option<Capability> {
        self.0.get(&kind).copied()
    }

    /// Each kind of event, with its capability.
    pub fn iter(&self) -> impl Iterator<Item = (EventKind, Capability)> {
        self.0.iter().map(|(&kind, &capability)| (kind, capability))
    }

    /// Whether nothing was declared.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the kernel follows the workload's own processes. It then sees their pipes, counts their tasks, and can
    /// hold them and cut their network.
    pub fn is_in_kernel(&self) -> bool {
        self.of(EventKind::Syscalls).is_none_or(|capability| capability >= Capability::Killed)
    }

    /// Describes each kind of event in a plain clause.
    pub fn describe(&self) -> Vec<String> {
        let clause = |(kind, capability)| {
            let act = match kind {
                EventKind::Syscalls => "syscall",
                EventKind::Files => "file access",
                EventKind::Programs => "program",
                EventKind::Network => "connection",
                EventKind::Requests => "request to an inspected host",
                EventKind::IoUring => "file access through io_uring",
            };
            match capability {
                Capability::Refused => format!("a denied {act} fails"),
                Capability::Killed => format!("a denied {act} gets its process killed"),
                Capability::Reported => format!("a {act} can raise an alert, but cannot be denied"),
                Capability::Counted => format!("a {act} shows only in the count of bytes"),
                Capability::Unseen => format!("a {act} is not monitored"),
            }
        };
        self.iter().map(clause).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::Capability::*;
    use super::EventKind::*;
    use super::*;

    #[test]
    fn coverage_is_told_in_plain_clauses() {
        assert_eq!(
            Coverage::from_iter([(Files, Killed), (IoUring, Unseen), (Network, Refused)])
                .describe(),
            [
                "a denied file access gets its process killed",
                "a file access through io_uring is not monitored",
                "a denied connection fails",
            ]
        );
    }

    #[test]
    fn the_strongest_source_counts() {
        let coverage =
            Coverage::from_iter([(Network, Counted), (Network, Reported), (Network, Unseen)]);
        assert_eq!(serde_json::json!(coverage), serde_json::json!({"network": "reported"}));
    }
}
