//! Evaluates `command` rules, on both tiers: the LSM hooks run before a program's arguments are in its memory.

use sidecar_common::event::flag;
use sidecar_common::policy::FileOp;
use sidecar_common::{command_line, header};

use crate::kernel::place;
use crate::probe::{Probe, Timing};

/// Evaluates the command line of the current process, which has just started the program `file`.
#[inline(never)]
pub fn check(probe: &Probe, file: u64) {
    let (context, walk) = (probe.context(), &probe.scratch.walk);
    let killed = header!(context, flags).get() & flag::KILLED;
    // The text may by now be the name that the program was started by.
    walk.start_at(place!(file, file_path));
    walk.make_text(context);
    probe.flag(killed);
    header!(context, detail).set(FileOp::Run as u8);
    header!(context, current_folder).set(0);
    probe.name_process();
    probe.add_arguments();
    let acting = probe.matcher.acting(command_line::rules(&probe.matcher), true);
    if acting != 0 {
        probe.conclude::<true>(acting, Timing::After);
    }
}
