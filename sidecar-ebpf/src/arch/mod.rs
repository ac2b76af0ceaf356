//! All that depends on the processor.

mod x86_64;

pub use x86_64::{
    O_DIRECTORY, PLANS, Registers, SIGNAL_ACTION_BYTES, SYS_EXECVE, SYS_EXECVEAT, SYS_EXIT,
    SYS_EXIT_GROUP, SYS_MQ_NOTIFY, SYS_PIDFD_GETFD, SYS_PTRACE, SYS_TIMER_CREATE, SYS_TRUNCATE,
    current_call,
};
