//! Reads the `[profile.limits]` table.

use super::value::{Value, above_zero, span};
use super::{Result, Section};
use crate::config::Limits;
use crate::config::units::{Rate, Size};

pub const LIMITS: Section = Section {
    header: "[profile.limits]",
    keys: &[
        "memory",
        "tasks",
        "cpu_time",
        "disk_written",
        "bytes_sent",
        "bandwidth",
        "lifetime",
        "idle",
    ],
};

/// The most tasks that Linux allows.
const PID_MAX: u64 = 1 << 22;

pub fn limits(value: Value<'_>) -> Result<Limits> {
    let table = value.table(&LIMITS)?;
    let size = |value: Value<'_>| Ok(value.parse::<Size>()?.0);
    Ok(Limits {
        memory: table.read("memory", |value| above_zero(value, size(value)?))?,
        tasks: table.read("tasks", |value| value.number(1..=PID_MAX))?,
        cpu_time: table.read("cpu_time", span)?,
        disk_written: table.read("disk_written", size)?,
        bytes_sent: table.read("bytes_sent", size)?,
        bandwidth: table.read("bandwidth", |value| above_zero(value, value.parse::<Rate>()?.0))?,
        lifetime: table.read("lifetime", span)?,
        idle: table.read("idle", span)?,
    })
}
