//! The LSM tier: file operations are evaluated before they happen, by their resolved paths, whoever makes them.

use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use sidecar_common::event::kind;
use sidecar_common::policy::FileOp;
use sidecar_common::slot::Slot;

use crate::abi::{RENAME_EXCHANGE, S_IFMT, S_IFREG};
use crate::checks::files::{self, also};
use crate::checks::losses::{self, Loss};
use crate::kernel::{self, follow, place};
use crate::maps::{CONTROL, Find};
use crate::probe::{Probe, with_untimed_probe};
use crate::task::{runtime, sandbox};
use crate::{arch, epoch};

const EPERM: i32 = 1;
const OPENED_FOR_EXEC: u32 = 0x20;
const ENFORCE: u32 = also::REFUSE | also::REPORT;

#[inline(always)]
fn decide(slot: Option<&'static Slot>, body: impl FnOnce(&Probe)) -> i32 {
    let refused = slot.and_then(|slot| {
        with_untimed_probe(slot, kind::FILE, |probe| {
            body(probe);
            probe.stopped()
        })
    });
    // The verifier must see that the result is 0 or an error. It can follow a branch, but not a negation.
    if sidecar_common::bounded::black_box(u64::from(refused == Some(true))) == 0 {
        0
    } else {
        -EPERM
    }
}

/// Evaluates an operation on `dentry`, which is on the same mount as the `struct path` at `beside`.
#[inline(always)]
fn check_entry(probe: &Probe, beside: u64, dentry: u64, op: FileOp, rules: u64, also: u32) -> u64 {
    files::take_dentry(probe, follow!(beside, path_mount as u64), dentry);
    let named = files::check_file(probe, op, rules, also);
    if also & also::REPORT != 0 {
        files::note_change(probe, false);
    }
    named
}

#[inline(always)]
fn entry(ctx: &LsmContext, op: FileOp) -> i32 {
    decide(runtime::acting(), |probe| {
        _ = check_entry(probe, ctx.arg(0), ctx.arg(1), op, u64::MAX, ENFORCE)
    })
}

#[lsm(hook = "file_open")]
pub fn file_open(ctx: LsmContext) -> i32 {
    // Where the BPF LSM is not enabled, these programs attach and never run. This one is attached last.
    let epoch = kernel::setting(&epoch::EPOCH);
    if let Some(control) = CONTROL.find(&0).filter(|control| control.lsm_ran.get() < epoch) {
        control.lsm_ran.set(epoch);
    }
    let file: u64 = ctx.arg(0);
    decide(runtime::acting(), |probe| {
        // Before 6.5, overlayfs also opens the underlying file, under the same path but with another inode.
        let beneath = follow!(file, file_inode as u64)
            != follow!(place!(file, file_path), path_dentry, dentry_inode as u64);
        if !beneath
            && follow!(file, file_flags as u32) & OPENED_FOR_EXEC == 0
            && let Some(op) = files::fetch_file(probe, file, 0)
            && files::take_file(probe, 0)
        {
            probe.scratch.walk.of_open.set(files::tag_of_open(probe, file));
            files::check_file(probe, op, u64::MAX, also::REFUSE);
            if !probe.stopped() && losses::of_open(probe, 0) == Some(Loss::Contents) {
                losses::check_before(probe);
            }
        }
    })
}

#[lsm(hook = "path_mknod")]
pub fn path_mknod(ctx: LsmContext) -> i32 {
    // An open that makes a file comes here first, and is counted and reported when it comes to `file_open`.
    let opens = matches!(ctx.arg::<u64>(2) as u16 & S_IFMT, 0 | S_IFREG);
    let also = if opens { also::REFUSE | also::UNCOUNTED } else { ENFORCE };
    decide(runtime::acting(), |probe| {
        _ = check_entry(probe, ctx.arg(0), ctx.arg(1), FileOp::Create, u64::MAX, also)
    })
}

#[lsm(hook = "path_mkdir")]
pub fn path_mkdir(ctx: LsmContext) -> i32 {
    entry(&ctx, FileOp::MakeFolder)
}

#[lsm(hook = "path_symlink")]
pub fn path_symlink(ctx: LsmContext) -> i32 {
    entry(&ctx, FileOp::Create)
}

#[lsm(hook = "path_unlink")]
pub fn path_unlink(ctx: LsmContext) -> i32 {
    entry(&ctx, FileOp::Delete)
}

#[lsm(hook = "path_rmdir")]
pub fn path_rmdir(ctx: LsmContext) -> i32 {
    entry(&ctx, FileOp::Delete)
}

#[lsm(hook = "path_truncate")]
pub fn path_truncate(ctx: LsmContext) -> i32 {
    let path: u64 = ctx.arg(0);
    // Before 6.2 this hook also follows each truncating open, which has been evaluated already.
    decide(runtime::acting().filter(|_| arch::current_call() == arch::SYS_TRUNCATE), |probe| {
        check_entry(
            probe,
            path,
            follow!(path, path_dentry as u64),
            FileOp::Write,
            u64::MAX,
            ENFORCE,
        );
        if !probe.stopped() && losses::may_overwrite(probe) {
            losses::check_before(probe);
        }
    })
}

#[lsm(hook = "path_link")]
pub fn path_link(ctx: LsmContext) -> i32 {
    decide(runtime::acting(), |probe| {
        let named = check_entry(probe, ctx.arg(1), ctx.arg(0), FileOp::LinkFrom, u64::MAX, ENFORCE);
        if !probe.stopped() {
            check_entry(probe, ctx.arg(1), ctx.arg(2), FileOp::Create, !named, ENFORCE);
        }
    })
}

#[lsm(hook = "path_rename")]
pub fn path_rename(ctx: LsmContext) -> i32 {
    decide(runtime::acting(), |probe| {
        let named =
            check_entry(probe, ctx.arg(0), ctx.arg(1), FileOp::RenameFrom, u64::MAX, ENFORCE);
        let exchanges = ctx.arg::<u64>(4) & RENAME_EXCHANGE != 0;
        // This comes first, since the rename makes the path the sandbox's own.
        if !probe.stopped() && !exchanges && losses::may_overwrite(probe) {
            files::take_dentry(probe, follow!(ctx.arg(2), path_mount as u64), ctx.arg(3));
            if losses::is_regular(probe) {
                losses::check_before(probe);
            }
        }
        if !probe.stopped() {
            let op = if exchanges { FileOp::RenameFrom } else { FileOp::RenameTo };
            check_entry(probe, ctx.arg(2), ctx.arg(3), op, !named, ENFORCE);
        }
    })
}

#[lsm(hook = "bprm_check_security")]
pub fn bprm_check_security(ctx: LsmContext) -> i32 {
    let exec: u64 = ctx.arg(0);
    decide(sandbox::current().filter(|slot| runtime::starts_workload(slot)), |probe| {
        // For a script this runs again, with its interpreter as the file.
        let name = follow!(exec, exec_name as u64);
        let name = if name == follow!(exec, exec_interpreter as u64) { name } else { 0 };
        // Allow-lists apply to the interpreter, as on the portable tier, which never sees a script's own file.
        let is_script = follow!(exec, exec_head as u16) == u16::from_ne_bytes(*b"#!");
        let policy = probe.matcher.policy;
        let rules =
            policy.deny & if is_script { policy.by_op[FileOp::RunAs as usize] } else { u64::MAX };
        files::run_program(probe, follow!(exec, exec_file as u64), name, rules, also::REFUSE);
    })
}
