//! Where records go: the journal, the metrics and the sinks.

mod http;
pub mod journal;
mod metrics;
mod sinks;

pub use http::serve;
pub use metrics::{Metrics, Outputs};
pub use sinks::Sinks;
