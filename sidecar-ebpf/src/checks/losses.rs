//! Evaluates the losses that a file operation implies: a file's contents, or a folder that `rm` has opened.
//!
//! Each is a second event on the path in the context's text, beside the open, the truncation or the rename.

use sidecar_common::bounded::at;
use sidecar_common::kinds::NAME_START;
use sidecar_common::policy::FileOp;
use sidecar_common::slot::Counter;
use sidecar_common::{Shared, header, host_files, mix};

use crate::abi::{O_TRUNC, S_IFMT, S_IFREG};
use crate::checks::files;
use crate::kernel::{self, OFFSETS, follow};
use crate::probe::{Probe, Timing};
use crate::task::sandbox;

const O_APPEND: u32 = 0o2000;
const O_NONBLOCK: u32 = 0o4000;
const O_TMPFILE: u32 = 0o20000000;
/// How many opens and `stat`s are looked at after a rename that may have replaced a file.
const LOOKS: u32 = 1024;

/// What is lost.
#[derive(Clone, Copy, PartialEq)]
pub enum Loss {
    /// A file's contents.
    Contents = 1,
    /// The same, unless the operation is refused.
    Coming,
    /// All that is in a folder.
    Folder,
    /// The file that a rename has replaced, if there was one. The kernel leaves no trace of it.
    Possible,
    /// The same, where the sandbox had lately found a file.
    Replaced,
}

/// The loss that the open of the fetched file implies, if it implies one. `flags` adds to those that the file keeps.
#[inline(always)]
pub fn of_open(probe: &Probe, flags: u32) -> Option<Loss> {
    let op = header!(probe.context(), detail).get();
    if op == FileOp::Write as u8 {
        let flags = open_flags(probe) | flags;
        // `touch` and `truncate` open without blocking, and write nothing.
        let writes_over = flags & O_TRUNC != 0 || flags & (O_APPEND | O_NONBLOCK) == 0;
        (writes_over && may_overwrite(probe) && has_name(probe) && is_regular(probe))
            .then_some(Loss::Contents)
    } else if op == FileOp::Reach as u8 {
        (host_files::rules_for(&probe.matcher, FileOp::Clear) != 0 && is_rm(probe))
            .then_some(Loss::Folder)
    } else {
        None
    }
}

#[inline(always)]
fn open_flags(probe: &Probe) -> u32 {
    probe.scratch.walk.file.number(kernel::setting(&OFFSETS.file_flags))
}

/// Whether the fetched file was opened by its name. `O_TMPFILE` makes a file without saying so in its mode.
#[inline(always)]
pub fn has_name(probe: &Probe) -> bool {
    open_flags(probe) & O_TMPFILE == 0
}

/// Whether a rule or the daemon cares for overwrites in this sandbox.
#[inline(always)]
pub fn may_overwrite(probe: &Probe) -> bool {
    host_files::rules_for(&probe.matcher, FileOp::Overwrite) != 0 || files::sends_every_file(probe)
}

/// Whether the context's file, which must have been resolved, is a regular one.
#[inline(always)]
pub fn is_regular(probe: &Probe) -> bool {
    let dentry = header!(probe.context(), cookie).get();
    follow!(dentry, dentry_inode, inode_mode as u16) & S_IFMT == S_IFREG
}

/// Whether the current process is `rm`, which opens a folder only to delete all that is in it.
#[inline(always)]
fn is_rm(probe: &Probe) -> bool {
    probe.add_name();
    let context = probe.context();
    let byte = |offset: u32| context.data.at(NAME_START + offset).get();
    context.name_length.get() == 2 && byte(0) == b'r' && byte(1) == b'm'
}

/// Leaves `loss` for [`check_deferred`]. The verifier follows each call of [`check`] anew, so syscalls share one.
#[inline(always)]
pub fn defer(probe: &Probe, loss: Loss) {
    probe.scratch.loss.set(loss as u64);
}

/// Evaluates the loss that the syscall has left, if it has left one.
#[inline(always)]
pub fn check_deferred(probe: &Probe) {
    if probe.scratch.loss.get() != 0 {
        evaluate(probe);
    }
}

/// Evaluates an overwrite that has yet to happen, of the path in the context's text.
#[inline(always)]
pub fn check_before(probe: &Probe) {
    defer(probe, Loss::Coming);
    evaluate(probe);
}

#[inline(always)]
fn evaluate(probe: &Probe) {
    check(probe);
    probe.scratch.loss.set(0);
}

#[inline(never)]
fn check(probe: &Probe) {
    let (context, matcher) = (probe.context(), &probe.matcher);
    // Values that are read back from memory do not multiply the verifier's branches.
    let is = |loss: Loss| probe.scratch.loss.get() == loss as u64;
    header!(context, detail)
        .set(if is(Loss::Folder) { FileOp::Clear } else { FileOp::Overwrite } as u8);
    if is(Loss::Possible) && was_found(probe) {
        defer(probe, Loss::Replaced);
    }
    if files::sends_every_file(probe) {
        files::describe(probe);
        keep_looking(probe);
        if !is(Loss::Possible) && !probe.offer(false) {
            sandbox::count(matcher.slot, Counter::EventsDropped, 1);
        }
    }
    let named = matcher.file_rules(u64::MAX) | host_files::rules(matcher, u64::MAX);
    if named == 0 {
        return;
    }
    files::describe(probe);
    probe.add_name();
    probe.add_arguments();
    let rules = matcher.spare_upkeep(host_files::narrow(matcher, matcher.narrow(named)));
    if rules != 0 {
        keep_looking(probe);
    }
    if is(Loss::Possible) {
        return;
    }
    host_files::settle(matcher, rules);
    let acting = matcher.acting(rules, true);
    if acting != 0 {
        probe.conclude::<true>(
            acting,
            if is(Loss::Coming) { Timing::Before } else { Timing::After },
        );
    }
}

/// Has the next opens and `stat`s noted, if the loss is a rename's. Other work then never pays for that.
#[inline(always)]
fn keep_looking(probe: &Probe) {
    if probe.scratch.loss.get() >= Loss::Possible as u64 {
        probe.matcher.slot.looks_left.set(LOOKS);
    }
}

/// The place for the context's path among those that were found lately, and its tag there.
#[inline(always)]
fn finding(probe: &Probe) -> (&Shared<u32>, u32) {
    probe.matcher.hash_path();
    let hash = mix(probe.context().hash.get());
    (at(&probe.matcher.slot.found, (hash >> 48) as u32), (hash >> 16) as u32 | 1)
}

/// Notes that the sandbox has found a file at the context's path, by an open or a `stat`.
#[inline(never)]
pub fn note_found(probe: &Probe) {
    probe.matcher.slot.looks_left.update(|left| left.saturating_sub(1));
    let (place, tag) = finding(probe);
    place.set(tag);
}

#[inline(always)]
fn was_found(probe: &Probe) -> bool {
    let (place, tag) = finding(probe);
    place.get() == tag
}
