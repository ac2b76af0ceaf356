//! What the daemon shares with its clients: the control socket and the status report.

pub mod control;
mod status;
mod writer;

pub use status::{EngineStatus, GatewayStatus, SinkStatus, Status, Unmatched, Unwatched};
pub use writer::Writer;
