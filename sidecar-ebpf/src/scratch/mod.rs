//! A probe's working memory, and how one is claimed.

mod flow;
mod packet;
mod queued;

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use flow::Draft;
use packet::Packet;
pub use packet::{ACK, SYN};
use queued::Queued;
use sidecar_common::dns::Stream;
use sidecar_common::matcher::MatchContext;
use sidecar_common::{Shared, header};

use crate::maps::{CONTROL, Find};
use crate::path::Walk;
use crate::{arch, kernel};

/// The number of scratch buffers, less one.
#[unsafe(no_mangle)]
static SCRATCH_MASK: u32 = 0;

#[map]
static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

/// A probe's working memory. Softirqs and preemption would corrupt a per-CPU buffer, so probes claim one from a pool.
#[repr(C)]
pub struct Scratch {
    busy: Shared<u64>,
    /// The current syscall's arguments.
    pub arguments: [Shared<u64>; 8],
    /// What a loop is looking for, or has found.
    pub found: Shared<u64>,
    /// The marks of the credential that is being followed.
    pub marks: Shared<u64>,
    /// 1 once the first part of a sample has been found.
    pub has_head: Shared<u64>,
    /// 1 if the hit that is being concluded has doomed its process.
    pub is_doomed: Shared<u64>,
    /// The `Loss` that is to be evaluated, or 0.
    pub loss: Shared<u64>,
    /// The rules for the second path of a link or a rename, while that has yet to be evaluated.
    pub second_rules: Shared<u64>,
    /// The `FileOp` on that path, or 0.
    pub second_op: Shared<u64>,
    pub queued: Queued,
    pub packet: Packet,
    pub flow: Draft,
    pub stream: Stream,
    pub walk: Walk,
    pub context: MatchContext,
}

#[inline(never)]
fn claim() -> u32 {
    let first = kernel::cpu().wrapping_mul(4);
    for offset in 0..16 {
        let index = first.wrapping_add(offset) & kernel::setting(&SCRATCH_MASK);
        if SCRATCH.find(&index).is_some_and(|scratch| scratch.busy.exchange(0, 1)) {
            return index;
        }
    }
    if let Some(control) = CONTROL.find(&0) {
        control.missed.add(1);
    }
    u32::MAX
}

/// Runs `body` with a scratch buffer whose header is blank.
#[inline(always)]
pub fn with_blank<R>(body: impl FnOnce(&'static Scratch) -> R) -> Option<R> {
    let scratch = SCRATCH.find(&claim())?;
    kernel::clear(&scratch.context.header);
    let result = body(scratch);
    arch::unlock(&scratch.busy);
    Some(result)
}

/// Runs `body` with a scratch buffer whose header is blank, but for the time.
#[inline(always)]
pub fn with_scratch<R>(body: impl FnOnce(&'static Scratch) -> R) -> Option<R> {
    with_blank(|scratch| {
        header!(scratch.context, time).set(kernel::now());
        body(scratch)
    })
}
