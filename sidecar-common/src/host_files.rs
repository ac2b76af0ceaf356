//! Tells the host's files from those that a sandbox made, for the rules whose scope is `host` or `host_outside_work`.

use crate::bounded::{at, repeat};
use crate::event::flag;
use crate::matcher::Matcher;
use crate::policy::{FileOp, folder};
use crate::slot::mode;
use crate::{HASH_START, hash_step, header};

/// Whether the sandbox can reach any file of the host's.
#[inline(always)]
fn reaches_host(matcher: &Matcher<'_>) -> bool {
    let config = &matcher.slot.config;
    config.host_count.get() | (config.flags.get() & (mode::ON_HOST | mode::UNPLACED)) != 0
}

/// The rules that can be hit by `op` in this sandbox, wherever the file lies.
#[inline(always)]
pub fn rules_for(matcher: &Matcher<'_>, op: FileOp) -> u64 {
    let rules = matcher.policy.by_op[op as usize];
    if reaches_host(matcher) { rules } else { rules & !matcher.policy.host_files }
}

/// Those of `rules` with a host scope that match the context's operation, on a file of the host's.
///
/// [`settle`] filters them further.
#[inline(always)]
pub fn rules(matcher: &Matcher<'_>, rules: u64) -> u64 {
    let op = header!(matcher.context, detail).get();
    if op < FileOp::Delete as u8 { 0 } else { match_path(matcher, rules) }
}

#[inline(never)]
fn match_path(matcher: &Matcher<'_>, rules: u64) -> u64 {
    let Matcher { policy, context, slot, .. } = *matcher;
    let op = || header!(context, detail).get();
    let found = &context.origin.rules;
    found.set(rules & policy.host_files & at(&policy.by_op, op().into()));
    if found.get() == 0 || !reaches_host(matcher) || is_headless(matcher) {
        return 0;
    }
    let mut named = matcher.run(&policy.host_paths, 0, header!(context, text).get().into());
    if op() == FileOp::RenameFrom as u8 || op() == FileOp::Clear as u8 {
        named |= context.above.get();
    }
    found.update(|rules| rules & named);
    if found.get() == 0 {
        return 0;
    }
    matcher.place();
    found.update(|rules| rules & in_scope(matcher));
    if found.get() == 0 {
        return 0;
    }
    trace(matcher);
    // Only a folder tells whose a deleted file is: a pack that git has just written holds the host's history.
    let is_own = context.origin.own_folder.get() != 0
        || op() == FileOp::Overwrite as u8 && slot.made.has_file(context.origin.path.get());
    if is_own { 0 } else { found.get() }
}

/// Filters `rules`, which an operation has hit, by the folders in which a sandbox on the host works.
///
/// The context must hold the process's current folder.
#[inline(always)]
pub fn narrow(matcher: &Matcher<'_>, rules: u64) -> u64 {
    let Matcher { policy, context, slot, .. } = *matcher;
    if rules & policy.host_outside_work == 0 || !slot.config.has(mode::ON_HOST) {
        return rules;
    }
    let current = u32::from(header!(context, current_folder).get());
    let length = current.max(context.origin.start_folder.get());
    let is_work = length > 1 && matcher.run(&policy.folders, 0, length) & folder::NEVER_WORK == 0;
    if is_work { rules & !policy.host_outside_work } else { rules }
}

/// Makes an overwritten file the sandbox's own, so that it counts once. `rules` are those that it has hit.
#[inline(always)]
pub fn settle(matcher: &Matcher<'_>, rules: u64) {
    let Matcher { policy, context, slot, .. } = *matcher;
    // A file that a denial has saved is still the host's.
    if header!(context, detail).get() == FileOp::Overwrite as u8
        && rules & policy.host_files != 0
        && rules & policy.deny == 0
    {
        slot.made.add_file(context.origin.path.get());
    }
}

/// Remembers the file or folder that the context's operation makes or moves, if a rule could take it for the host's.
#[inline(always)]
pub fn note(matcher: &Matcher<'_>) {
    const NAMING: u32 = 1 << FileOp::Create as u8
        | 1 << FileOp::MakeFolder as u8
        | 1 << FileOp::RenameFrom as u8
        | 1 << FileOp::RenameTo as u8;
    if NAMING.wrapping_shr(header!(matcher.context, detail).get().into()) & 1 != 0 {
        remember(matcher);
    }
}

#[inline(never)]
fn remember(matcher: &Matcher<'_>) {
    let Matcher { policy, context, slot, .. } = *matcher;
    let (origin, is) = (&context.origin, |op| header!(context, detail).get() == op as u8);
    // Until the sandbox's mounts and rules are known, anything that it makes may matter.
    let is_unplaced = || slot.config.has(mode::UNPLACED);
    if is(FileOp::RenameFrom) {
        origin.moves_own.set(0);
    }
    if !reaches_host(matcher) || is_headless(matcher) || policy.host_files == 0 && !is_unplaced() {
        return;
    }
    matcher.place();
    origin.rules.set(if is_unplaced() { u64::MAX } else { in_scope(matcher) });
    if is(FileOp::Create) && !is_unplaced() {
        origin.rules.update(|rules| rules & policy.by_op[FileOp::Overwrite as usize]);
    }
    if origin.rules.get() == 0 {
        return;
    }
    trace(matcher);
    if is(FileOp::RenameFrom) {
        return origin.moves_own.set(origin.own_folder.get());
    }
    if origin.own_folder.get() == 0 {
        // What no rule can match, such as a build tree, takes up no room.
        matcher.run(&policy.host_paths, 0, header!(context, text).get().into());
        let matters = |rules: u64| rules & origin.rules.get() != 0 || is_unplaced();
        if matters(context.matches.get() & policy.by_op[FileOp::Overwrite as usize]) {
            slot.made.add_file(origin.path.get());
        }
        let is_folder =
            is(FileOp::MakeFolder) || is(FileOp::RenameTo) && origin.moves_own.get() != 0;
        if !is_folder || !matters(context.reaches.get()) {
            return;
        }
        origin.own_folder.set(origin.path.get());
    }
    // Adding a known folder again keeps it among the latest.
    slot.made.folders.add(origin.own_folder.get());
}

#[inline(always)]
fn is_headless(matcher: &Matcher<'_>) -> bool {
    header!(matcher.context, flags).get() & flag::HEADLESS != 0
}

/// The rules with a host scope that cover the place which [`Matcher::place`] has found.
#[inline(always)]
fn in_scope(matcher: &Matcher<'_>) -> u64 {
    let Matcher { policy, context, slot, .. } = *matcher;
    if context.on_host.get() == 0 && !slot.config.has(mode::ON_HOST) {
        0
    } else if context.in_work.get() == 0 {
        policy.host_files
    } else {
        policy.host_files & !policy.host_outside_work
    }
}

/// Hashes the path, and looks along it for a folder that the sandbox made, and for the one in which it started.
#[inline(always)]
fn trace(matcher: &Matcher<'_>) {
    let Matcher { context, slot, .. } = *matcher;
    let origin = &context.origin;
    origin.path.set(HASH_START);
    origin.own_folder.set(0);
    origin.start_folder.set(0);
    repeat(u32::from(header!(context, text).get()) + 1, move |position| {
        let origin = &context.origin;
        let is_end = position == header!(context, text).get().into();
        let byte = context.data.at(position).get();
        if !is_end && byte != b'/' {
            origin.path.update(|hash| hash_step(hash, byte));
            return true;
        }
        let folder = origin.path.get();
        if !is_end {
            origin.path.set(hash_step(folder, b'/'));
        }
        if folder == slot.config.start_folder.get().0 {
            origin.start_folder.set(position);
        }
        if position != 0 && origin.own_folder.get() == 0 {
            origin.own_folder.set(folder.wrapping_mul(slot.made.folders.has(folder)));
        }
        true
    });
}
