//! Syscalls by name, with one number for the 64-bit and the 32-bit form of each.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use sidecar_common::syscall::{self as numbers, IPC_BASE, SOCKETCALL_BASE};
use syscalls::{x86, x86_64};

use super::Signal;

/// A syscall, by its x86-64 number. Calls that only 32-bit programs have take numbers that x86-64 leaves free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Syscall(pub u16);

/// Uses of a syscall that rules can name apart from the call itself. They are not counted as calls.
const USES: [(u16, &str); 3] = [
    (numbers::PACKET_SOCKET, "socket:packet"),
    (numbers::PTRACE_NON_CHILD, "ptrace:stranger"),
    (numbers::RING_SET_UP, "io_uring_setup:done"),
];

/// The first of the numbers that x86-64 will never use.
const FIRST_FREE: usize = 387;

const SOCKETCALLS: &str = "- socket bind connect listen accept getsockname getpeername socketpair sendto recvfrom \
    sendto recvfrom shutdown setsockopt getsockopt sendmsg recvmsg accept4 recvmmsg sendmmsg";
const IPC_CALLS: &str = "- semop semget semctl semtimedop - - - - - - msgsnd msgrcv msgget msgctl - - - - - - \
    shmat shmdt shmget shmctl";

const CLASSES: [(Signal, &str); 4] = [
    (
        Signal::FileCalls,
        "read write open close stat fstat lstat lseek pread64 pwrite64 readv writev access pipe dup dup2 sendfile fcntl \
        flock fsync fdatasync truncate ftruncate getdents getcwd chdir fchdir rename mkdir rmdir creat link unlink \
        symlink readlink chmod fchmod chown fchown lchown mknod statfs fstatfs getxattr lgetxattr fgetxattr setxattr \
        lsetxattr fsetxattr getdents64 openat mkdirat mknodat fchownat newfstatat unlinkat renameat linkat symlinkat \
        readlinkat fchmodat faccessat splice utimensat fallocate dup3 pipe2 preadv pwritev renameat2 copy_file_range \
        preadv2 pwritev2 statx openat2 faccessat2 close_range open_by_handle_at",
    ),
    (
        Signal::NetworkCalls,
        "socket connect accept sendto recvfrom sendmsg recvmsg shutdown bind listen getsockname getpeername \
        socketpair setsockopt getsockopt accept4 recvmmsg sendmmsg",
    ),
    (
        Signal::ProcessCalls,
        "clone clone3 fork vfork execve execveat exit exit_group wait4 waitid kill tkill tgkill ptrace \
        pidfd_open pidfd_send_signal setns unshare",
    ),
    (
        Signal::MemoryCalls,
        "mmap munmap mprotect mremap brk madvise msync mlock munlock mlock2 memfd_create",
    ),
];

struct SyscallTable {
    names: Vec<String>,
    /// By 32-bit number, then by `socketcall`'s and `ipc`'s first argument.
    compat: Vec<u16>,
    classes: Vec<Option<Signal>>,
}

static TABLE: LazyLock<SyscallTable> = LazyLock::new(|| {
    let mut names: Vec<String> = (0..numbers::COUNT)
        .map(|number| {
            x86_64::Sysno::new(number)
                .map_or_else(|| format!("syscall_{number}"), |call| call.name().into())
        })
        .collect();
    for (number, name) in USES {
        names[usize::from(number)] = name.into();
    }
    names[usize::from(numbers::UNKNOWN)] = "unknown".into();

    let find = |names: &[String], name: &str| names.iter().position(|known| known == name);
    let mut compat = vec![numbers::UNKNOWN; numbers::COMPAT_COUNT];
    let mut free = FIRST_FREE;
    for call in x86::Sysno::iter() {
        let number = find(&names, call.name())
            .or_else(|| find(&names, twin(call.name())))
            .unwrap_or_else(|| {
                names[free] = call.name().into();
                free += 1;
                free - 1
            });
        compat[call.id() as usize] = number as u16;
    }
    for (base, calls) in [(SOCKETCALL_BASE, SOCKETCALLS), (IPC_BASE, IPC_CALLS)] {
        for (argument, name) in calls.split(' ').enumerate() {
            compat[base + argument] =
                find(&names, name).map_or(numbers::UNKNOWN, |number| number as u16);
        }
    }

    let class =
        |name: &String| CLASSES.iter().find(|(_, calls)| calls.split(' ').any(|call| call == name));
    let classes = names.iter().map(|name| class(name).map(|&(signal, _)| signal)).collect();
    SyscallTable { names, compat, classes }
});

/// The 64-bit name of the call that 32-bit programs know as `name`.
fn twin(name: &str) -> &str {
    match name {
        "mmap2" => "mmap",
        "_llseek" => "lseek",
        "_newselect" => "select",
        "ugetrlimit" => "getrlimit",
        "umount" => "umount2",
        "fstatat64" => "newfstatat",
        "fadvise64_64" => "fadvise64",
        "waitpid" => "wait4",
        "stime" => "settimeofday",
        "sigreturn" => "rt_sigreturn",
        "oldolduname" => "uname",
        _ => ["_time64", "64", "32"]
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix))
            .or_else(|| name.strip_prefix("old"))
            .unwrap_or(name),
    }
}

impl Syscall {
    /// The syscall that 64-bit or 32-bit programs know as `name`, or a use such as `socket:packet`.
    pub fn named(name: &str) -> Option<Self> {
        let direct = TABLE.names.iter().position(|known| known == name).map(|number| number as u16);
        direct
            .or_else(|| Some(TABLE.compat[name.parse::<x86::Sysno>().ok()?.id() as usize]))
            .map(Self)
    }

    /// Every syscall number, including unnamed ones, but not pseudo-syscalls such as `socket:packet`.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..numbers::COUNT as u16).map(Self).filter(|call| !call.is_use())
    }

    /// Whether this is one use of a syscall, such as `socket:packet`, and not a call of its own.
    pub fn is_use(self) -> bool {
        USES.iter().any(|&(number, _)| number == self.0)
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        TABLE.names.get(usize::from(self.0)).map_or("unknown", String::as_str)
    }

    /// The other names that 32-bit programs know it by.
    pub fn other_names(self) -> impl Iterator<Item = &'static str> {
        let same = move |call: &x86::Sysno| {
            TABLE.compat[call.id() as usize] == self.0 && call.name() != self.name()
        };
        x86::Sysno::iter().filter(same).map(|call| call.name())
    }

    /// The signal that counts its class of calls.
    pub fn class(self) -> Option<Signal> {
        *TABLE.classes.get(usize::from(self.0))?
    }
}

/// The table that the probes use to turn a 32-bit program's numbers into [`Syscall`]s.
pub fn compat_table() -> &'static [u16] {
    &TABLE.compat
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_has_one_number_whatever_the_program() {
        assert_eq!(Syscall::named("getppid"), Some(Syscall(110)));
        assert_eq!(compat_table()[64], 110);
        assert_eq!(Syscall::named("chown32"), Syscall::named("chown"));
        assert_eq!(Syscall(compat_table()[SOCKETCALL_BASE + 3]).name(), "connect");
        assert_eq!(Syscall(compat_table()[IPC_BASE + 21]).name(), "shmat");
        assert_eq!(Syscall::named("mmap").unwrap().other_names().collect::<Vec<_>>(), ["mmap2"]);
        assert_eq!(Syscall::named("mont"), None);
    }

    #[test]
    fn calls_that_only_32_bit_programs_have_fit_the_free_numbers() {
        assert_eq!(Syscall::named("vm86").unwrap().name(), "vm86");
        assert_eq!(Syscall(423).name(), "syscall_423");
        assert_eq!(Syscall(424).name(), "pidfd_send_signal");
    }

    #[test]
    fn every_name_in_a_class_is_a_syscall() {
        for (signal, calls) in CLASSES {
            for name in calls.split(' ') {
                assert_eq!(Syscall::named(name).and_then(Syscall::class), Some(signal), "{name}");
            }
        }
    }
}
