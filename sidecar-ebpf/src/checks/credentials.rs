//! Tracks a credential from the general-purpose tool that read it, through pipes and copies, to one that sends it.
//!
//! Each step is marked before the data can move on, so the network is cut before the first byte has left.

use sidecar_common::bounded::repeat;
use sidecar_common::event::kind;
use sidecar_common::header;
use sidecar_common::kinds::{file_kind, role};
use sidecar_common::net::{Address, DNS_PORT};
use sidecar_common::policy::FileOp;
use sidecar_common::slot::{Counter, Slot, mode};
use sidecar_common::taint::{FOLLOW_TIME, MAX_PATH, mark, process_key};

use crate::abi::{AF_INET, AF_INET6, AF_UNIX, FMODE_WRITE, S_IFIFO, S_IFMT, S_IFREG, S_IFSOCK};
use crate::kernel::{self, OFFSETS, Pointer, follow, identity, place};
use crate::probe::Probe;
use crate::scratch::with_blank;
use crate::task::holds::hold;
use crate::task::sandbox;

/// How many of a tool's descriptors are looked at for its outputs.
const DESCRIPTORS: u32 = 16;
/// The fewest bytes that make a sample, and the most that one spans.
pub const SAMPLE_BYTES: (u64, u64) = (9, 128);
const STANDARD_OUTPUT: u32 = 1;
const STANDARD_ERROR: u32 = 2;
/// The marks that pass from a file to its reader, and on to the reader's outputs.
const INHERITED: u64 = mark::CRITICAL | mark::EXCERPT;

#[inline(always)]
fn file_type(file: u64) -> u16 {
    follow!(file, file_inode, inode_mode as u16) & S_IFMT
}

#[inline(always)]
fn marks_of(probe: &Probe, key: u64) -> u64 {
    probe.matcher.slot.taint.of(key, &probe.scratch.found)
}

#[inline(always)]
fn own_marks(probe: &Probe) -> u64 {
    marks_of(probe, process_key(kernel::current_pid()))
}

/// Gives `key` the marks in the scratch buffer, and says whether any was new to it.
#[inline(never)]
fn mark(probe: &Probe, key: u64) -> bool {
    let taint = &probe.matcher.slot.taint;
    let is_new = (probe.scratch.marks.get() | mark::SET) & !marks_of(probe, key) != 0;
    if is_new {
        taint.until.set(kernel::now().wrapping_add(FOLLOW_TIME));
        taint.add(key, probe.scratch.marks.get());
    }
    is_new
}

/// Whether any credential is being followed.
#[inline(always)]
fn is_following(probe: &Probe) -> bool {
    let taint = &probe.matcher.slot.taint;
    if taint.until.get() != 0 && kernel::now() > taint.until.get() {
        taint.clear();
    }
    taint.until.get() != 0
}

/// Starts to track the context's file, which `rules` match, if it is a credential that a tool or a shell reads.
///
/// A file that a login stored in a home folder is a credential, even if the sandbox created it.
#[inline(never)]
pub fn follow_credential(probe: &Probe, rules: u64) {
    let (context, matcher, taint) = (probe.context(), &probe.matcher, &probe.matcher.slot.taint);
    let op = header!(context, detail).get();
    if op != FileOp::Read as u8 && op != FileOp::Update as u8 {
        return;
    }
    let outside = rules & matcher.policy.credentials & !matcher.policy.in_work != 0;
    probe.scratch.marks.set(mark::SOURCE | (u64::from(outside) * mark::CRITICAL));
    let kinds = matcher.file_kind();
    probe
        .scratch
        .marks
        .update(|marks| marks | (u64::from(kinds & file_kind::NETRC != 0) * mark::NETRC));
    if context.foreign_only.get() != 0 && kinds & file_kind::IN_HOME == 0 {
        return;
    }
    let roles = matcher.role();
    if roles & (role::TOOL | role::SHELL) == 0 || logs_in(probe, roles) {
        return;
    }
    is_following(probe);
    let length = u32::from(header!(context, text).get()).min(MAX_PATH as u32 - 1);
    let path = Pointer::Kernel(kernel::address_of(&context.data));
    kernel::copy::<MAX_PATH, _, _>(&taint.path, 0, length, path);
    taint.path_length.set(length);
    taint.until.set(kernel::now().wrapping_add(FOLLOW_TIME));
    mark(probe, header!(context, address).get().0);
}

/// Whether a program with these `roles` is a sender that logs in with the credential that is being followed.
#[inline(never)]
fn logs_in(probe: &Probe, roles: u64) -> bool {
    roles & role::SENDER != 0
        && probe.matcher.logs_in(roles, probe.scratch.marks.get() & mark::NETRC != 0)
}

/// Passes marks to a file that the current process has opened to write.
#[inline(always)]
pub fn follow_into(probe: &Probe, descriptor: u32, is_new: bool) {
    if !is_following(probe) {
        return;
    }
    probe.scratch.marks.set(own_marks(probe));
    let file = kernel::open_file(descriptor);
    let key = identity(follow!(file, file_inode as u64));
    if probe.scratch.marks.get() != 0 && file_type(file) == S_IFREG {
        probe.scratch.marks.update(|marks| marks & INHERITED);
        mark(probe, key);
    } else if is_new {
        // A new file may reuse the inode number of a marked copy that has been deleted.
        probe.matcher.slot.taint.remove(key, &probe.scratch.found);
    }
}

/// Passes marks from a file or a pipe to the current process, which has opened or read it. `buffer` is the address of
/// the data read, or 0 if there is too little for a sample.
#[inline(always)]
pub fn follow_out_of(probe: &Probe, descriptor: u32, buffer: u64) {
    if is_following(probe) && takes_in(probe, descriptor, buffer) {
        mark_outputs(probe);
        if header!(probe.context(), number).get() != 0 {
            report_exfiltration::<true>(probe);
        }
    }
}

/// Passes marks from `descriptor` to the current process, and says whether any was new to the process.
#[inline(never)]
fn takes_in(probe: &Probe, descriptor: u32, buffer: u64) -> bool {
    let (context, marks) = (probe.context(), &probe.scratch.marks);
    marks.set(marks_of(probe, identity(follow!(kernel::open_file(descriptor), file_inode as u64))));
    if marks.get() == 0 && buffer != 0 {
        marks.set(marks_by_content(probe, buffer));
    }
    if marks.get() == 0 || marks.get() & !own_marks(probe) == 0 {
        return false;
    }
    probe.name_process();
    probe.add_name();
    context.roles.set(probe.matcher.role());
    if context.roles.get() & role::SHELL != 0 && buffer != 0 {
        take_sample(probe, descriptor, buffer);
    }
    if context.roles.get() & role::TOOL == 0 {
        return false;
    }
    if marks.get() & mark::SOURCE != 0 {
        probe.add_arguments();
        if descriptor != 0 && logs_in(probe, context.roles.get()) {
            return false;
        }
        // Filters and bulk tools read a `.env` along with its folder. Any other tool was given this very file.
        if context.roles.get() & (role::FILTER | role::BULK) == 0 {
            marks.update(|marks| marks | mark::CRITICAL);
        }
    }
    marks.update(|marks| {
        marks & INHERITED | (u64::from(context.roles.get() & role::FILTER != 0) * mark::EXCERPT)
    });
    mark(probe, process_key(kernel::current_pid()))
}

/// Samples the start of a credential as a shell reads it. Shells also load credentials for the clients that they start,
/// so from here on only that exact text counts, and not a single value taken from it.
#[inline(never)]
fn take_sample(probe: &Probe, descriptor: u32, buffer: u64) {
    let (taint, length) = (&probe.matcher.slot.taint, probe.result().min(SAMPLE_BYTES.1));
    if probe.scratch.marks.get() & mark::EXCERPT != 0
        && !probe.scratch.walk.has_several_lines(buffer, length as u32)
    {
        return;
    }
    // A shell strips the trailing newline, so the sample leaves out the last byte.
    taint.sample_span.set(length.wrapping_sub(SAMPLE_BYTES.0));
    taint.sample[0].set(kernel::read_user(buffer));
    taint.sample[1].set(kernel::read_user(buffer.wrapping_add(taint.sample_span.get())));
    taint.sample_mark.set(probe.scratch.marks.get() & mark::CRITICAL | mark::SET);
    let file = kernel::open_file(descriptor);
    if file_type(file) == S_IFIFO {
        // Later reads from the pipe are not the credential's start, and must not replace the sample.
        taint.remove(identity(follow!(file, file_inode as u64)), &probe.scratch.found);
    }
}

/// The sample's mark, if the text just read into `buffer` starts like the sample. Otherwise 0.
#[inline(always)]
fn marks_by_content(probe: &Probe, buffer: u64) -> u64 {
    let taint = &probe.matcher.slot.taint;
    let is_same = taint.sample_mark.get() != 0
        && taint.sample_span.get().wrapping_add(8) <= probe.result()
        && kernel::read_user::<u64>(buffer) == taint.sample[0].get()
        && kernel::read_user::<u64>(buffer.wrapping_add(taint.sample_span.get()))
            == taint.sample[1].get();
    if is_same { taint.sample_mark.get() } else { 0 }
}

/// Marks the current process's outputs. If one is a socket to the outside, sets the context's destination to it.
#[inline(never)]
fn mark_outputs(probe: &Probe) {
    header!(probe.context(), number).set(0);
    repeat(DESCRIPTORS, move |descriptor| {
        let mut file = kernel::open_file(descriptor);
        if descriptor == STANDARD_ERROR || follow!(file, file_mode as u32) & FMODE_WRITE == 0 {
            return true;
        }
        match file_type(file) {
            S_IFIFO | S_IFREG => {}
            S_IFSOCK => {
                let sock = follow!(file, file_private, socket_sock as u64);
                if follow!(sock, sock_family as u16) != AF_UNIX {
                    // Apart from standard output, a tool that is not a sender has only inherited its sockets.
                    if descriptor == STANDARD_OUTPUT
                        || probe.context().roles.get() & role::SENDER != 0
                    {
                        set_peer_endpoint(probe, sock);
                    }
                    return true;
                }
                if kernel::setting(&OFFSETS.unix_peer) == 0 {
                    return true;
                }
                file = follow!(sock, unix_peer, sock_socket, socket_file as u64);
            }
            _ => return true,
        }
        mark(probe, identity(follow!(file, file_inode as u64)));
        true
    });
}

#[inline(never)]
fn set_peer_endpoint(probe: &Probe, sock: u64) {
    let address = match follow!(sock, sock_family as u16) {
        AF_INET => Address::v4(follow!(sock, sock_far_address as u32)),
        AF_INET6 => {
            let place = place!(sock, sock_far_address_v6);
            Address(kernel::read(place), kernel::read(place.wrapping_add(8)))
        }
        _ => return,
    };
    let port = u16::from_be(follow!(sock, sock_far_port as u16));
    if port != 0 && is_outside(probe, address, port) {
        probe.set_endpoint(
            kind::EXFILTRATION,
            address,
            port,
            follow!(sock, sock_protocol as u16) as u8,
        );
    }
}

#[inline(always)]
fn is_outside(probe: &Probe, address: Address, port: u16) -> bool {
    !address.is_loopback() && (port != DNS_PORT || !probe.matcher.slot.config.is_resolver(address))
}

/// Checks an allowed TCP connect for exfiltration. The context must already hold the process.
#[inline(always)]
pub fn follow_to_destination(probe: &Probe) {
    if is_following(probe) && connects_with_credential(probe) {
        report_exfiltration::<false>(probe);
    }
}

#[inline(never)]
fn connects_with_credential(probe: &Probe) -> bool {
    let (context, taint, marks) =
        (probe.context(), &probe.matcher.slot.taint, &probe.scratch.marks);
    if !is_outside(probe, header!(context, address).get(), header!(context, number).get()) {
        return false;
    }
    marks.set(own_marks(probe));
    if taint.sample_mark.get() == 0 {
        return marks.get() != 0;
    }
    probe.add_name();
    if probe.matcher.role() & role::SENDER != 0 {
        probe.scratch.found.set(0);
        probe.scratch.has_head.set(0);
        repeat(header!(context, arguments).get().into(), move |position| {
            let byte = context.data.at(u32::from(header!(context, program).get()) + position).get();
            probe.scratch.found.update(|window| (window >> 8) | (u64::from(byte) << 56));
            // The sample's two parts are searched for in turn, since unquoted lines become several arguments.
            if probe.scratch.found.get() == taint.sample[0].get() {
                probe.scratch.has_head.set(1);
            }
            if probe.scratch.found.get() == taint.sample[1].get()
                && probe.scratch.has_head.get() != 0
            {
                marks.update(|marks| marks | taint.sample_mark.get());
            }
            true
        });
    }
    marks.get() != 0
}

/// Tells the daemon, once for each process, that the current one sends a credential to the context's destination.
#[inline(never)]
fn report_exfiltration<const SIGNALS: bool>(probe: &Probe) {
    let (context, slot) = (probe.context(), probe.matcher.slot);
    probe.scratch.marks.update(|marks| marks | mark::REPORTED);
    if !mark(probe, process_key(kernel::current_pid())) {
        return;
    }
    let length = slot.taint.path_length.get();
    let path = Pointer::Kernel(kernel::address_of(&slot.taint.path));
    kernel::copy::<MAX_PATH, _, _>(&context.data, 0, length, path);
    header!(context, text).set(length as u16);
    header!(context, kind).set(kind::EXFILTRATION);
    header!(context, slot).set(probe.scratch.marks.get() as u32);
    probe.stamp();
    probe.name_process();
    probe.add_arguments();
    let flags = slot.config.flags.get() & (mode::HOLD | mode::MAY_SEND_CREDENTIALS);
    let mut trips = false;
    if probe.scratch.marks.get() & mark::CRITICAL != 0 && flags == mode::HOLD {
        trips = slot.cut.exchange(0, 1);
        if SIGNALS {
            hold(slot);
        }
    }
    if !probe.send_hit(trips) {
        sandbox::count(slot, Counter::EventsDropped, 1);
    }
}

/// Takes the marks off the current process, which has ended, so that they do not pass to the next with its id.
#[inline(always)]
pub fn forget_process(slot: &Slot) {
    if slot.taint.until.get() != 0 {
        with_blank(|scratch| slot.taint.remove(process_key(kernel::current_pid()), &scratch.found));
    }
}
