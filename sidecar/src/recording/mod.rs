//! Recordings of what the pipeline was told, and their replay under another config.

mod format;
mod recorder;

pub use format::{Error, Header, Line, Reader, Writer};
pub use recorder::Recorder;
