//! The table of limits. Reading the config, checking, `status`, metrics and saved state all follow from it.

use std::time::Duration;

use crate::model::{Signal, text};

/// What a limit is written and shown in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A number of things.
    Count,
    /// Bytes.
    Bytes,
    /// Bytes a second.
    ByteRate,
    /// A span of time.
    Time,
    /// An amount in the currency of the prices.
    Money,
}

/// What a limit is compared with, and so what a resume does once it has tripped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// A signal, summed over the sandbox's life. A resume grants the whole amount again.
    Total(Signal),
    /// Running time. A resume grants the whole amount again.
    Age,
    /// Memory held. A resume allows what is held, and a little more.
    Memory,
    /// Live tasks. A resume allows those that live, and a few more.
    Tasks,
    /// The mean traffic of the last seconds. A resume forgets them.
    Bandwidth,
    /// The running time since the last work. A resume restarts it.
    Idle,
    /// What calls to models have used, as the gateway reports it. A resume grants the whole amount again.
    Spend,
}

/// One row of the table.
#[derive(Clone, Copy, Debug)]
pub struct LimitRow {
    /// What it is written and shown in.
    pub unit: Unit,
    /// What it is compared with.
    pub measure: Measure,
    /// What the sandbox did, with `{}` for the amount.
    pub seen: &'static str,
    /// Follows "expected a measure of", where the host gives none.
    pub needs: &'static str,
}

/// Makes [`Limit`] and [`Limits`] from rows of the form `Variant(key: Type) = LimitRow { … }`.
macro_rules! limits {
    ($($(#[$doc:meta])* $variant:ident($key:ident: $type:ty) = $row:expr,)+) => {
        /// One of the keys of `[profile.limits]`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Limit {
            $($(#[$doc])* $variant,)+
        }

        impl Limit {
            /// Every limit, in the table's order.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            /// Their keys in the config.
            pub const KEYS: &[&str] = &[$(stringify!($key)),+];
            const NAMES: &[&str] = &[$(concat!("limit.", stringify!($key))),+];
            const ROWS: &[LimitRow] = &[$($row),+];
        }

        /// A sandbox's resource limits. Exceeding one is critical.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Limits {
            $($(#[$doc])* pub $key: Option<$type>,)+
        }

        impl Limits {
            /// The amount of `limit`, if it is set. A time is in seconds.
            pub fn get(&self, limit: Limit) -> Option<f64> {
                match limit {
                    $(Limit::$variant => self.$key.map(Amount::to_f64),)+
                }
            }

            /// Sets `limit`. A time is in nanoseconds, and money in billionths.
            pub(super) fn set(&mut self, limit: Limit, amount: u64) {
                match limit {
                    $(Limit::$variant => self.$key = Some(Amount::from_u64(amount)),)+
                }
            }
        }
    };
}

// Add rows at the end: saved state holds the totals in this order.
limits! {
    /// Bytes of memory, without reclaimable page cache.
    Memory(memory: u64) = LimitRow {
        unit: Unit::Bytes, measure: Measure::Memory,
        seen: "held {} of memory", needs: "its memory",
    },
    /// Live processes and threads.
    Tasks(tasks: u64) = LimitRow {
        unit: Unit::Count, measure: Measure::Tasks,
        seen: "had {} live tasks", needs: "its tasks",
    },
    /// CPU time in all.
    CpuTime(cpu_time: Duration) = LimitRow {
        unit: Unit::Time, measure: Measure::Total(Signal::Cpu),
        seen: "used {} of CPU time", needs: "CPU time",
    },
    /// Bytes written to disk in all.
    DiskWritten(disk_written: u64) = LimitRow {
        unit: Unit::Bytes, measure: Measure::Total(Signal::DiskWritten),
        seen: "wrote {} to disk", needs: "disk writes",
    },
    /// Bytes sent in all.
    BytesSent(bytes_sent: u64) = LimitRow {
        unit: Unit::Bytes, measure: Measure::Total(Signal::BytesOut),
        seen: "sent {}", needs: "its traffic",
    },
    /// Bytes a second, sent and received together.
    Bandwidth(bandwidth: u64) = LimitRow {
        unit: Unit::ByteRate, measure: Measure::Bandwidth,
        seen: "sent and received {} over 5s", needs: "its traffic",
    },
    /// Time since it started.
    Lifetime(lifetime: Duration) = LimitRow {
        unit: Unit::Time, measure: Measure::Age,
        seen: "ran for {}", needs: "time",
    },
    /// Time without doing anything.
    Idle(idle: Duration) = LimitRow {
        unit: Unit::Time, measure: Measure::Idle,
        seen: "did no work for {}", needs: "its CPU time and its acts",
    },
    /// Request-and-answer turns in all.
    Requests(requests: u64) = LimitRow {
        unit: Unit::Count, measure: Measure::Total(Signal::Requests),
        seen: "made {} requests", needs: "its requests",
    },
    /// Tokens sent to models and received from them, in all.
    Tokens(tokens: u64) = LimitRow {
        unit: Unit::Count, measure: Measure::Spend,
        seen: "spent {} tokens", needs: "its calls to models",
    },
    /// What those cost in all.
    Cost(cost: f64) = LimitRow {
        unit: Unit::Money, measure: Measure::Spend,
        seen: "ran up a cost of {}", needs: "its calls to models",
    },
}

impl Limit {
    /// The limit whose findings are called `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|limit| limit.name() == name)
    }

    /// Its key in the config.
    pub fn key(self) -> &'static str {
        Self::KEYS[self as usize]
    }

    /// The name of its findings, such as `limit.memory`.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Its row of the table.
    pub fn row(self) -> &'static LimitRow {
        &Self::ROWS[self as usize]
    }
}

impl Unit {
    /// `amount` in the words of an alert.
    pub fn describe(self, amount: f64) -> String {
        match self {
            Self::Count => text::number(amount),
            Self::Money if amount >= 1.0 => format!("{amount:.2}"),
            Self::Money => text::number(amount),
            Self::Bytes => text::bytes(amount),
            Self::ByteRate => format!("{} a second", text::bytes(amount)),
            Self::Time => text::span(Duration::try_from_secs_f64(amount).unwrap_or(Duration::MAX)),
        }
    }

    /// `amount` as a config would have it.
    pub fn write(self, amount: f64) -> String {
        match self {
            Self::Count | Self::Money => amount.to_string(),
            Self::ByteRate => format!("{}/s", text::bytes(amount)),
            Self::Bytes | Self::Time => self.describe(amount),
        }
    }
}

/// The type of a field of [`Limits`].
trait Amount {
    fn from_u64(amount: u64) -> Self;
    fn to_f64(self) -> f64;
}

impl Amount for u64 {
    fn from_u64(amount: u64) -> Self {
        amount
    }

    fn to_f64(self) -> f64 {
        self as f64
    }
}

impl Amount for f64 {
    fn from_u64(billionths: u64) -> Self {
        billionths as f64 / 1e9
    }

    fn to_f64(self) -> f64 {
        self
    }
}

impl Amount for Duration {
    fn from_u64(nanoseconds: u64) -> Self {
        Self::from_nanos(nanoseconds)
    }

    fn to_f64(self) -> f64 {
        self.as_secs_f64()
    }
}
