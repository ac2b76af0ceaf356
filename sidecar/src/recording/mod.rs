//! Recordings of what the pipeline was told, and their replay under another config.

mod events;
mod filter;
mod format;
mod recorder;
mod replay;
mod summary;
mod target;

pub use filter::Filter;
pub use format::{Error, Header, Line, Reader, Writer};
pub use recorder::Recorder;
pub use replay::Replay;
pub use summary::{Summary, Tally};
pub use target::{Target, reason_to_end};
