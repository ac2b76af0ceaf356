//! The table that turns a program's own syscall numbers into ours. The daemon fills it.

use sidecar_common::bounded::at;
use sidecar_common::syscall::table::SIZE;

use crate::kernel;

#[unsafe(no_mangle)]
static NUMBERS: [u16; SIZE] = [0; SIZE];

#[inline(always)]
pub fn number_at(index: u32) -> u32 {
    kernel::setting(at(&NUMBERS, index)).into()
}
