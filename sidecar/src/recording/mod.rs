//! Recordings of what the pipeline was told, and their replay under another config.

mod deeds;
mod format;
mod recorder;
mod replay;
mod summary;

pub use format::{Error, Header, Line, Reader, Writer};
pub use recorder::Recorder;
pub use replay::Replay;
pub use summary::{Summary, Tally};
