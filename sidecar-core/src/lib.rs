//! sidecar's decisions: events and the time go in, and records and commands come out.
//!
//! Nothing here talks to the kernel or an engine, or reads a clock, so the same code runs live, in `replay` and in tests.

pub mod arch;
pub mod breaker;
pub mod commands;
pub mod config;
mod dedup;
pub mod detect;
pub mod model;
pub mod pipeline;
pub mod policy;
pub mod spend;
pub mod wording;
