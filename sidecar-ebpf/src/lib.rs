//! sidecar's probes. They exist only for the BPF target: `cargo xtask ebpf` builds them.
//!
//! A call chain has 512 bytes of stack in all, so a probe keeps its working memory in a [`probe::Scratch`].

#![cfg(target_arch = "bpf")]
#![no_std]
#![feature(asm_experimental_arch)]
#![expect(unsafe_code, reason = "probes work through the kernel's helpers")]

mod cgroups;
mod credentials;
mod files;
mod flows;
mod holds;
mod kernel;
mod lookups;
mod lsm;
mod maps;
mod packets;
mod path;
mod plans;
mod probe;
mod processes;
mod sandbox;
mod scripts;
mod shares;
mod sockets;
mod syscalls;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program in which this can be reached.
    loop {}
}
