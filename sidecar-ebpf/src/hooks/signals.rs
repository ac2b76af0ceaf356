//! Kills a doomed process that takes any signal but its SIGSTOP, before a handler or the next instruction can run.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use crate::kernel::{SIGKILL, SIGSTOP};
use crate::task::{doom, sandbox};

#[btf_tracepoint(function = "signal_deliver")]
pub fn signal_deliver(ctx: BtfTracePointContext) {
    if !matches!(ctx.arg::<u32>(0), SIGKILL | SIGSTOP)
        && let Some(slot) = sandbox::current()
    {
        doom::kill_if_doomed(slot);
    }
}
