//! Times as the kernel stamps them on files.

use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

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
    latest(stamp) < time
}

/// Waits until each of `stamps` is [`surely_before`] the present, which takes two seconds at worst. Those that lie in
/// the future were set by hand, and are passed over.
pub fn outwait(stamps: impl Iterator<Item = Nanos>) {
    let start = now();
    let end = stamps.filter(|&stamp| stamp <= start).map(latest).max().unwrap_or_default();
    if let Ok(rest) = u64::try_from(end.saturating_sub(start)) {
        thread::sleep(Duration::from_nanos(rest + 1));
    }
}

/// The latest time at which a change can have been stamped `stamp`.
fn latest(stamp: Nanos) -> Nanos {
    // A whole second suggests a filesystem that keeps no fractions. The coarsest count in twos.
    let rounding = if stamp % SECOND == 0 { 2 * SECOND } else { 0 };
    stamp.saturating_add(MAX_LAG + rounding)
}
