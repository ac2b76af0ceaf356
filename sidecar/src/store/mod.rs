//! What the daemon keeps in its state folder, besides the journal.

pub mod baselines;
pub mod breakers;
mod file;
pub mod notes;

pub use file::{Lock, LockError, write_atomically};
