//! Times as the kernel stamps them on files.

use std::time::{SystemTime, UNIX_EPOCH};

/// Nanoseconds since 1970.
pub type Nanos = i64;

const SECOND: Nanos = 1_000_000_000;

/// Files are stamped from a clock that lags by up to a tick, which is at most 10 ms.
const MAX_LAG: Nanos = 20_000_000;

pub fn nanos(seconds: i64, fraction: u32) -> Nanos {
    seconds.saturating_mul(SECOND).saturating_add(fraction.into())
}

pub fn from_system(time: SystemTime) -> Nanos {
    let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

pub fn now() -> Nanos {
    from_system(SystemTime::now())
}

/// Whether a change stamped `stamp` was surely made before `time`, so that any change since has another stamp.
pub fn surely_before(stamp: Nanos, time: Nanos) -> bool {
    // A whole second suggests a filesystem that keeps no fractions. The coarsest count in twos.
    let rounding = if stamp % SECOND == 0 { 2 * SECOND } else { 0 };
    stamp.saturating_add(MAX_LAG + rounding) < time
}
