//! The package on Debian 13, with that system's own systemd, Docker and Podman.
//!
//! These take over the machine, one at a time, so they run only in the guest of `cargo xtask debian`.

#[path = "../kinds/conformance.rs"]
#[allow(dead_code, reason = "the `kinds` tests use the rest")]
mod conformance;
mod engines;
mod gateway;
mod getting_started;
mod guarding;
mod image;
mod kinds;
mod machine;
mod premises;
mod run;
mod unit;
