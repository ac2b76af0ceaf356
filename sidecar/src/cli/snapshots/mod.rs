//! `sidecar snapshot`, `diff` and `undo`.

mod daemons;
pub mod diff;
mod listing;
mod lookup;
pub mod manage;
mod patch;
mod paths;
mod subject;
pub mod undo;
mod writers;
