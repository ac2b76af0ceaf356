//! Watches AI agents' sandboxes with eBPF, learns what they usually do, and contains the one that runs away.
//!
//! `docs/internals/architecture.md` shows how the modules fit together.

pub mod api;
pub mod backtest;
pub mod cli;
pub mod daemon;
pub mod demo;
pub mod doctor;
pub mod engine;
pub mod export;
pub mod journal;
pub mod kernel;
pub mod panics;
pub mod recording;
pub mod run;
pub mod sandbox;
pub mod store;
pub mod suggest;
pub mod top;
