//! The tamper-evident log: writing, sealing, verifying and querying it.
//!
//! `docs/reference/log-format.md` specifies what is stored.

mod archive;
pub mod bundle;
mod checkpoint;
mod error;
mod keys;
mod layout;
pub mod line;
pub mod read;
pub mod report;
mod tree;
mod trust;
mod verify;
mod write;

pub use checkpoint::Checkpoint;
pub use error::Error;
pub use keys::PublicKey;
pub use verify::{Fault, Outside, Torn, Verdict, Verification, verify, verify_against};
pub use write::{Journal, Stats, open_as_found, rotate_key};
