//! What the daemon keeps in its state folder, besides the journal.

pub mod baselines;
mod file;

pub use file::{Lock, LockError, write_atomically};
