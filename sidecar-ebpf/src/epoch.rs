//! Which programs are active while those of an old and a new daemon are attached to the same maps.

use sidecar_common::control::Control;

use crate::kernel;
use crate::maps::{CONTROL, Find};

/// Distinguishes this daemon's programs from those of other daemons that use the same maps.
#[unsafe(no_mangle)]
pub static EPOCH: u32 = 0;

/// The shared state, if these programs are the ones in force.
#[inline(always)]
pub fn control() -> Option<&'static Control> {
    CONTROL.find(&0).filter(|control| control.active_epoch.get() >> 1 == kernel::setting(&EPOCH))
}

/// Whether the LSM hooks, and not the tracepoints, evaluate file operations.
#[inline(always)]
pub fn has_lsm() -> bool {
    CONTROL.find(&0).is_some_and(|control| control.active_epoch.get() & 1 != 0)
}
