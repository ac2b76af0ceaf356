//! Counts every syscall as it returns, and looks closer at the few that matter.
//!
//! One tracepoint serves for all, since each taxes every process on the host. `sys_exit` also sees what seccomp refused.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use sidecar_common::bounded::{at, wrap};
use sidecar_common::event::{flag, kind};
use sidecar_common::header;
use sidecar_common::net::{Address, TCP};
use sidecar_common::policy::FileOp;
use sidecar_common::slot::{Counter, Slot};
use sidecar_common::syscall::{self, COUNT};

use crate::abi::{AF_INET, AF_INET6, AF_UNIX, O_TRUNC, RENAME_EXCHANGE, RENAME_NOREPLACE};
use crate::arch::{PLANS, Registers};
use crate::checks::credentials::{self, SAMPLE_BYTES};
use crate::checks::files::{self, also};
use crate::checks::losses::{self, Loss};
use crate::checks::{commands, flows, scripts};
use crate::epoch;
use crate::kernel::{self, OFFSETS, Pointer, Typed, follow};
use crate::maps::{EVENTS, Find, POLICIES};
use crate::path::{CURRENT_FOLDER, PATH_MAX};
use crate::plan::{Kind, NONE, Name, Plan};
use crate::probe::{Probe, Timing, output, with_untimed_probe};
use crate::scratch::with_scratch;
use crate::task::holds::hold_parent;
use crate::task::{doom, namespaces, runtime, sandbox};

const AF_PACKET: u32 = 17;
const SOCK_PACKET: u32 = 10;
const F_SETSIG: u32 = 10;
const PTRACE_ATTACH: u32 = 16;
const PTRACE_SEIZE: u32 = 0x4206;
/// The status that `wait4` gives for a child that SIGSTOP has stopped, and the code that `waitid` gives.
const STOPPED: (u32, u32) = (0x137f, 5);

#[btf_tracepoint(function = "sys_exit")]
pub fn sys_exit(ctx: BtfTracePointContext) {
    let task = Typed::task();
    let Some(slot) = runtime::acting_task(task) else {
        if Registers(ctx.arg(0)).is_canary() {
            answer_canary();
        }
        return;
    };
    let (registers, result) = (Registers(ctx.arg(0)), ctx.arg::<i64>(1));
    let call = wrap::<COUNT>(registers.call(task) as usize);
    let plan = &PLANS[call];
    // A fork returns a second time, in the child.
    if plan.0 == Kind::Fork && result == 0 {
        return;
    }
    let shard = sandbox::shard(slot);
    shard.calls[call].add(1);
    sandbox::note_run(slot);
    if (-4095..0).contains(&result) {
        shard.counters[Counter::Failed as usize].add(1);
    } else if slot.doomed_count.get() != 0 {
        doom::check_call(slot, call as u32);
    }
    let Some(policy) = POLICIES.find(&slot.config.policy.get()) else { return };
    let matters = match plan.0 {
        Kind::Plain | Kind::Fork | Kind::Mount => false,
        Kind::Socket | Kind::Ptrace => true,
        _ if result < 0 => false,
        Kind::Fcntl => registers.second_argument(task) == F_SETSIG,
        Kind::Read => slot.taint.until.get() != 0 || registers.first_argument(task) == 0,
        Kind::ReadLink => slot.script_count.get() != 0,
        Kind::Stat => slot.looks_left.get() != 0,
        Kind::Wait | Kind::WaitId => slot.held_count.get() != 0,
        _ => true,
    };
    if matters
        || policy.syscalls[call] != 0
        || syscall::has_rule_on_form(&policy.syscalls, call as u16)
    {
        look_closer(slot, registers, call as u32, result);
    }
}

/// Shows the daemon that this tracepoint, the offsets, the path walker and the ring all work.
#[inline(always)]
fn answer_canary() {
    if let Some(control) = epoch::control().filter(|it| it.daemon.get() == kernel::current_pid()) {
        control.daemon_task.set(kernel::current_task());
        with_scratch(|scratch| {
            let program = follow!(kernel::current_task(), task_mm, mm_program as u64);
            scratch.walk.start_at(kernel::place!(program, file_path));
            scratch.walk.make_text(&scratch.context);
            header!(scratch.context, kind).set(kind::CANARY);
            output(&EVENTS, &scratch.context, false);
        });
    }
}

#[inline(always)]
fn look_closer(slot: &'static Slot, registers: Registers, call: u32, result: i64) {
    if runtime::is_due(slot) {
        return;
    }
    with_untimed_probe(slot, kind::FILE, |probe| {
        probe.scratch.arguments[usize::from(NONE)].set(0);
        registers.copy_arguments(&probe.scratch.arguments);
        probe.scratch.arguments[5].set(result as u64);
        follow_plan(probe, at(&PLANS, call));
        // The loss comes first, since a rename makes its second path the sandbox's own.
        losses::check_deferred(probe);
        check_second_name(probe);
        let mut rules = *at(&probe.matcher.policy.syscalls, call);
        if at(&PLANS, call).0 == Kind::Mount && namespaces::is_in_own_user_namespace(slot) {
            rules &= !probe.matcher.policy.host_only;
        }
        // One event serves the rules on a call and those on its form.
        let form = syscall::form_of(call as u16, probe.argument(0), probe.argument(2));
        let on_form = form.map_or(0, |form| *at(&probe.matcher.policy.syscalls, form.into()));
        if rules | on_form != 0 && !probe.stopped() {
            evaluate_call(
                probe,
                form.filter(|_| on_form != 0).unwrap_or(call as u16),
                rules | on_form,
            );
        }
    });
}

#[inline(always)]
fn follow_plan(probe: &Probe, plan: &Plan) {
    let result = probe.result() as i64;
    let first = probe.argument(0) as u32;
    let (mut used, mut read) = (None, None);
    match plan.0 {
        Kind::Socket
            if first == AF_PACKET
                || (first == AF_INET.into() && probe.argument(1) as u32 & 0xf == SOCK_PACKET) =>
        {
            // Packet sockets bypass the network's hooks, so creating one hits every `connect` rule that denies.
            let policy = probe.matcher.policy;
            used = Some((
                syscall::PACKET_SOCKET,
                if result < 0 { 0 } else { policy.connect & policy.deny },
            ));
        }
        Kind::Ptrace
            if matches!(first, PTRACE_ATTACH | PTRACE_SEIZE)
                && (result < 0 || !traces_own_child()) =>
        {
            used = Some((syscall::PTRACE_NON_CHILD, 0));
        }
        _ if result < 0 => {}
        Kind::Ring => used = Some((syscall::RING_SET_UP, 0)),
        Kind::Fcntl if probe.argument(1) as u32 == F_SETSIG => {
            probe.matcher.slot.signals_on_io.set(1)
        }
        Kind::Listen => listened(probe, first),
        Kind::Plain | Kind::Fork | Kind::Socket | Kind::Ptrace | Kind::Mount | Kind::Fcntl => {}
        Kind::Open | Kind::OpenHow => {
            if opened(probe, plan, result as u32) {
                read = Some((result as u32, 0));
            }
        }
        Kind::Resize => resized(probe, first),
        Kind::Read => {
            let buffer =
                if result < SAMPLE_BYTES.0 as i64 { 0 } else { probe.argument(plan.1[0].string) };
            let descriptor = probe.argument(plan.1[0].folder) as u32;
            if descriptor == 0 && result > 0 {
                commands::read_input(probe, probe.argument(plan.1[0].string), result as u64);
            }
            read = (result > 0 && probe.matcher.slot.taint.until.get() != 0)
                .then_some((descriptor, buffer));
        }
        Kind::ReadLink => {
            let [path, target] = [0, 1].map(|next| probe.argument(plan.1[0].string + next));
            scripts::follow_script_link(probe, path, target, result as u32);
        }
        Kind::Wait | Kind::WaitId => waited(probe, plan.0),
        Kind::Connect | Kind::Names | Kind::Rename2 | Kind::Stat => named(probe, plan),
    }
    if let Some((descriptor, buffer)) = read {
        credentials::follow_out_of(probe, descriptor, buffer);
    }
    if let Some((call, rules)) = used {
        at(&sandbox::shard(probe.matcher.slot).calls, call.into()).add(1);
        sandbox::note_run(probe.matcher.slot);
        evaluate_call(probe, call, rules | at(&probe.matcher.policy.syscalls, call.into()));
    }
}

#[inline(never)]
fn evaluate_call(probe: &Probe, call: u16, rules: u64) {
    let context = probe.context();
    header!(context, kind).set(kind::SYSCALL);
    header!(context, number).set(call);
    header!(context, text).set(0);
    header!(context, flags).set(0);
    probe.stamp();
    probe.name_process();
    let let_off = probe.matcher.run(
        &probe.matcher.policy.programs,
        0,
        header!(context, program).get().into(),
    );
    let acting = probe.matcher.acting(rules & !let_off, true);
    if acting != 0 {
        probe.add_arguments();
        probe.conclude::<true>(acting, Timing::After);
    }
}

#[inline(always)]
fn waited(probe: &Probe, kind: Kind) {
    let has_seen_stop = match kind {
        Kind::Wait => {
            probe.result() != 0 && kernel::read_user::<u32>(probe.argument(1)) == STOPPED.0
        }
        _ => kernel::read_user::<u32>(probe.argument(2).wrapping_add(8)) == STOPPED.1,
    };
    if has_seen_stop {
        hold_parent(probe.matcher.slot, probe.argument(0) as u32);
    }
}

/// Handles a successful open, and says whether the process can go on to read the file.
#[inline(always)]
fn opened(probe: &Probe, plan: &Plan, descriptor: u32) -> bool {
    let slot = probe.matcher.slot;
    sandbox::count(slot, Counter::Opens, 1);
    let flags = match plan.0 {
        Kind::OpenHow => kernel::read_user(probe.argument(2)),
        _ => probe.argument(plan.1[0].string) as u32,
    };
    let file = kernel::open_file(descriptor);
    // The kernel clears `O_TRUNC` from the file's flags, but it truncates even on a read-only open.
    let Some(op) = files::fetch_file(probe, file, flags & O_TRUNC).filter(|_| file != 0) else {
        return false;
    };
    if !matches!(op, FileOp::Read | FileOp::Reach) {
        sandbox::count(slot, Counter::Writes, 1);
    }
    if !files::take_file(probe, files::tag_of_open(probe, file)) {
        return false;
    }
    files::check_file(probe, op, files::portable_rules(), also::REPORT | also::OPEN);
    let op = header!(probe.context(), detail).get();
    files::note_change(probe, true);
    if slot.looks_left.get() != 0 && op != FileOp::Create as u8 {
        losses::note_found(probe);
    }
    if let Some(loss) = losses::of_open(probe, flags & O_TRUNC)
        && (loss == Loss::Folder || !epoch::has_lsm())
        && !probe.stopped()
    {
        losses::defer(probe, loss);
    }
    if op == FileOp::Create as u8 || op == FileOp::Write as u8 {
        credentials::follow_into(probe, probe.result() as u32, op == FileOp::Create as u8);
        return false;
    }
    if slot.config.changed_since.get() != 0 && op == FileOp::Read as u8 {
        commands::report_if_changed(probe);
    }
    if slot.script_count.get() != 0 && op == FileOp::Read as u8 && !probe.stopped() {
        // `open` has its flags second, and its path first.
        scripts::evaluate_script(probe, probe.argument(u8::from(plan.1[0].string != 1)));
    }
    !probe.stopped()
}

/// Handles a successful `ftruncate`. Both tiers see it here, since kernels differ in their LSM hooks for it.
#[inline(always)]
fn resized(probe: &Probe, descriptor: u32) {
    let file = kernel::open_file(descriptor);
    if losses::may_overwrite(probe)
        && file != 0
        && files::fetch_file(probe, file, 0).is_some()
        && losses::has_name(probe)
        && files::take_file(probe, 0)
    {
        losses::defer(probe, Loss::Contents);
    }
}

/// Evaluates the path arguments of a syscall that leaves no open file to resolve.
#[inline(always)]
fn named(probe: &Probe, plan: &Plan) {
    let (walk, [first, second]) = (&probe.scratch.walk, &plan.1);
    let folder = |name: &Name| {
        if name.folder == NONE { CURRENT_FOLDER } else { probe.argument(name.folder) as u32 }
    };
    let (mut op, mut string, mut size) = (first.op, probe.argument(first.string), PATH_MAX);
    if plan.0 == Kind::Connect {
        let address = probe.argument(1);
        if kernel::read_user::<u16>(address) != AF_UNIX
            || kernel::read_user::<u8>(address.wrapping_add(2)) == 0
        {
            return;
        }
        (op, string, size) =
            (FileOp::Reach, address.wrapping_add(2), (probe.argument(2) as u32).wrapping_sub(1));
    } else {
        if op == FileOp::Delete {
            sandbox::count(probe.matcher.slot, Counter::Deletes, 1);
        }
        if epoch::has_lsm() {
            return;
        }
    }
    walk.resolve_string(probe.context(), folder(first), Pointer::User(string), size);
    if plan.0 == Kind::Stat {
        return losses::note_found(probe);
    }
    if matches!(op, FileOp::Reach | FileOp::Write | FileOp::LinkFrom) {
        // These can follow a symlink at the path's end.
        probe.flag(flag::UNRESOLVED);
    }
    let named = files::check_file(probe, op, u64::MAX, also::REPORT);
    files::note_change(probe, false);
    if second.string == NONE {
        if first.op == FileOp::Write && losses::may_overwrite(probe) && !probe.stopped() {
            losses::defer(probe, Loss::Contents);
        }
        return;
    }
    let killed = probe.stopped();
    walk.resolve_string(
        probe.context(),
        folder(second),
        Pointer::User(probe.argument(second.string)),
        PATH_MAX,
    );
    if killed {
        // The link or rename has happened despite the kill, so the new path must be denied too.
        return probe.matcher.add_alias(named & probe.matcher.policy.deny);
    }
    let has_flag = |flag: u64| plan.0 == Kind::Rename2 && probe.argument(4) & flag != 0;
    if second.op == FileOp::RenameTo
        && !has_flag(RENAME_EXCHANGE | RENAME_NOREPLACE)
        && losses::may_overwrite(probe)
    {
        losses::defer(probe, Loss::Possible);
    }
    let op = if has_flag(RENAME_EXCHANGE) { FileOp::RenameFrom } else { second.op };
    probe.scratch.second_op.set(op as u64);
    probe.scratch.second_rules.set(!named);
}

/// Evaluates the second path of a link or a rename, if [`named`] has left one in the context's text.
#[inline(always)]
fn check_second_name(probe: &Probe) {
    let op = probe.scratch.second_op.get();
    if op != 0 {
        probe.scratch.second_op.set(0);
        let op = match op {
            _ if op == FileOp::RenameFrom as u64 => FileOp::RenameFrom,
            _ if op == FileOp::RenameTo as u64 => FileOp::RenameTo,
            _ => FileOp::Create,
        };
        files::check_file(probe, op, probe.scratch.second_rules.get(), also::REPORT);
        files::note_change(probe, false);
    }
}

#[inline(always)]
fn listened(probe: &Probe, descriptor: u32) {
    let sock = follow!(kernel::open_file(descriptor), file_private, socket_sock as u64);
    let address = match follow!(sock, sock_family as u16) {
        AF_INET => Address::v4(follow!(sock, sock_address as u32)),
        AF_INET6 => {
            let place = kernel::place!(sock, sock_address_v6);
            Address(kernel::read(place), kernel::read(place.wrapping_add(8)))
        }
        _ => return,
    };
    probe.stamp();
    probe.set_endpoint(kind::LISTEN, address, follow!(sock, sock_port as u16), TCP);
    // The call has returned, but the ingress hook lets nobody reach a listener that is denied.
    flows::listen::<true>(probe, true);
}

/// Whether the latest tracee is the caller's child. A new tracee goes to the head of its tracer's list.
#[inline(always)]
fn traces_own_child() -> bool {
    let link = follow!(kernel::current_task(), task_tracees as u64);
    let tracee = link.wrapping_sub(kernel::setting(&OFFSETS.task_tracee_link).into());
    follow!(tracee, task_parent, task_tgid as u32) == kernel::current_pid()
}
