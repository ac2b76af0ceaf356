//! Enrols a container as its cgroup is made, which is before its first instruction.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::debug;
use sidecar_common::bounded::repeat;
use sidecar_common::event::kind;
use sidecar_common::header;
use sidecar_common::matcher::MatchContext;
use sidecar_common::slot::{ContainerKey, NO_SLOT, mode};

use crate::epoch;
use crate::kernel::{self, Pointer, follow};
use crate::maps::{CONTROL, EVENTS, EXPECTED, FREE_SLOTS, Find, SANDBOXES, SLOTS};
use crate::path::PATH_MAX;
use crate::probe::output;
use crate::scratch::with_scratch;
use crate::task::sandbox;

const ID_DIGITS: u32 = 64;
const SCOPE: [u8; 6] = *b".scope";

#[btf_tracepoint(function = "cgroup_mkdir")]
pub fn cgroup_mkdir(ctx: BtfTracePointContext) {
    let (cgroup, path): (u64, u64) = (ctx.arg(0), ctx.arg(1));
    if epoch::control().is_none() || !sandbox::is_v2(cgroup) || sandbox::around(cgroup) != NO_SLOT {
        return;
    }
    let (id, level) =
        (follow!(cgroup, cgroup_node, node_id as u64), follow!(cgroup, cgroup_level as u32));
    let unenrolled = with_scratch(|scratch| {
        let context = &scratch.context;
        header!(context, kind).set(kind::MADE);
        header!(context, cgroup).set(id);
        header!(context, number).set(level as u16);
        header!(context, text)
            .set(kernel::copy_string(&context.data, PATH_MAX, Pointer::Kernel(path)).max(0) as u16);
        let start = id_start(context);
        let slot = if start == 0 { NO_SLOT } else { enrol(context, start) };
        header!(context, slot).set(slot);
        announce(context);
        start != 0 && slot == NO_SLOT
    });
    if unenrolled == Some(true) {
        debug!(&ctx, "cgroup {} at depth {} found no free slot", id, level);
    }
}

/// Where the container's id starts in the path, if that ends in one, and otherwise 0.
#[inline(never)]
fn id_start(context: &MatchContext) -> u32 {
    let length = u32::from(header!(context, text).get());
    let byte = |position: u32| context.data.at(position).get();
    let suffix = length.wrapping_sub(SCOPE.len() as u32);
    let differs = (0..SCOPE.len())
        .fold(0, |differs, n| differs | (byte(suffix.wrapping_add(n as u32)) ^ SCOPE[n]));
    let start = if differs == 0 { suffix } else { length }.wrapping_sub(ID_DIGITS);
    if start == 0 || start > PATH_MAX || !matches!(byte(start - 1), b'/' | b'-') {
        return 0;
    }
    context.matches.set(start.into());
    repeat(ID_DIGITS, move |digit| {
        let hex = matches!(byte((context.matches.get() as u32).wrapping_add(digit)), b'0'..=b'9' | b'a'..=b'f');
        if !hex {
            context.matches.set(0);
        }
        hex
    });
    context.matches.get() as u32
}

#[inline(always)]
fn enrol(context: &MatchContext, id_start: u32) -> u32 {
    let Some(control) = CONTROL.find(&0) else { return NO_SLOT };
    let key: ContainerKey =
        core::array::from_fn(|n| context.data.at(id_start.wrapping_add(n as u32)).get());
    if control.resting.get() != 0 && EXPECTED.find(&key).is_none() {
        return NO_SLOT;
    }
    let Ok(Some(number)) = FREE_SLOTS.pop() else { return NO_SLOT };
    let Some(slot) = SLOTS.find(&number) else { return NO_SLOT };
    match EXPECTED.find(&key) {
        Some(config) => kernel::fill(&slot.config, kernel::address_of(config)),
        None => slot.config.flags.set(mode::UNPLACED),
    }
    slot.config.flags.update(|flags| flags | mode::CONTAINER);
    slot.cut.set(slot.config.has(mode::START_CUT).into());
    slot.cgroup.set(header!(context, cgroup).get());
    control.add_depth(slot, header!(context, number).get().into());
    control.add_hint(slot.cgroup.get(), number);
    // The map has room for every slot.
    let _ = SANDBOXES.insert(slot.cgroup.get(), number, 0);
    number
}

#[btf_tracepoint(function = "cgroup_rmdir")]
pub fn cgroup_rmdir(ctx: BtfTracePointContext) {
    let cgroup: u64 = ctx.arg(0);
    let id = follow!(cgroup, cgroup_node, node_id as u64);
    // The entry stays for the daemon to remove, so that the slot is found again even if this event is lost.
    if epoch::control().is_some() && sandbox::is_v2(cgroup) && SANDBOXES.find(&id).is_some() {
        with_scratch(|scratch| {
            header!(scratch.context, kind).set(kind::REMOVED);
            header!(scratch.context, cgroup).set(id);
            announce(&scratch.context);
        });
    }
}

#[inline(always)]
fn announce(context: &MatchContext) {
    if !output(&EVENTS, context, true)
        && let Some(control) = CONTROL.find(&0)
    {
        control.lost_changes.add(1);
    }
}
