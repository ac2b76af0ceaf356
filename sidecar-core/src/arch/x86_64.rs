//! The syscalls of i386 programs.

use std::sync::LazyLock;

use sidecar_common::syscall::{UNKNOWN, table};
use syscalls::x86;

use super::names::number_or_unknown;

/// The calls behind `socketcall` and `ipc`, by their first argument.
const SOCKETCALLS: &str = "- socket bind connect listen accept getsockname getpeername socketpair send recv \
    sendto recvfrom shutdown setsockopt getsockopt sendmsg recvmsg accept4 recvmmsg sendmmsg";
const IPC_CALLS: &str = "- semop semget semctl semtimedop - - - - - - msgsnd msgrcv msgget msgctl - - - - - - \
    shmat shmdt shmget shmctl";

pub static TABLE: LazyLock<Vec<u16>> = LazyLock::new(|| {
    let mut numbers = vec![UNKNOWN; table::SIZE];
    for (index, name) in calls_for_32_bits() {
        numbers[index] = number_or_unknown(name);
    }
    numbers
});

/// Each call's place in the table, and its own name.
pub fn calls_for_32_bits() -> Vec<(usize, &'static str)> {
    let direct = x86::Sysno::iter().map(|call| (call.id() as usize, call.name()));
    let sockets = (table::SOCKETCALL..).zip(SOCKETCALLS.split(' '));
    let ipc = (table::IPC..).zip(IPC_CALLS.split(' '));
    direct.chain(sockets).chain(ipc).filter(|&(_, name)| name != "-").collect()
}
