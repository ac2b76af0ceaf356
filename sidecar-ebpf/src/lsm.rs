//! The LSM tier: file acts are judged before they happen, by their resolved paths, whoever makes them.

use aya_ebpf::macros::lsm;
use aya_ebpf::programs::LsmContext;
use sidecar_common::event::kind;
use sidecar_common::policy::Touch;
use sidecar_common::slot::Slot;

use crate::files::also;
use crate::job::{Job, with_untimed_job};
use crate::kernel::{follow, place};
use crate::maps::{CONTROL, Find};
use crate::{processes, sandbox};

const EPERM: i32 = 1;
const OPENED_FOR_EXEC: u32 = 0x20;
const S_IFMT: u64 = 0o170000;
const S_IFREG: u64 = 0o100000;
const RENAME_EXCHANGE: u64 = 2;
const JUDGE: u32 = also::REFUSE | also::REPORT;

/// Whether these hooks judge file acts in the tracepoints' place.
#[inline(always)]
pub fn is_active() -> bool {
    CONTROL.find(&0).is_some_and(|control| control.reign.get() & 1 != 0)
}

#[inline(always)]
fn decide(slot: Option<&'static Slot>, body: impl FnOnce(&Job)) -> i32 {
    let refused = slot.and_then(|slot| {
        with_untimed_job(slot, kind::FILE, |job| {
            body(job);
            job.stopped()
        })
    });
    // The verifier must see that the result is 0 or an error. It loses track of a negation, and not of a branch.
    if sidecar_common::bounded::opaque(u64::from(refused == Some(true))) == 0 { 0 } else { -EPERM }
}

impl Job {
    /// Judges an act on `dentry`, which is on the same mount as the `struct path` at `beside`.
    #[inline(always)]
    fn touch_entry(&self, beside: u64, dentry: u64, touch: Touch, rules: u64, also: u32) -> u64 {
        self.take_dentry(follow!(beside, path_mount as u64), dentry);
        self.touch(touch, rules, also)
    }
}

#[inline(always)]
fn entry(context: &LsmContext, touch: Touch) -> i32 {
    decide(sandbox::acting(), |job| {
        _ = job.touch_entry(context.arg(0), context.arg(1), touch, u64::MAX, JUDGE)
    })
}

#[lsm(hook = "file_open")]
pub fn file_open(context: LsmContext) -> i32 {
    // Where the BPF LSM is not enabled, these programs attach and never run. This one is attached last.
    let epoch = crate::kernel::setting(&sandbox::EPOCH);
    if let Some(control) = CONTROL.find(&0).filter(|control| control.lsm_ran.get() < epoch) {
        control.lsm_ran.set(epoch);
    }
    let file: u64 = context.arg(0);
    decide(sandbox::acting(), |job| {
        // Before 6.5, overlayfs opens the file beneath one of its own under the same path, but with another inode.
        let beneath = follow!(file, file_inode as u64)
            != follow!(place!(file, file_path), path_dentry, dentry_inode as u64);
        if !beneath
            && follow!(file, file_flags as u32) & OPENED_FOR_EXEC == 0
            && let Some(touch) = job.fetch_file(file, 0)
            && job.take_file()
        {
            job.touch(touch, u64::MAX, also::REFUSE);
        }
    })
}

#[lsm(hook = "path_mknod")]
pub fn path_mknod(context: LsmContext) -> i32 {
    // An open that makes a file comes here first, and is counted and reported when it comes to `file_open`.
    let opens = matches!(context.arg::<u64>(2) & S_IFMT, 0 | S_IFREG);
    let also = if opens { also::REFUSE | also::UNCOUNTED } else { JUDGE };
    decide(sandbox::acting(), |job| {
        _ = job.touch_entry(context.arg(0), context.arg(1), Touch::Create, u64::MAX, also)
    })
}

#[lsm(hook = "path_mkdir")]
pub fn path_mkdir(context: LsmContext) -> i32 {
    entry(&context, Touch::Create)
}

#[lsm(hook = "path_symlink")]
pub fn path_symlink(context: LsmContext) -> i32 {
    entry(&context, Touch::Create)
}

#[lsm(hook = "path_unlink")]
pub fn path_unlink(context: LsmContext) -> i32 {
    entry(&context, Touch::Delete)
}

#[lsm(hook = "path_rmdir")]
pub fn path_rmdir(context: LsmContext) -> i32 {
    entry(&context, Touch::Delete)
}

#[lsm(hook = "path_truncate")]
pub fn path_truncate(context: LsmContext) -> i32 {
    let path: u64 = context.arg(0);
    // Before 6.2 this hook also follows each truncating open, which has been judged already.
    decide(sandbox::acting().filter(|_| crate::syscalls::in_truncate()), |job| {
        job.touch_entry(path, follow!(path, path_dentry as u64), Touch::Write, u64::MAX, JUDGE);
    })
}

#[lsm(hook = "path_link")]
pub fn path_link(context: LsmContext) -> i32 {
    decide(sandbox::acting(), |job| {
        let named =
            job.touch_entry(context.arg(1), context.arg(0), Touch::LinkFrom, u64::MAX, JUDGE);
        if !job.stopped() {
            job.touch_entry(context.arg(1), context.arg(2), Touch::Create, !named, JUDGE);
        }
    })
}

#[lsm(hook = "path_rename")]
pub fn path_rename(context: LsmContext) -> i32 {
    decide(sandbox::acting(), |job| {
        let named =
            job.touch_entry(context.arg(0), context.arg(1), Touch::RenameFrom, u64::MAX, JUDGE);
        if !job.stopped() {
            let touch = if context.arg::<u64>(4) & RENAME_EXCHANGE == 0 {
                Touch::RenameTo
            } else {
                Touch::RenameFrom
            };
            job.touch_entry(context.arg(2), context.arg(3), touch, !named, JUDGE);
        }
    })
}

#[lsm(hook = "bprm_check_security")]
pub fn bprm_check_security(context: LsmContext) -> i32 {
    let exec: u64 = context.arg(0);
    decide(sandbox::current().filter(|slot| processes::starts_workload(slot)), |job| {
        // For a script this runs again, with its interpreter as the file.
        let name = follow!(exec, exec_name as u64);
        let name = if name == follow!(exec, exec_interpreter as u64) { name } else { 0 };
        // An allow-list is about the interpreter, as on the portable tier, which never sees a script's own file.
        let is_script = follow!(exec, exec_head as u16) == u16::from_ne_bytes(*b"#!");
        let policy = job.judge.policy;
        let rules =
            policy.deny & if is_script { policy.by_touch[Touch::RunAs as usize] } else { u64::MAX };
        job.run_program(follow!(exec, exec_file as u64), name, rules, also::REFUSE);
    })
}
