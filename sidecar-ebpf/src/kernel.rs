//! Safe forms of the kernel's helpers, and reads of its memory by offsets from BTF.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated as helpers;
use sidecar_common::bounded::{Buffer, at, wrap};
use sidecar_common::offsets::Offsets;
use sidecar_common::{Shared, mix};

#[unsafe(no_mangle)]
pub static OFFSETS: Offsets = Offsets::UNSET;

pub const SIGKILL: u32 = 9;
pub const SIGSTOP: u32 = 19;

/// Reads a global that the daemon sets at load. The verifier takes it as a constant.
#[inline(always)]
pub fn setting<T: Copy>(global: &T) -> T {
    // SAFETY: a reference is valid to read. The read is volatile only so that the compiler assumes no value.
    unsafe { core::ptr::read_volatile(global) }
}

/// The offsets, for arithmetic that the verifier reduces to constants.
#[inline(always)]
pub fn offsets() -> &'static Offsets {
    // SAFETY: the address is the global's. It passes through assembly only so that the compiler assumes no value.
    unsafe { &*(sidecar_common::bounded::black_box(address_of(&OFFSETS)) as *const Offsets) }
}

/// The address of a field of the struct at `$base`.
macro_rules! place {
    ($base:expr, $field:ident) => {
        u64::wrapping_add($base, $crate::kernel::setting(&$crate::kernel::OFFSETS.$field).into())
    };
}

/// Follows pointer fields from `$base`, and reads the last as `$type` (a pointer, unless given). A fault reads as 0.
macro_rules! follow {
    ($base:expr, $field:ident $(as $type:ty)?) => {
        $crate::kernel::read$(::<$type>)?($crate::kernel::place!($base, $field))
    };
    ($base:expr, $field:ident, $($rest:tt)+) => {
        $crate::kernel::follow!($crate::kernel::follow!($base, $field as u64), $($rest)+)
    };
}
pub(crate) use {follow, place};

/// A number, for which any bits are valid.
pub trait Number: Copy {}
impl Number for u8 {}
impl Number for u16 {}
impl Number for u32 {}
impl Number for u64 {}

#[inline(always)]
pub fn read<T: Number>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper checks the address, and fills the value, with zeros on a fault.
    unsafe {
        helpers::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        value.assume_init()
    }
}

#[inline(always)]
pub fn read_user<T: Number>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: as for `read`.
    unsafe {
        helpers::bpf_probe_read_user(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        value.assume_init()
    }
}

/// Fills `to`, which is made of [`Shared`] numbers, from the kernel's memory.
#[inline(always)]
pub fn fill<T>(to: &T, address: u64) {
    // SAFETY: the size is that of `to`, whose cells may be written through a shared reference.
    unsafe {
        helpers::bpf_probe_read_kernel(
            core::ptr::from_ref(to) as _,
            size_of::<T>() as u32,
            address as _,
        )
    };
}

/// Sets `to`, which is made of [`Shared`] numbers, to zero.
#[inline(always)]
pub fn clear<T>(to: &T) {
    const { assert!(size_of::<T>().is_multiple_of(8) && align_of::<T>() >= 8) };
    for word in 0..size_of::<T>() / 8 {
        // SAFETY: the word is aligned and inside `to`, whose cells may be written through a shared reference.
        unsafe { &*core::ptr::from_ref(to).cast::<Shared<u64>>().add(word) }.set(0);
    }
}

/// An address, in the kernel's memory or in the current process's.
#[derive(Clone, Copy)]
pub enum Pointer {
    Kernel(u64),
    User(u64),
}

/// Copies `length` bytes, fewer than `MAX`, to `position`. False on a fault.
#[inline(always)]
pub fn copy<const MAX: usize, const N: usize, const SLACK: usize>(
    to: &Buffer<N, SLACK>,
    position: u32,
    length: u32,
    from: Pointer,
) -> bool {
    const { assert!(MAX <= SLACK) };
    let (to, length) = (to.at(position).as_ptr().cast(), wrap::<MAX>(length as usize) as u32);
    // SAFETY: the buffer's slack holds `MAX` bytes past any position.
    0 == unsafe {
        match from {
            Pointer::Kernel(address) => helpers::bpf_probe_read_kernel(to, length, address as _),
            Pointer::User(address) => helpers::bpf_probe_read_user(to, length, address as _),
        }
    }
}

/// Copies a string of at most `size` bytes with its zero to the buffer's start, and gives its length, or less than 0.
#[inline(always)]
pub fn copy_string<const N: usize, const SLACK: usize>(
    to: &Buffer<N, SLACK>,
    size: u32,
    from: Pointer,
) -> i64 {
    let (to, size) =
        (to.at(0).as_ptr().cast(), wrap::<N>(size.wrapping_sub(1) as usize) as u32 + 1);
    // SAFETY: the size is at most the buffer's.
    let copied = unsafe {
        match from {
            Pointer::Kernel(address) => helpers::bpf_probe_read_kernel_str(to, size, address as _),
            Pointer::User(address) => helpers::bpf_probe_read_user_str(to, size, address as _),
        }
    };
    copied.wrapping_sub(1)
}

/// Copies a string of at most 16 bytes with its zero to `position`, and gives its length, or less than 0.
#[inline(always)]
pub fn copy_short_string<const N: usize, const SLACK: usize>(
    to: &Buffer<N, SLACK>,
    position: u32,
    from: Pointer,
) -> i64 {
    const { assert!(SLACK >= 16) };
    let to = to.at(position).as_ptr().cast();
    // SAFETY: the buffer's slack holds 16 bytes past any position.
    let copied = unsafe {
        match from {
            Pointer::Kernel(address) => helpers::bpf_probe_read_kernel_str(to, 16, address as _),
            Pointer::User(address) => helpers::bpf_probe_read_user_str(to, 16, address as _),
        }
    };
    copied.wrapping_sub(1)
}

#[inline(always)]
pub fn address_of<T>(value: &T) -> u64 {
    core::ptr::from_ref(value) as u64
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no argument.
    unsafe { helpers::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper takes no argument.
    unsafe { helpers::bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn current_task() -> u64 {
    // SAFETY: the helper takes no argument.
    unsafe { helpers::bpf_get_current_task() }
}

#[inline(always)]
pub fn current_pid() -> u32 {
    (aya_ebpf::helpers::bpf_get_current_pid_tgid() >> 32) as u32
}

/// Sends `signal` to the current process, and says whether the kernel took it.
#[inline(always)]
pub fn send_signal(signal: u32) -> bool {
    // SAFETY: the helper takes no pointer.
    unsafe { helpers::bpf_send_signal(signal) == 0 }
}

/// Stops the current process. A thread takes its own signals first, so this one stops before it enters any handler.
#[inline(always)]
pub fn stop() {
    signal_thread(SIGSTOP);
}

/// Sends `signal` to the current thread, and says whether the kernel took it.
#[inline(always)]
pub fn signal_thread(signal: u32) -> bool {
    // SAFETY: the helper takes no pointer.
    unsafe { helpers::bpf_send_signal_thread(signal) == 0 }
}

/// A pointer whose type the verifier knows. Its fields are read with no helper, whose call costs more than the read.
#[derive(Clone, Copy)]
pub struct Typed(u64);

impl Typed {
    /// The current task.
    #[inline(always)]
    pub fn task() -> Self {
        // SAFETY: the helper takes no argument.
        Self(unsafe { helpers::bpf_get_current_task_btf() } as u64)
    }

    /// The field at `offset`.
    #[inline(always)]
    pub fn get<T: Number>(self, offset: &u32) -> T {
        // SAFETY: the verifier checks the offset and the size against the type, and the kernel makes a fault read as 0.
        unsafe { (self.0 as *const T).byte_add(setting(offset) as usize).read_volatile() }
    }

    /// The struct that the field at `offset` points to.
    #[inline(always)]
    pub fn to(self, offset: &u32) -> Option<Self> {
        Some(self.get::<u64>(offset)).filter(|&address| address != 0).map(Self)
    }
}

/// The current process's open file `descriptor`, or 0.
#[inline(always)]
pub fn open_file(descriptor: u32) -> u64 {
    let table =
        Typed::task().to(&OFFSETS.task_files).and_then(|open| open.to(&OFFSETS.files_table));
    let Some(table) = table.filter(|table| descriptor < table.get(&OFFSETS.table_size)) else {
        return 0;
    };
    // Some kernels track the array's address as a pointer, to which only a bounded amount may be added.
    let place = wrap::<{ 1 << 25 }>(descriptor as usize) as u64 * 8;
    read(table.get::<u64>(&OFFSETS.table_files).wrapping_add(place))
}

/// The start of a struct, fetched in one read, which costs little more than reading one field.
#[repr(C, align(8))]
pub struct Snapshot([Shared<u64>; 64]);

impl Snapshot {
    /// Fetches `length` bytes, fewer than 512.
    #[inline(always)]
    pub fn take(&self, address: u64, length: u32) {
        let (to, length) = (self.0.as_ptr().cast_mut(), wrap::<512>(length as usize) as u32);
        // SAFETY: the length is within the cells, which may be written through a shared reference.
        unsafe { helpers::bpf_probe_read_kernel(to.cast(), length, address as _) };
    }

    /// The pointer at `offset`.
    #[inline(always)]
    pub fn pointer(&self, offset: u32) -> u64 {
        at(&self.0, offset / 8).get()
    }

    /// The 32-bit number at `offset`.
    #[inline(always)]
    pub fn number(&self, offset: u32) -> u32 {
        self.pointer(offset).wrapping_shr(offset % 8 * 8) as u32
    }
}

/// Copies the 32 bytes that end at `from_end` so that they end at `to_end`. Neither may be below 32.
#[inline(always)]
pub fn copy_ending<const N: usize, const SLACK: usize>(
    to: &Buffer<N, SLACK>,
    to_end: u32,
    from: &Buffer<128, 32>,
    from_end: u32,
) {
    const { assert!(SLACK >= 32) };
    let to = to.at(to_end.wrapping_sub(32)).as_ptr().cast::<u64>();
    let from = from.at(from_end.wrapping_sub(32)).as_ptr().cast::<u64>();
    // SAFETY: each buffer's slack holds 32 bytes past any position. The instructions are written out, since the
    // compiler would split an unaligned word into bytes, and the verifier allows one on x86-64 and arm64.
    unsafe {
        core::arch::asm!(
            "{word} = *(u64 *)({from} + 0)", "*(u64 *)({to} + 0) = {word}",
            "{word} = *(u64 *)({from} + 8)", "*(u64 *)({to} + 8) = {word}",
            "{word} = *(u64 *)({from} + 16)", "*(u64 *)({to} + 16) = {word}",
            "{word} = *(u64 *)({from} + 24)", "*(u64 *)({to} + 24) = {word}",
            word = out(reg) _,
            from = in(reg) from,
            to = in(reg) to,
            options(nostack),
        );
    }
}

/// Identifies the file with this inode, under any name. Never 0, and never the key of a process.
#[inline(never)]
pub fn identity(inode: u64) -> u64 {
    let device = u64::from(follow!(inode, inode_filesystem, filesystem_device as u32));
    let place = (device << 32) | u64::from(follow!(inode, inode_generation as u32));
    let number = mix(follow!(inode, inode_number as u64));
    (number ^ place).wrapping_mul(0xbf58_476d_1ce4_e5b9) | 1 << 63
}
