//! Reports, once, a sandbox that sets up an io_uring whose file operations cannot be seen.

use sidecar_common::syscall::RING_SET_UP;

use crate::detect::detector::{Context, Detector};
use crate::detect::input::Input;
use crate::model::syscall::Syscall;
use crate::model::{Capability, EventKind, Finding, Level};

#[derive(Default)]
pub struct IoUringBlindSpot {
    has_seen_ring: bool,
}

impl Detector for IoUringBlindSpot {
    fn observe(&mut self, input: Input<'_>, context: &mut Context<'_>) -> Vec<Finding> {
        let Input::Syscall(Syscall(RING_SET_UP)) = input else { return Vec::new() };
        let is_first = !std::mem::replace(&mut self.has_seen_ring, true);
        if !is_first || context.coverage.of(EventKind::IoUring) != Some(Capability::Unseen) {
            return Vec::new();
        }
        let relies_on_files =
            context.profile.rules.iter().any(|rule| !rule.is_default && rule.act.is_on_files());
        let mut finding = Finding::new(
            if relies_on_files { Level::Warning } else { Level::Info },
            "io-uring-blind-spot",
            "set up an io_uring, through which opens, writes and deletes go unseen on this host",
            "expected file access through syscalls (to forbid rings, deny the syscall io_uring_setup)",
        );
        finding.evidence.syscall = Some("io_uring_setup".into());
        vec![finding.immediate()]
    }
}
