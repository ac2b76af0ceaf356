//! What the daemon tells other systems: metrics and health checks.

mod http;
mod metrics;

pub use http::serve;
pub use metrics::Metrics;
