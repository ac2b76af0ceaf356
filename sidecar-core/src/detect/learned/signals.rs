//! What the detectors need to know about each signal.

use super::destinations::TOKENS_FLOOR;
use super::rates::ColumnKind;
use crate::model::Signal;

const KIB: f64 = 1024.0;
const MIB: f64 = KIB * KIB;

/// The most that a reading is taken to be, which keeps every sum of squares finite.
pub const LARGEST: f64 = 1e18;

/// The units of all signals, in order.
pub fn units() -> Vec<ColumnKind> {
    Signal::ALL.iter().copied().map(unit).collect()
}

pub fn floors() -> [f64; Signal::COUNT] {
    std::array::from_fn(|at| floor(Signal::ALL[at]))
}

pub fn unit(signal: Signal) -> ColumnKind {
    ColumnKind {
        floor: floor(signal),
        gauge: signal.is_gauge(),
        sets_width: matches!(signal, Signal::Syscalls | Signal::Cpu),
        general: is_general(signal),
        destroys: signal == Signal::Deletes,
    }
}

/// An amount too small to matter. It is added to both sides of every ratio, so that a signal that was always zero
/// has a threshold too.
fn floor(signal: Signal) -> f64 {
    match signal {
        Signal::Syscalls | Signal::FileCalls => 100.0,
        Signal::NetworkCalls | Signal::ProcessCalls | Signal::MemoryCalls | Signal::FailedCalls => {
            50.0
        }
        Signal::Opens => 10.0,
        Signal::Writes | Signal::Deletes => 5.0,
        Signal::Execs | Signal::Forks | Signal::Lookups => 2.0,
        Signal::Destinations | Signal::FailedConnects => 4.0,
        Signal::Connects | Signal::Requests => 1.0,
        Signal::BytesIn => 128.0 * KIB,
        Signal::BytesOut => 64.0 * KIB,
        Signal::Cpu => 0.02,
        Signal::Memory => 16.0 * MIB,
        Signal::Tasks => 8.0,
        // The state of the host's page cache decides how much is read, more than the sandbox does.
        Signal::DiskRead => 16.0 * MIB,
        Signal::DiskWritten => 512.0 * KIB,
        Signal::Tokens => TOKENS_FLOOR,
    }
}

/// Whether the signal rises with almost any work, and so says little about which.
fn is_general(signal: Signal) -> bool {
    use Signal::*;
    matches!(
        signal,
        Syscalls | FileCalls | NetworkCalls | ProcessCalls | MemoryCalls | FailedCalls | Cpu
    )
}
