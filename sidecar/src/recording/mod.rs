//! The file in which `watch --record` keeps what the pipeline was told.

mod format;
mod recorder;
mod target;

pub use format::{Error, Header, Line, Reader, Writer};
pub use recorder::Recorder;
pub use target::{Target, reason_to_end};
