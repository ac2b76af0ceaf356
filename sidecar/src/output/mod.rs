//! Where records go: the journal, the metrics, the sinks, the console, a recording and the saved state.

mod all;
pub mod commands;
mod console;
mod http;
pub mod journal;
mod metrics;
mod recording;
pub mod requests;
mod sinks;
mod state;

pub use all::{Observer, Outputs};
pub use console::{Console, headline, narrate};
pub use http::serve;
pub use metrics::Metrics;
pub use sinks::Sinks;
pub use state::{Saved, StateWriter};
