//! The state folder: who may read it, its lock, and what the daemon keeps there besides the journal.

mod access;
pub mod baselines;
pub mod breakers;
mod file;
mod lock;
pub mod names;
pub mod notes;
mod watchdog;

pub use access::{Access, RECORDINGS, SNAPSHOTS, check_readable, outer_folder};
pub use file::{FileId, make_folder, read_versioned, share, write_atomically, write_shared};
pub use lock::{Lock, LockError};
pub use watchdog::{Debounce, RESTORE_DELAY, SYNC_TIMEOUT, Watchdog};
