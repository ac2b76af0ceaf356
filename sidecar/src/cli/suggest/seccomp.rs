//! Writes a seccomp profile for Docker: the learned calls, as far as Docker's default profile allows them.
//!
//! The probes count a call that was refused like any other, so having been learned proves nothing about it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sidecar_core::arch::{self, Arch};
use sidecar_core::model::syscall::Syscall;

use super::some_of;

/// What runc and crun call between loading the filter and the exec, which no baseline learns.
const RUNTIME: &str = "capget capset chdir close close_range epoll_create1 epoll_ctl epoll_pwait eventfd2 execve \
    faccessat faccessat2 fchdir fchown fcntl fstat fstatfs getcwd getdents64 getegid geteuid getgid getpid getppid \
    getrandom gettid getuid lseek newfstatat openat openat2 pipe2 prctl prlimit64 read readlinkat setgid setgroups \
    setresgid setresuid setrlimit setuid statx write";
/// What any program may need through timing alone: signals, a restart after a pause, locks, memory, clocks and its end.
const TIMING: &str = "brk clock_gettime clock_nanosleep exit exit_group futex gettimeofday kill madvise mmap mprotect \
    mremap munmap nanosleep pause poll ppoll restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend \
    rt_sigtimedwait sched_yield sigaltstack tgkill time tkill wait4 waitid";

/// What Docker allows only to a container that has the capability.
const PRIVILEGED: [(&str, &str); 14] = [
    (
        "CAP_SYS_ADMIN",
        "bpf clone fanotify_init fsconfig fsmount fsopen fspick lookup_dcookie lsm_get_self_attr lsm_list_modules \
        lsm_set_self_attr mount mount_setattr move_mount open_tree perf_event_open quotactl quotactl_fd \
        setdomainname sethostname setns syslog umount2 unshare",
    ),
    ("CAP_BPF", "bpf"),
    ("CAP_DAC_READ_SEARCH", "open_by_handle_at"),
    ("CAP_PERFMON", "perf_event_open"),
    ("CAP_SYSLOG", "syslog"),
    ("CAP_SYS_BOOT", "reboot"),
    ("CAP_SYS_CHROOT", "chroot"),
    ("CAP_SYS_MODULE", "delete_module finit_module init_module"),
    ("CAP_SYS_NICE", "get_mempolicy mbind set_mempolicy set_mempolicy_home_node"),
    ("CAP_SYS_PACCT", "acct"),
    ("CAP_SYS_PTRACE", "kcmp pidfd_getfd process_madvise"),
    ("CAP_SYS_RAWIO", "ioperm iopl"),
    ("CAP_SYS_TIME", "clock_settime settimeofday"),
    ("CAP_SYS_TTY_CONFIG", "vhangup"),
];
/// The 64-bit calls that Docker never allows, up to [`NEWEST`].
const FORBIDDEN: &str = "_sysctl add_key afs_syscall create_module get_kernel_syms getpmsg io_uring_enter \
    io_uring_register io_uring_setup kexec_file_load kexec_load keyctl migrate_pages move_pages nfsservctl pivot_root \
    putpmsg query_module request_key security swapoff swapon sysfs tuxcall uprobe uselib userfaultfd ustat vserver";
/// `removexattrat`. Nothing is known of what later calls can do.
const NEWEST: u16 = 466;

/// Calls for which libraries have a fallback, which they use only on `ENOSYS`.
const HAVE_FALLBACKS: &str = "clone3 copy_file_range epoll_pwait2 execveat fchmodat2 futex_waitv io_uring_setup \
    membarrier pidfd_open pidfd_send_signal preadv2 pwritev2 renameat2 rseq";

/// The flags of `clone` that make a namespace.
const NEW_NAMESPACES: i32 = libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS;
/// The calls that are allowed only with one of these first arguments.
const BY_ARGUMENT: [(&str, &[u32]); 2] = [
    // Unix, IPv4, IPv6 and netlink.
    ("socket", &[1, 2, 10, 16]),
    // Linux, as 64-bit or 32-bit and with either kernel version, and the query.
    ("personality", &[0, 0x8, 0x2_0000, 0x2_0008, u32::MAX]),
];

fn has(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

fn is_ever_allowed(name: &str) -> bool {
    Syscall::named(name).is_some_and(|call| {
        let is_known = call.0 <= NEWEST && call.name() == name && !name.starts_with("syscall_");
        is_known && !has(FORBIDDEN, name) && !arch::is_refused_32_bit_call(call.0)
    })
}

/// `calls`, with the other names that 32-bit programs have for them.
fn with_other_names<'a>(arch: Arch, calls: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for name in calls {
        names.insert(name);
        names.extend(arch.seccomp_aliases(name));
    }
    names
}

/// The profile, for hosts of `arch`, for work that made the `learned` calls on any architecture.
pub fn profile<'a>(
    arch: Arch,
    learned: impl Iterator<Item = &'a str>,
    warnings: &mut Vec<String>,
) -> Value {
    let (learned, refused): (Vec<&str>, Vec<&str>) =
        learned.partition(|name| is_ever_allowed(name));
    if !refused.is_empty() {
        warnings.push(format!(
            "the work tried {}, which the seccomp profile refuses as Docker's default one does",
            some_of(&refused)
        ));
    }
    // A filter cannot see the flags of `clone3`, so libc is sent back to `clone`.
    let learned = learned.into_iter().map(|name| if name == "clone3" { "clone" } else { name });
    let learned = learned.flat_map(|name| [Some(name), arch.replacement(name)]).flatten();
    let calls: BTreeSet<&str> =
        learned.chain(RUNTIME.split(' ')).chain(TIMING.split(' ')).collect();

    let allow = |names: BTreeSet<&str>| json!({ "names": names, "action": "SCMP_ACT_ALLOW" });
    let allow_if = |names, key: &str, condition: Value| {
        let mut rule = allow(names);
        rule[key] = condition;
        rule
    };
    let is_plain = |name: &&str| {
        !PRIVILEGED.iter().any(|(_, list)| has(list, name))
            && !BY_ARGUMENT.iter().any(|(call, _)| call == name)
    };
    let mut rules = vec![allow(with_other_names(arch, calls.iter().copied().filter(is_plain)))];
    for (name, values) in BY_ARGUMENT.into_iter().filter(|(name, _)| calls.contains(name)) {
        let equal = |value| json!([{ "index": 0, "value": value, "op": "SCMP_CMP_EQ" }]);
        rules.extend(values.iter().map(|value| allow_if([name].into(), "args", equal(value))));
    }
    if calls.contains("clone") {
        let none = json!([{ "index": 0, "value": NEW_NAMESPACES, "valueTwo": 0, "op": "SCMP_CMP_MASKED_EQ" }]);
        let mut rule = allow_if(["clone"].into(), "args", none);
        rule["excludes"] = json!({ "caps": ["CAP_SYS_ADMIN"] });
        rules.push(rule);
    }
    for (capability, list) in PRIVILEGED {
        let names = with_other_names(arch, list.split(' ').filter(|name| calls.contains(name)));
        if !names.is_empty() {
            rules.push(allow_if(names, "includes", json!({ "caps": [capability] })));
        }
    }
    let absent: Vec<&str> =
        HAVE_FALLBACKS.split(' ').filter(|name| !calls.contains(name)).collect();
    rules.push(json!({ "names": absent, "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSYS }));

    json!({
        "defaultAction": "SCMP_ACT_ERRNO",
        "defaultErrnoRet": libc::EPERM,
        "architectures": arch.seccomp_architectures(),
        "syscalls": rules,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_baseline_from_x86_64_gives_a_profile_that_works_on_arm64() {
        let learned = ["mkdir", "vfork", "set_thread_area"];
        let [x86, arm] = [Arch::X86_64, Arch::Arm64]
            .map(|arch| profile(arch, learned.into_iter(), &mut Vec::new()));
        assert_eq!(arm["architectures"], json!(["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"]));
        let allows = |profile: &Value, name| {
            profile["syscalls"][0]["names"].as_array().unwrap().contains(&json!(name))
        };
        for name in ["mkdirat", "set_tls"] {
            assert!(allows(&arm, name) && !allows(&x86, name), "{name}");
        }
        // `clone` comes with its usual condition, which keeps it from making namespaces.
        assert!(!allows(&arm, "clone"));
        assert_eq!(arm["syscalls"][1]["names"], json!(["clone"]));
    }

    #[test]
    fn every_name_in_the_tables_is_a_syscall() {
        let lists =
            PRIVILEGED.iter().map(|&(_, list)| list).chain([RUNTIME, TIMING, HAVE_FALLBACKS]);
        for name in lists.flat_map(|list| list.split(' ')).filter(|&name| name != "io_uring_setup")
        {
            assert!(is_ever_allowed(name), "{name}");
        }
        // The newest of these may not have a name yet, and is then refused for that.
        for name in FORBIDDEN.split(' ').filter(|&name| name != "uprobe") {
            assert!(Syscall::named(name).is_some(), "{name}");
        }
    }
}
