//! All that depends on the processor.

#[cfg(not(target_arch = "x86_64"))]
compile_error!("sidecar runs on x86-64 only");

mod x86_64;

pub use x86_64::Registers;
