//! Syscall names and globs.

use sidecar_common::syscall::UNKNOWN;

use crate::arch::Arch;
use crate::config::error::{nearest, quoted};
use crate::model::syscall::Syscall;

/// The syscalls that `text` names. A glob matches real syscalls only, not pseudo-syscalls such as `socket:packet`.
pub fn calls(text: &str) -> Result<Vec<Syscall>, String> {
    let name = text.to_lowercase();
    if name.contains('*') {
        let calls: Vec<_> =
            Syscall::all().filter(|call| super::wildcard(&name, call.name())).collect();
        if calls.is_empty() {
            return Err(format!(
                "{} matches no syscall; write a name such as \"mount\", or a glob such as \"io_uring_*\"",
                quoted(text)
            ));
        }
        return Ok(calls);
    }
    let bare = name.trim_start_matches("sys_").trim_end_matches("()");
    Syscall::named(bare).map(|call| vec![call]).ok_or_else(|| {
        let known = (0..sidecar_common::syscall::COUNT as u16).map(|number| Syscall(number).name());
        let fix = match (bare.parse(), nearest(bare, known)) {
            (Ok(number), _) => {
                let call = Syscall(Arch::HOST.translate(number).unwrap_or(UNKNOWN));
                format!("write its name, which on {} is {:?}", Arch::HOST.name(), call.name())
            }
            (_, Some(meant)) => format!("did you mean {meant:?}?"),
            (_, None) => "write a name from syscalls(2), such as \"mount\"".to_owned(),
        };
        format!("unknown syscall {}; {fix}", quoted(text))
    })
}

/// Adds to a rule's lists what programs on `arch` call in place of the calls that it lacks, and sorts them.
///
/// A rule gains only calls that do the same job, while an exception gains the whole of a replacement. So neither
/// forbids work that the rule allows on x86-64 under the same names.
pub fn complete(any: &mut Vec<Syscall>, except: &mut Vec<Syscall>, arch: Arch) {
    let add = |list: &mut Vec<Syscall>, other: fn(Arch, &str) -> Option<&'static str>| {
        let others = list.iter().filter_map(|call| Syscall::named(other(arch, call.name())?));
        let is_covered = |call: &Syscall| call.whole().is_some_and(|whole| list.contains(&whole));
        let others: Vec<_> = others.filter(|call| !is_covered(call)).collect();
        list.extend(others);
        list.sort_unstable();
        list.dedup();
        list.shrink_to_fit();
    };
    add(any, Arch::equivalent);
    add(except, Arch::replacement);
    any.retain(|call| call.whole().is_none_or(|whole| !except.contains(&whole)));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matched(arch: Arch, any: &[&str], except: &[&str]) -> Vec<&'static str> {
        let read = |texts: &[&str]| texts.iter().flat_map(|text| calls(text).unwrap()).collect();
        let (mut any, mut except) = (read(any), read(except));
        complete(&mut any, &mut except, arch);
        any.into_iter().filter(|call| !except.contains(call)).map(Syscall::name).collect()
    }

    #[test]
    fn a_rule_on_an_old_call_also_names_its_equivalent_on_arm64() {
        let old = ["open", "fork", "rename", "rmdir", "creat"];
        assert_eq!(matched(Arch::X86_64, &old, &[]), old);
        let new = ["openat", "renameat", "unlinkat:folder", "clone:process"];
        assert_eq!(matched(Arch::Arm64, &old, &[]), [&old[..], &new].concat());
    }

    #[test]
    fn an_allow_list_written_for_x86_64_allows_the_same_work_on_arm64() {
        let forbidden = matched(Arch::Arm64, &["*"], &["vfork", "unlink", "creat", "mkdir"]);
        for name in ["clone", "clone:process", "unlinkat", "unlinkat:file", "openat", "mkdirat"] {
            assert!(!forbidden.contains(&name), "{name}");
        }
        assert!(forbidden.contains(&"mknodat"));
    }
}
