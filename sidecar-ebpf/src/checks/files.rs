//! Evaluates and reports file operations, for the tracepoints and the LSM hooks alike.

use sidecar_common::bounded::at;
use sidecar_common::event::flag;
use sidecar_common::net::Address;
use sidecar_common::policy::{FileOp, PROVISIONAL};
use sidecar_common::slot::{Allowance, Counter, mode};
use sidecar_common::{header, host_files, mix};

use crate::abi::{FMODE_WRITE, O_TRUNC};
use crate::arch::O_DIRECTORY;
use crate::checks::{commands, credentials};
use crate::epoch;
use crate::kernel::{self, OFFSETS, Pointer, Snapshot, follow, identity, place};
use crate::maps::{CONTROL, Find};
use crate::path::{CURRENT_FOLDER, PATH_MAX, private_mount};
use crate::probe::{Probe, Timing};
use crate::task::sandbox;

const FILES_A_SECOND: u16 = 64;
const FOLDERS_A_SECOND: u16 = 2048;

const FMODE_READ: u32 = 1;
const FMODE_CREATED: u32 = 1 << 20;
const O_PATH: u32 = 0o10000000;
/// `MNT_NS_INTERNAL`: the mount of pipes, of sockets, or of an overlay's own layers.
const INTERNAL_MOUNT: u64 = -22i64 as u64;

/// What to do with a file operation, besides evaluating it.
pub mod also {
    /// Send it to the daemon, unless it is a repeat.
    pub const REPORT: u32 = 1;
    /// It is an open, and is counted as sent or dropped.
    pub const OPEN: u32 = 2;
    /// Refuse it, if a rule denies it, and do not kill.
    pub const REFUSE: u32 = 4;
    /// Another hook counts it as a hit.
    pub const UNCOUNTED: u32 = 8;
}

/// How the open `file` was opened, if that can read or change it. `flags` adds to those that the file keeps.
#[inline(always)]
fn opened_as(file: &Snapshot, flags: u32) -> Option<FileOp> {
    let mode = file.number(kernel::setting(&OFFSETS.file_mode));
    let flags = file.number(kernel::setting(&OFFSETS.file_flags)) | flags;
    let writes = mode & FMODE_WRITE != 0 || flags & O_TRUNC != 0;
    Some(match () {
        () if flags & O_PATH != 0 => return None,
        () if mode & FMODE_CREATED != 0 => FileOp::Create,
        () if writes && mode & FMODE_READ != 0 && flags & O_TRUNC == 0 => FileOp::Update,
        () if writes => FileOp::Write,
        () if flags & O_DIRECTORY != 0 => FileOp::Reach,
        () => FileOp::Read,
    })
}

/// Fetches an open file, and says how it was opened, if that can read or change it.
#[inline(always)]
pub fn fetch_file(probe: &Probe, file: u64, flags: u32) -> Option<FileOp> {
    probe.scratch.walk.file.take(file, kernel::offsets().file_extent());
    opened_as(&probe.scratch.walk.file, flags)
}

/// Tells the open of the fetched `file` from others. The memory of a `struct file` is soon used again.
#[inline(always)]
pub fn tag_of_open(probe: &Probe, file: u64) -> u64 {
    let (mount, dentry) = probe.scratch.walk.fetched_path();
    // To an LSM hook's verifier the address is a pointer, which cannot be multiplied until it has been through a map.
    probe.scratch.found.set(file);
    (mix(mix(mix(probe.scratch.found.get()) ^ kernel::current_task()) ^ mount) ^ dentry) | 1
}

/// Makes the fetched file the event's file. False if it has no path in any mount namespace.
///
/// If `file_open` has just walked its path in this scratch buffer, and marked that with `tag`, it is not walked again.
#[inline(never)]
pub fn take_file(probe: &Probe, tag: u64) -> bool {
    let walk = &probe.scratch.walk;
    let (mount, dentry) = walk.fetched_path();
    header!(probe.context(), cookie).set(dentry);
    if tag == 0 || walk.of_open.get() != tag {
        walk.climb_by::<3>(mount, dentry);
    }
    walk.of_open.set(0);
    walk.make_text(probe.context());
    !walk.stayed_on(mount)
        || follow!(private_mount(mount), mount_namespace as u64) != INTERNAL_MOUNT
}

/// Makes `dentry` on `mount` the event's file.
#[inline(always)]
pub fn take_dentry(probe: &Probe, mount: u64, dentry: u64) {
    let walk = &probe.scratch.walk;
    walk.climb(mount, dentry);
    walk.make_text(probe.context());
    header!(probe.context(), cookie).set(dentry);
}

/// Evaluates `op` on the path in the context's text against `rules`, and returns the rules that matched the path.
#[inline(never)]
pub fn check_file(probe: &Probe, op: FileOp, rules: u64, also: u32) -> u64 {
    let (context, matcher) = (probe.context(), &probe.matcher);
    header!(context, detail).set(op as u8);
    // What follows has many branches. Values that are read back from memory do not multiply them for the verifier.
    probe.scratch.arguments[7].set(also.into());
    let also = |what: u32| probe.scratch.arguments[7].get() as u32 & what != 0;

    let named = matcher.file_rules(rules) | host_files::rules(matcher, rules);
    if context.foreign_only.get() != 0 || sends_every_file(probe) {
        identify(probe);
    }
    if also(also::REPORT) {
        matcher.credit();
        host_files::note(matcher);
        if is_new(probe, also(also::OPEN)) {
            describe(probe);
            if header!(context, detail).get() == FileOp::Run as u8 {
                probe.add_arguments();
                add_cwd(probe);
            }
            // While a loop is suspected, the daemon reads a command's script before that can be deleted. A first
            // program may be held until the daemon knows its process.
            let wake = header!(context, cwd).get() != 0
                && matcher.slot.config.changed_since.get() | u64::from(matcher.slot.cut.get()) != 0;
            let is_sent = probe.offer(wake);
            header!(context, cwd).set(0);
            let counter = match (is_sent, also(also::OPEN)) {
                (true, true) => Some(Counter::OpensSent),
                (false, true) => Some(Counter::OpensDropped),
                (false, false) => Some(Counter::EventsDropped),
                (true, false) => None,
            };
            if let Some(counter) = counter {
                sandbox::count(matcher.slot, counter, 1);
            }
        }
    }
    if named != 0 {
        describe(probe);
        let rules = weigh(probe, host_files::narrow(matcher, matcher.narrow(named)));
        let acting = matcher.acting(rules, !also(also::UNCOUNTED));
        if acting != 0 && (!also(also::UNCOUNTED) || probe.denies(acting)) {
            probe.add_arguments();
            probe.conclude::<true>(
                acting,
                if also(also::REFUSE) { Timing::Before } else { Timing::After },
            );
        }
    }
    named & !context.foreign_only.get()
}

/// Adds the identity of the context's file, if it has been resolved, and has the matcher check its origin.
#[inline(never)]
fn identify(probe: &Probe) {
    let context = probe.context();
    let inode = follow!(header!(context, cookie).get(), dentry_inode as u64);
    // A rename's target may still be the file that it replaces.
    let is_known = inode != 0 && header!(context, detail).get() != FileOp::RenameTo as u8;
    header!(context, address).set(Address(if is_known { identity(inode) } else { 0 }, 0));
    if context.foreign_only.get() != 0 {
        probe.matcher.check_origin();
    }
}

/// Starts to track the file if it is a credential, and filters `rules` by its origin and the kind of operation.
#[inline(always)]
fn weigh(probe: &Probe, rules: u64) -> u64 {
    let policy = probe.matcher.policy;
    if rules & (policy.lenient | policy.credentials) != 0 {
        probe.add_name();
        probe.add_arguments();
        if rules & policy.credentials != 0 {
            credentials::follow_credential(probe, rules);
        }
    }
    probe.matcher.weigh(rules)
}

/// Evaluates a program by its resolved path, and then by the name that it was started by, if that is given.
#[inline(always)]
pub fn run_program(probe: &Probe, file: u64, name: u64, rules: u64, also: u32) {
    let path = place!(file, file_path);
    take_dentry(probe, follow!(path, path_mount as u64), follow!(path, path_dentry as u64));
    let rules = rules & !check_file(probe, FileOp::Run, rules, also);
    let wanted =
        rules & probe.matcher.policy.by_op[FileOp::RunAs as usize] != 0 || sends_every_file(probe);
    if name != 0 && wanted && !probe.stopped() {
        probe.scratch.walk.resolve_string(
            probe.context(),
            CURRENT_FOLDER,
            Pointer::Kernel(name),
            PATH_MAX,
        );
        probe.flag(flag::UNRESOLVED);
        check_file(probe, FileOp::RunAs, rules, also);
    }
}

/// Adds the time, the process and its current folder to the event.
#[inline(always)]
pub fn describe(probe: &Probe) {
    probe.stamp();
    probe.name_process();
    probe.scratch.walk.note_current_folder(probe.context());
}

/// Adds the current folder, which [`describe`] has just walked, after the arguments.
#[inline(always)]
fn add_cwd(probe: &Probe) {
    let context = probe.context();
    let lengths = [header!(context, text), header!(context, program), header!(context, arguments)];
    let position = lengths.iter().map(|length| u32::from(length.get())).sum();
    header!(context, cwd).set(probe.scratch.walk.deliver(context, position));
}

/// Reports the operation that [`check_file`] has evaluated to its command, if it is a change and was not refused.
#[inline(always)]
pub fn note_change(probe: &Probe, is_open: bool) {
    let context = probe.context();
    let op = header!(context, detail).get();
    let is_change = op >= FileOp::Update as u8 && op <= FileOp::RenameTo as u8;
    if is_change
        && op != FileOp::LinkFrom as u8
        && header!(context, flags).get() & flag::REFUSED == 0
    {
        commands::report_change(probe, is_open);
    }
}

/// Whether the daemon wants every operation: to record it, or to evaluate it once it knows the rules.
#[inline(always)]
pub fn sends_every_file(probe: &Probe) -> bool {
    u32::from(header!(probe.context(), policy).get()) == PROVISIONAL
        || probe.matcher.slot.config.has(mode::EVERY_FILE)
}

/// Whether to send the event to the daemon, which wants each exec, each new folder, and a sample of the opens.
#[inline(never)]
fn is_new(probe: &Probe, open: bool) -> bool {
    let (context, slot) = (probe.context(), probe.matcher.slot);
    let op = header!(context, detail).get();
    if op == FileOp::Run as u8 || sends_every_file(probe) {
        return true;
    }
    // The daemon's last heartbeat is near enough, and reading the clock would cost a tenth of an open.
    let now = CONTROL.find(&0).map_or(0, |control| control.last_beat.get());
    // `None` if the key was seen lately, and otherwise whether the rate limit lets it through.
    let unseen = |key: u64, allowance: &Allowance, most: u16| {
        let hash = mix(key ^ u64::from(op));
        let (mark, tag) = (at(&slot.seen, (hash >> 55) as u32), (hash >> 39) as u16 | 1);
        if mark.get() == tag {
            return None;
        }
        let allowed = allowance.take(now, most);
        if allowed {
            mark.set(tag);
        }
        Some(allowed)
    };
    if op == FileOp::RunAs as u8 {
        return false;
    }
    let folder = unseen(!probe.scratch.walk.folder.get(), &slot.new_folders, FOLDERS_A_SECOND);
    if !open {
        return folder == Some(true);
    }
    // A file is reported again every few seconds, so that files read in a loop stay among the recent opens.
    let period = now >> 32 << 8;
    let file = unseen(header!(context, cookie).get() ^ period, &slot.new_files, FILES_A_SECOND);
    if file == Some(false) && folder != Some(true) {
        sandbox::count(slot, Counter::OpensShed, 1);
    }
    folder == Some(true) || file == Some(true)
}

/// The rules that the tracepoints apply to execs. LSM hooks, if active, have already applied the deny rules, except to
/// a sandbox's held first program, whose rules may have arrived after those hooks ran.
#[inline(always)]
pub fn program_rules(probe: &Probe) -> u64 {
    let slot = probe.matcher.slot;
    let is_first = slot.config.has(mode::START_CUT) && slot.cut.get() != 0;
    if epoch::has_lsm() && !is_first { !probe.matcher.policy.deny } else { u64::MAX }
}

/// The rules that the tracepoints apply to file operations: none if the LSM hooks are active.
#[inline(always)]
pub fn portable_rules() -> u64 {
    if epoch::has_lsm() { 0 } else { u64::MAX }
}
