//! The gateway, which reads what sandboxes say to the hosts that their profiles name.
//!
//! It parses hostile bytes, so it runs in a process of its own, with no privileges and no network. The daemon hands it
//! the [`settings`] and each connection's two sockets in [`messages`]. A connection goes from `accept` to a plain relay,
//! or through `decrypt` and `http` to an `exchange` for each request.

mod accept;
pub mod authority;
mod budget;
mod connection;
mod decrypt;
mod exchange;
mod gate;
mod http;
mod inspection;
pub mod messages;
mod refusal;
mod reporter;
mod sandbox;
mod scanners;
mod serve;
pub mod settings;
mod upstream;

pub use serve::serve;
