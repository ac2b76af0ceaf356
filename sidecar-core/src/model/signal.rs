//! The numbers that each sandbox yields every second.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

super::named! {
    /// One series of numbers about a sandbox. All are rates per second, except `memory` and `tasks`.
    pub enum Signal {
        /// Syscalls of every kind.
        Syscalls = "syscalls",
        /// Syscalls on files and descriptors.
        FileCalls = "file_calls",
        /// Syscalls on sockets.
        NetworkCalls = "network_calls",
        /// Syscalls that make, signal or wait for processes.
        ProcessCalls = "process_calls",
        /// Syscalls that map or free memory.
        MemoryCalls = "memory_calls",
        /// Syscalls that returned an error.
        FailedCalls = "failed_calls",
        /// Files opened.
        Opens = "opens",
        /// Files opened for writing.
        Writes = "writes",
        /// Files and folders deleted.
        Deletes = "deletes",
        /// Programs started.
        Execs = "execs",
        /// Processes and threads made.
        Forks = "forks",
        /// Outbound flows begun.
        Connects = "connects",
        /// Times that the sandbox started sending on an outbound flow: at first, or after receiving a reply.
        Requests = "requests",
        /// Addresses and ports that the sandbox began a flow to, and had not tried lately.
        Destinations = "destinations",
        /// Outbound flows that ended without an answer.
        FailedConnects = "failed_connects",
        /// DNS queries.
        Lookups = "lookups",
        /// Payload bytes received.
        BytesIn = "bytes_in",
        /// Payload bytes sent.
        BytesOut = "bytes_out",
        /// CPU seconds used, so 1 is a busy core.
        Cpu = "cpu",
        /// Bytes of memory held, without reclaimable page cache.
        Memory = "memory",
        /// Live processes and threads.
        Tasks = "tasks",
        /// Bytes read from disk.
        DiskRead = "disk_read",
        /// Bytes written to disk.
        DiskWritten = "disk_written",
        /// Tokens sent to models and received from them. Only the gateway sees those.
        Tokens = "tokens",
    }
}

impl Signal {
    /// How many signals there are.
    pub const COUNT: usize = Self::ALL.len();

    /// Whether the signal is an amount held at one time, and not a rate.
    pub const fn is_gauge(self) -> bool {
        matches!(self, Self::Memory | Self::Tasks)
    }

    /// Whether only a sandbox with a gateway has the signal, so that its absence is no shortfall.
    pub const fn needs_gateway(self) -> bool {
        matches!(self, Self::Tokens)
    }

    /// Whether the signal is measured in bytes.
    pub const fn is_bytes(self) -> bool {
        matches!(
            self,
            Self::BytesIn | Self::BytesOut | Self::DiskRead | Self::DiskWritten | Self::Memory
        )
    }

    /// Says `value` of this signal in words, such as `1,200 opens a second`.
    pub fn describe(self, value: f64) -> String {
        use super::text::{bytes, number};
        match self {
            Self::BytesIn => format!("{} received a second", bytes(value)),
            Self::BytesOut => format!("{} sent a second", bytes(value)),
            Self::DiskRead => format!("{} read from disk a second", bytes(value)),
            Self::DiskWritten => format!("{} written to disk a second", bytes(value)),
            Self::Cpu => format!("{}% of a core", number(value * 100.0)),
            Self::Memory => format!("{} of memory", bytes(value)),
            Self::Tasks => format!("{} live tasks", number(value)),
            Self::Destinations => {
                format!("{} connects to new destinations a second", number(value))
            }
            Self::Writes => format!("{} opens for writing a second", number(value)),
            _ => format!("{} {} a second", number(value), self.name().replace('_', " ")),
        }
    }
}

/// A value for each signal. One that cannot be had is `None`, never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings([Option<f64>; Signal::COUNT]);

impl Readings {
    /// The signals that have a value.
    pub fn iter(&self) -> impl Iterator<Item = (Signal, f64)> + '_ {
        Signal::ALL.iter().filter_map(|&signal| Some((signal, self[signal]?)))
    }
}

impl FromIterator<(Signal, f64)> for Readings {
    fn from_iter<I: IntoIterator<Item = (Signal, f64)>>(values: I) -> Self {
        let mut readings = Self::default();
        for (signal, value) in values {
            readings[signal] = Some(value);
        }
        readings
    }
}

impl Index<Signal> for Readings {
    type Output = Option<f64>;

    fn index(&self, signal: Signal) -> &Option<f64> {
        &self.0[signal as usize]
    }
}

impl IndexMut<Signal> for Readings {
    fn index_mut(&mut self, signal: Signal) -> &mut Option<f64> {
        &mut self.0[signal as usize]
    }
}

/// What a sandbox did in about a second. Time in which it was paused yields no tick.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tick {
    /// The time covered: a second, or more if the daemon was held up.
    pub span: std::time::Duration,
    /// Rates as means over the span; gauges as they stood at its end.
    pub readings: Readings,
}
