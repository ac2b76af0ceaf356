//! All that depends on the processor.

mod x86_64;

pub use x86_64::{
    O_DIRECTORY, PLANS, Registers, SYS_EXIT, SYS_EXIT_GROUP, SYS_TRUNCATE, current_call,
};
