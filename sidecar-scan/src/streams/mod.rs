//! Scans input that comes a piece at a time.

mod bytes;
mod events;
mod fields;
mod json;
mod messages;

pub use bytes::{Mode, Stream};
pub use events::Events;
pub use messages::Messages;
