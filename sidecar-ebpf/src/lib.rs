//! sidecar's probes. They exist only for the BPF target: `cargo xtask ebpf` builds them.
//!
//! A call chain has 512 bytes of stack in all, so a probe keeps its working memory in a [`scratch::Scratch`].
//!
//! Imports point one way: `hooks`, `checks`, `probe`, then `task` and `scratch`, and last the maps and the kernel.

#![cfg(target_arch = "bpf")]
#![no_std]
#![feature(asm_experimental_arch)]
#![expect(unsafe_code, reason = "probes work through the kernel's helpers")]

mod abi;
mod arch;
mod checks;
mod epoch;
mod hooks;
mod kernel;
mod maps;
mod path;
mod plan;
mod probe;
mod scratch;
mod task;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program in which this can be reached.
    loop {}
}
