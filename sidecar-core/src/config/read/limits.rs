//! Reads the `[profile.limits]` table.

use serde::Deserialize;

use super::scalar::{AboveZero, Number};
use super::table::Section;
use crate::config::Limits;
use crate::config::units::{Rate, Size, Span};

/// The most tasks that Linux allows.
const PID_MAX: u64 = 1 << 22;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keys {
    memory: Option<AboveZero<Size>>,
    tasks: Option<Number<1, PID_MAX>>,
    cpu_time: Option<AboveZero<Span>>,
    disk_written: Option<Size>,
    bytes_sent: Option<Size>,
    bandwidth: Option<AboveZero<Rate>>,
    lifetime: Option<AboveZero<Span>>,
    idle: Option<AboveZero<Span>>,
}

impl Section for Keys {
    const HEADER: &str = "[profile.limits]";
}

pub fn limits(keys: &Keys) -> Limits {
    Limits {
        memory: keys.memory.map(|AboveZero(size)| size.0),
        tasks: keys.tasks.map(|number| number.0),
        cpu_time: keys.cpu_time.map(AboveZero::duration),
        disk_written: keys.disk_written.map(|size| size.0),
        bytes_sent: keys.bytes_sent.map(|size| size.0),
        bandwidth: keys.bandwidth.map(|AboveZero(rate)| rate.0),
        lifetime: keys.lifetime.map(AboveZero::duration),
        idle: keys.idle.map(AboveZero::duration),
    }
}
