//! All that depends on the processor.

mod x86_64;

pub use x86_64::{O_DIRECTORY, Registers, current_call};
