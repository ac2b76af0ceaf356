//! What sidecar's probes and its daemon share: layouts, map keys, and the code that evaluates an event.
//!
//! The evaluating code runs unchanged on both sides. It is shaped for the kernel's verifier: loops go through
//! [`bounded::repeat`], indexes through [`bounded::at`], and whatever a loop changes lives in a [`Shared`] cell.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch, core_intrinsics))]
#![cfg_attr(
    target_arch = "bpf",
    expect(internal_features, reason = "`core` has no atomic updates for BPF")
)]

pub mod automaton;
pub mod bounded;
pub mod command_line;
pub mod control;
pub mod dns;
pub mod doomed;
pub mod event;
pub mod host_files;
pub mod kinds;
pub mod made;
pub mod matcher;
pub mod names;
pub mod net;
pub mod offsets;
pub mod own_files;
pub mod policy;
mod prefix_cache;
pub mod share;
mod shared;
pub mod slot;
pub mod syscall;
pub mod taint;
pub mod window;

pub use shared::Shared;

/// Adds one byte to an FNV-1a hash that began as [`HASH_START`].
#[inline(always)]
pub const fn hash_step(hash: u64, byte: u8) -> u64 {
    (hash ^ byte as u64).wrapping_mul(0x100_0000_01b3)
}

/// Fibonacci hashing: every bit of `key` affects the high bits of the result. The factor is 2^64 over the golden ratio.
#[inline(always)]
pub const fn mix(key: u64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The hash of no bytes.
pub const HASH_START: u64 = 0xcbf2_9ce4_8422_2325;
