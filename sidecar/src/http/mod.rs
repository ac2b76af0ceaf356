//! HTTP clients, on hyper and rustls. This module imports nothing else from the crate.
//!
//! A [`Client`] reaches other hosts, from a thread that has a [`Runtime`] of its own. [`exchange`] asks a local socket,
//! and is quick enough for the daemon's event loop.

mod client;
mod connector;
mod error;
mod exchange;
mod proxy;
mod runtime;
pub mod secret;
#[cfg(test)]
mod tests;
mod tls;
mod userinfo;
pub mod webhook;

pub use client::{Body, Client, Response, Timeout, body, file_body};
pub use error::{Error, root_cause};
pub use exchange::exchange;
pub use proxy::is_loopback;
pub use runtime::Runtime;
