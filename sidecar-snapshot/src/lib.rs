//! Saves the folders that a sandbox can write to, and puts them back.
//!
//! This runs as root in folders that an untrusted program arranged. Every path is resolved beneath its mount, no link
//! is followed, and nothing is replaced before it has been saved. It needs Linux 5.8, and `/proc`.

mod compare;
mod copy;
mod cursor;
mod diff;
mod disk;
mod error;
mod fs;
mod listing;
mod model;
mod path_serde;
mod plan;
mod prune;
mod store;
mod take;
mod time;
mod tree;
mod undo;
mod why;

pub use compare::{ChangeKind, What};
pub use diff::{Change, Diff, StopMark};
pub use disk::manifest::Snapshots;
pub use error::{Error, Result};
pub use fs::stat::FileType;
pub use model::{Host, Limits, Mount, Owner, Reason, Released, Snapshot, Take, Unsaved};
pub use plan::{Options, Plan, Step};
pub use prune::Pruned;
pub use store::Store;
pub use undo::{Action, Outcome, Phase, Progress};
pub use why::{Named, Paths, Why};
