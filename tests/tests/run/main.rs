//! What `sidecar run` gives its command, and what it withstands.

mod output;
mod secrets;
mod user;
mod watchdog;
