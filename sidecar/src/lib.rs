//! Watches AI agents' sandboxes with eBPF, learns what they usually do, and contains the one that runs away.
//!
//! `docs/internals/architecture.md` shows how the modules fit together.

pub mod api;
pub mod cli;
mod daemon;
mod enforce;
pub mod engine;
mod enrol;
pub mod gateway;
mod http;
pub mod kernel;
pub mod output;
pub mod panics;
pub mod recording;
pub mod registry;
pub mod sandbox;
pub mod snapshot;
pub mod source;
pub mod store;
mod watcher;
