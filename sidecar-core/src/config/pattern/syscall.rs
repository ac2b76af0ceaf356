//! Syscall names and globs.

use crate::arch;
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
                format!("write its name, which on {} is {:?}", arch::NAME, Syscall(number).name())
            }
            (_, Some(meant)) => format!("did you mean {meant:?}?"),
            (_, None) => "write a name from syscalls(2), such as \"mount\"".to_owned(),
        };
        format!("unknown syscall {}; {fix}", quoted(text))
    })
}
