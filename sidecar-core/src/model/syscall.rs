//! Syscalls by name, with one number for each on every architecture, 64-bit or 32-bit.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use sidecar_common::syscall as numbers;

use super::Signal;
use crate::arch;

/// A syscall, by the number that [`arch`] gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Syscall(pub u16);

/// Uses of a syscall that rules can name apart from the call itself. They are not counted as calls.
const USES: [(u16, &str); 6] = [
    (numbers::UNLINK_FILE, "unlinkat:file"),
    (numbers::UNLINK_FOLDER, "unlinkat:folder"),
    (numbers::CLONE_PROCESS, "clone:process"),
    (numbers::PACKET_SOCKET, "socket:packet"),
    (numbers::PTRACE_NON_CHILD, "ptrace:stranger"),
    (numbers::RING_SET_UP, "io_uring_setup:done"),
];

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

/// The class of each syscall, by its number.
static CLASS_OF: LazyLock<Vec<Option<Signal>>> = LazyLock::new(|| {
    let class = |number| {
        let has_it = |calls: &str| calls.split(' ').any(|call| call == Syscall(number).name());
        CLASSES.iter().find(|(_, calls)| has_it(calls)).map(|&(signal, _)| signal)
    };
    (0..numbers::COUNT as u16).map(class).collect()
});

impl Syscall {
    /// The syscall that 64-bit or 32-bit programs know as `name`, or a use such as `socket:packet`.
    pub fn named(name: &str) -> Option<Self> {
        match USES.iter().find(|&&(_, known)| known == name) {
            Some(&(number, _)) => Some(Self(number)),
            None => arch::number_of(name).map(Self).filter(|call| !call.is_use()),
        }
    }

    /// Every syscall number, including unnamed ones, but not pseudo-syscalls such as `socket:packet`.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..numbers::COUNT as u16).map(Self).filter(|call| !call.is_use())
    }

    /// Whether this is one use of a syscall, such as `socket:packet`, and not a call of its own.
    pub fn is_use(self) -> bool {
        USES.iter().any(|&(number, _)| number == self.0)
    }

    /// The call that this is a form of, if events report the form in that call's place.
    pub fn whole(self) -> Option<Self> {
        numbers::call_of(self.0).map(Self)
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        match USES.iter().find(|&&(number, _)| number == self.0) {
            Some((_, name)) => name,
            None => arch::name_of(self.0),
        }
    }

    /// The signal that counts its class of calls.
    pub fn class(self) -> Option<Signal> {
        *CLASS_OF.get(usize::from(self.0))?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_equivalent_on_arm64_is_a_syscall_or_a_use_of_one() {
        for name in Syscall::all().filter_map(|call| arch::Arch::Arm64.equivalent(call.name())) {
            assert!(Syscall::named(name).is_some(), "{name}");
        }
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
