//! The daemon's outputs to other systems: metrics, health checks and the sinks.

mod http;
mod metrics;
pub(crate) mod sinks;

pub use http::serve;
pub use metrics::{Metrics, Outputs};
pub use sinks::Sinks;
