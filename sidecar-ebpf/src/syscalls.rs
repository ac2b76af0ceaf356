//! Counts every syscall as it returns, and looks closer at the few that matter.
//!
//! One tracepoint serves for all, since each taxes every process on the host. `sys_exit` also sees what seccomp refused.

use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use sidecar_common::bounded::{at, wrap};
use sidecar_common::event::kind;
use sidecar_common::header;
use sidecar_common::net::{Address, TCP};
use sidecar_common::policy::FileOp;
use sidecar_common::slot::{Counter, Slot};
use sidecar_common::syscall::{self, COMPAT_COUNT, COUNT, IPC_BASE, SOCKETCALL_BASE};

use crate::credentials::SAMPLE_BYTES;
use crate::files::{self, O_TRUNC, also};
use crate::holds::hold_parent;
use crate::kernel::{self, OFFSETS, Pointer, Typed, follow};
use crate::maps::{EVENTS, Find, POLICIES};
use crate::path::{CURRENT_FOLDER, PATH_MAX};
use crate::plans::{Kind, NONE, Name, PLANS, Plan};
use crate::probe::{Probe, Timing, output, with_scratch, with_untimed_probe};
use crate::sockets::{AF_INET, AF_INET6, AF_UNIX};
use crate::{processes, sandbox};

/// From a 32-bit program's numbers to ours.
#[unsafe(no_mangle)]
static COMPAT: [u16; COMPAT_COUNT] = [0; COMPAT_COUNT];

const TS_COMPAT: u32 = 2;
const X32_BIT: u32 = 1 << 30;
const FIRST_UNKNOWN: u32 = 500;
const RT_SIGRETURN: u32 = 15;
const SOCKETCALL_32: u32 = 102;
const IPC_32: u32 = 117;

// Places in `struct pt_regs`, in words.
const NUMBER: usize = 15;
const ARGUMENTS_64: [usize; 5] = [14, 13, 12, 7, 9];
const ARGUMENTS_32: [usize; 5] = [5, 11, 12, 13, 14];

const AF_PACKET: u32 = 17;
const SOCK_PACKET: u32 = 10;
const PTRACE_ATTACH: u32 = 16;
const PTRACE_SEIZE: u32 = 0x4206;
const RENAME_EXCHANGE: u64 = 2;
/// The status that `wait4` gives for a child that SIGSTOP has stopped, and the code that `waitid` gives.
const STOPPED: (u32, u32) = (0x137f, 5);

/// The saved registers of a syscall. The verifier knows their type, so they are read without a helper.
#[derive(Clone, Copy)]
pub struct Registers(pub *const u64);

impl Registers {
    #[inline(always)]
    fn get(self, word: usize) -> u64 {
        // SAFETY: the pointer is to a `struct pt_regs`, and every index used lies within that.
        unsafe { self.0.add(word).read_volatile() }
    }

    /// The syscall's number in our table.
    #[inline(always)]
    pub fn call(self, task: Typed) -> u32 {
        // `rt_sigreturn` wipes its own number.
        let number = self.get(NUMBER) as u32;
        if number == u32::MAX {
            return RT_SIGRETURN;
        }
        if !is_compat(task) {
            let number = number & !X32_BIT;
            return if number < FIRST_UNKNOWN { number } else { syscall::UNKNOWN.into() };
        }
        let inner = self.get(ARGUMENTS_32[0]) as u32 & 31;
        let index = match number {
            SOCKETCALL_32 => SOCKETCALL_BASE as u32 + inner,
            IPC_32 => IPC_BASE as u32 + inner,
            _ => number.min(syscall::UNKNOWN.into()),
        };
        kernel::setting(at(&COMPAT, index)).into()
    }

    #[inline(always)]
    fn copy_arguments(self, probe: &Probe) {
        let arguments = &probe.scratch.arguments;
        arguments[usize::from(NONE)].set(0);
        if !is_compat(Typed::task()) {
            (0..5).for_each(|n| arguments[n].set(self.get(ARGUMENTS_64[n])));
        } else if self.get(NUMBER) as u32 == SOCKETCALL_32 {
            let packed = u64::from(self.get(ARGUMENTS_32[1]) as u32);
            (0..3).for_each(|n| {
                arguments[n].set(kernel::read_user::<u32>(packed + 4 * n as u64).into())
            });
        } else {
            (0..5).for_each(|n| arguments[n].set((self.get(ARGUMENTS_32[n]) as u32).into()));
        }
    }
}

#[inline(always)]
fn is_compat(task: Typed) -> bool {
    task.get::<u32>(&OFFSETS.task_status) & TS_COMPAT != 0
}

#[btf_tracepoint(function = "sys_exit")]
pub fn sys_exit(ctx: BtfTracePointContext) {
    let task = Typed::task();
    let Some(slot) = sandbox::acting_task(task) else {
        if Registers(ctx.arg(0)).get(NUMBER) == syscall::CANARY {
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
    if (-4095..0).contains(&result) {
        shard.counters[Counter::Failed as usize].add(1);
    }
    let Some(policy) = POLICIES.find(&slot.config.policy.get()) else { return };
    let matters = match plan.0 {
        Kind::Plain | Kind::Fork | Kind::Mount => false,
        Kind::Socket | Kind::Ptrace => true,
        _ if result < 0 => false,
        Kind::Read => slot.taint.until.get() != 0,
        Kind::ReadLink => slot.script_count.get() != 0,
        Kind::Wait | Kind::WaitId => slot.held_count.get() != 0,
        _ => true,
    };
    if matters || policy.syscalls[call] != 0 {
        look_closer(slot, registers, call as u32, result);
    }
}

/// Shows the daemon that this tracepoint, the offsets, the path walker and the ring all work.
#[inline(always)]
fn answer_canary() {
    if sandbox::control().is_some_and(|control| control.daemon.get() == kernel::current_pid()) {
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
    if processes::is_due(slot) {
        return;
    }
    with_untimed_probe(slot, kind::FILE, |probe| {
        registers.copy_arguments(probe);
        probe.scratch.arguments[5].set(result as u64);
        probe.follow_plan(at(&PLANS, call));
        let mut rules = *at(&probe.matcher.policy.syscalls, call);
        if at(&PLANS, call).0 == Kind::Mount && processes::is_in_own_user_namespace(slot) {
            rules &= !probe.matcher.policy.host_only;
        }
        if rules != 0 && !probe.stopped() {
            probe.evaluate_call(call as u16, rules);
        }
    });
}

impl Probe {
    #[inline(always)]
    fn argument(&self, number: u8) -> u64 {
        at(&self.scratch.arguments, number.into()).get()
    }

    /// What the current syscall returns.
    #[inline(always)]
    pub fn result(&self) -> u64 {
        self.argument(5)
    }

    #[inline(always)]
    fn follow_plan(&self, plan: &Plan) {
        let result = self.result() as i64;
        let first = self.argument(0) as u32;
        let (mut used, mut read) = (None, None);
        match plan.0 {
            Kind::Socket
                if first == AF_PACKET
                    || (first == AF_INET.into()
                        && self.argument(1) as u32 & 0xf == SOCK_PACKET) =>
            {
                // Packet sockets pass by the network's hooks, so one that was made breaks every denial of a destination.
                let policy = self.matcher.policy;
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
            Kind::Listen => self.listened(first),
            Kind::Plain | Kind::Fork | Kind::Socket | Kind::Ptrace | Kind::Mount => {}
            Kind::Open | Kind::OpenHow => {
                if self.opened(plan, result as u32) {
                    read = Some((result as u32, 0));
                }
            }
            Kind::Read => {
                let buffer = if result < SAMPLE_BYTES.0 as i64 {
                    0
                } else {
                    self.argument(plan.1[0].string)
                };
                read = (result > 0).then_some((self.argument(plan.1[0].folder) as u32, buffer));
            }
            Kind::ReadLink => {
                let [path, target] = [0, 1].map(|next| self.argument(plan.1[0].string + next));
                self.follow_script_link(path, target, result as u32);
            }
            Kind::Wait | Kind::WaitId => self.waited(plan.0),
            Kind::Connect | Kind::Names | Kind::Rename2 => self.named(plan),
        }
        if let Some((descriptor, buffer)) = read {
            self.follow_out_of(descriptor, buffer);
        }
        if let Some((call, rules)) = used {
            at(&sandbox::shard(self.matcher.slot).calls, call.into()).add(1);
            self.evaluate_call(call, rules | at(&self.matcher.policy.syscalls, call.into()));
        }
    }

    #[inline(never)]
    fn evaluate_call(&self, call: u16, rules: u64) {
        let context = self.context();
        header!(context, kind).set(kind::SYSCALL);
        header!(context, number).set(call);
        header!(context, text).set(0);
        header!(context, flags).set(0);
        self.stamp();
        self.name_process();
        let let_off = self.matcher.run(
            &self.matcher.policy.programs,
            0,
            header!(context, program).get().into(),
        );
        let acting = self.matcher.acting(rules & !let_off, true);
        if acting != 0 {
            self.add_arguments();
            self.conclude::<true>(acting, Timing::After);
        }
    }

    #[inline(always)]
    fn waited(&self, kind: Kind) {
        let has_seen_stop = match kind {
            Kind::Wait => {
                self.result() != 0 && kernel::read_user::<u32>(self.argument(1)) == STOPPED.0
            }
            _ => kernel::read_user::<u32>(self.argument(2).wrapping_add(8)) == STOPPED.1,
        };
        if has_seen_stop {
            hold_parent(self.matcher.slot);
        }
    }

    /// Says whether the process can go on to read the file.
    #[inline(always)]
    fn opened(&self, plan: &Plan, descriptor: u32) -> bool {
        let slot = self.matcher.slot;
        sandbox::count(slot, Counter::Opens, 1);
        let flags = match plan.0 {
            Kind::OpenHow => kernel::read_user(self.argument(2)),
            _ => self.argument(plan.1[0].string) as u32,
        };
        let file = kernel::open_file(descriptor);
        // The file has forgotten `O_TRUNC`, which changes it even if it is opened only to be read.
        let Some(op) = self.fetch_file(file, flags & O_TRUNC).filter(|_| file != 0) else {
            return false;
        };
        if !matches!(op, FileOp::Read | FileOp::Reach) {
            sandbox::count(slot, Counter::Writes, 1);
        }
        if !self.take_file() {
            return false;
        }
        self.check_file(op, files::portable_rules(), also::REPORT | also::OPEN);
        let op = header!(self.context(), detail).get();
        if op == FileOp::Create as u8 || op == FileOp::Write as u8 {
            self.follow_into(self.result() as u32, op == FileOp::Create as u8);
            return false;
        }
        if slot.script_count.get() != 0 && op == FileOp::Read as u8 && !self.stopped() {
            // `open` has its flags second, and its path first.
            self.evaluate_script(self.argument(u8::from(plan.1[0].string != 1)));
        }
        !self.stopped()
    }

    /// Evaluates the paths of a call that leaves no file to resolve.
    #[inline(always)]
    fn named(&self, plan: &Plan) {
        let (walk, [first, second]) = (&self.scratch.walk, &plan.1);
        let folder = |name: &Name| {
            if name.folder == NONE { CURRENT_FOLDER } else { self.argument(name.folder) as u32 }
        };
        let (mut op, mut string, mut size) = (first.op, self.argument(first.string), PATH_MAX);
        if plan.0 == Kind::Connect {
            let address = self.argument(1);
            if kernel::read_user::<u16>(address) != AF_UNIX
                || kernel::read_user::<u8>(address.wrapping_add(2)) == 0
            {
                return;
            }
            (op, string, size) =
                (FileOp::Reach, address.wrapping_add(2), (self.argument(2) as u32).wrapping_sub(1));
        } else {
            if op == FileOp::Delete {
                sandbox::count(self.matcher.slot, Counter::Deletes, 1);
            }
            if crate::lsm::is_active() {
                return;
            }
        }
        walk.spell(self.context(), folder(first), Pointer::User(string), size);
        if matches!(op, FileOp::Reach | FileOp::Write | FileOp::LinkFrom) {
            // These can follow a symlink at the path's end.
            self.flag(sidecar_common::event::flag::UNRESOLVED);
        }
        let named = self.check_file(op, u64::MAX, also::REPORT);
        if second.string == NONE {
            return;
        }
        let killed = self.stopped();
        walk.spell(
            self.context(),
            folder(second),
            Pointer::User(self.argument(second.string)),
            PATH_MAX,
        );
        if killed {
            // The file has its new name all the same, and the next process must not get at it by that.
            return self.matcher.add_alias(named & self.matcher.policy.deny);
        }
        let exchanges = plan.0 == Kind::Rename2 && self.argument(4) & RENAME_EXCHANGE != 0;
        self.check_file(
            if exchanges { FileOp::RenameFrom } else { second.op },
            !named,
            also::REPORT,
        );
    }

    #[inline(always)]
    fn listened(&self, descriptor: u32) {
        let sock = follow!(kernel::open_file(descriptor), file_private, socket_sock as u64);
        let address = match follow!(sock, sock_family as u16) {
            AF_INET => Address::v4(follow!(sock, sock_address as u32)),
            AF_INET6 => {
                let place = kernel::place!(sock, sock_address_v6);
                Address(kernel::read(place), kernel::read(place.wrapping_add(8)))
            }
            _ => return,
        };
        self.stamp();
        self.aim(kind::LISTEN, address, follow!(sock, sock_port as u16), TCP);
        // The call has returned, but the ingress hook lets nobody reach a listener that is denied.
        self.listen::<true>(true);
    }
}

/// A new tracee goes to the head of its tracer's list.
#[inline(always)]
fn traces_own_child() -> bool {
    let link = follow!(kernel::current_task(), task_tracees as u64);
    let tracee = link.wrapping_sub(kernel::setting(&OFFSETS.task_tracee_link).into());
    follow!(tracee, task_parent, task_tgid as u32) == kernel::current_pid()
}

/// The syscall that the current task is in.
#[inline(always)]
fn current_call() -> u32 {
    // SAFETY: the helpers give the current task and its saved registers.
    Registers(unsafe { helpers::bpf_task_pt_regs(helpers::bpf_get_current_task_btf()) } as _)
        .call(Typed::task())
}

#[inline(always)]
pub fn in_truncate() -> bool {
    current_call() == 76
}

/// Counts the `exit` or `exit_group` that the current task is in, since those never return.
#[inline(always)]
pub fn count_exit(slot: &Slot) {
    const EXIT: u32 = 60;
    const EXIT_GROUP: u32 = 231;
    let call = current_call();
    if call == EXIT || call == EXIT_GROUP {
        at(&sandbox::shard(slot).calls, call).add(1);
    }
}
