//! Both architectures' tables are checked on either.

use sidecar_common::syscall::{UNKNOWN, table};

use super::Arch::{Arm64, X86_64};
use super::*;

#[test]
fn a_call_has_one_number_whatever_the_program() {
    assert_eq!(number_of("getppid"), Some(110));
    assert_eq!([X86_64.translate(110), Arm64.translate(173)], [Some(110); 2]);
    assert_eq!([X86_64.table()[64], Arm64.table()[64]], [110; 2]);
    assert_eq!(number_of("chown32"), number_of("chown"));
    assert_eq!([number_of("mont"), number_of("mount64")], [None; 2]);
    for (arch, index, name) in [
        (X86_64, table::SOCKETCALL + 3, "connect"),
        (X86_64, table::SOCKETCALL + 9, "sendto"),
        (X86_64, table::IPC + 21, "shmat"),
        (Arm64, 283, "connect"),
        (Arm64, 289, "sendto"),
        (Arm64, table::ARM_PRIVATE + 2, "cacheflush"),
        (Arm64, table::ARM_PRIVATE + 5, "set_thread_area"),
        (Arm64, table::ARM64 + 79, "newfstatat"),
        (Arm64, table::ARM64 + 422, "unknown"),
        (Arm64, table::ARM64 + 499, "syscall_499"),
    ] {
        assert_eq!(name_of(arch.table()[index]), name);
    }
    assert_eq!([X86_64.translate(508), Arm64.translate(u64::MAX)], [None; 2]);
}

#[test]
fn every_call_of_arm64_has_a_number_of_its_own() {
    let calls = syscalls::aarch64::Sysno::iter().filter(|call| !(403..424).contains(&call.id()));
    let mut seen = std::collections::BTreeSet::from([UNKNOWN]);
    for call in calls {
        assert!(seen.insert(Arm64.translate(call.id() as u64).unwrap()), "{call}");
    }
}

#[test]
fn calls_that_only_32_bit_programs_have_fit_the_free_numbers() {
    assert_eq!([name_of(388), name_of(423)], ["stty", "syscall_423"]);
    assert_eq!(name_of(424), "pidfd_send_signal");
    assert_eq!(number_of("vm86").map(name_of), Some("vm86"));
}

#[test]
fn only_calls_that_arm64_lacks_are_replaced_and_by_calls_that_it_has() {
    let has = |name| (0..500).any(|native| Arm64.translate(native) == number_of(name));
    let replaced: Vec<_> =
        (0..500).map(name_of).filter_map(|name| Some((name, Arm64.replacement(name)?))).collect();
    assert_eq!(replaced.len(), 35);
    for (old, new) in replaced {
        assert!(!has(old) && has(new), "{old}");
        assert_eq!([X86_64.replacement(old), X86_64.equivalent(old)], [None; 2]);
    }
}

#[test]
fn a_seccomp_profile_gets_the_names_that_32_bit_programs_use() {
    for arch in [X86_64, Arm64] {
        assert_eq!(arch.seccomp_aliases("mmap"), ["mmap2"]);
        assert_eq!(arch.seccomp_aliases("sendto"), ["send"]);
    }
    assert_eq!(Arm64.seccomp_aliases("set_thread_area"), ["set_tls"]);
}
