//! From TOML to checked types.

mod baseline;
mod log;
mod profile;
mod rule;
pub mod units;

pub use baseline::*;
pub use log::*;
pub use profile::*;
pub use rule::*;
