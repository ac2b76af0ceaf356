//! Indexes and loops in the forms that the kernel's verifier accepts.

#![expect(unsafe_code, reason = "inline assembly, the `bpf_loop` helper, and bytes read as words")]

use bytemuck::Zeroable;

use crate::Shared;

/// `value` modulo `N`, which is a power of two.
///
/// The compiler drops a mask that it can prove needless, while the verifier cannot follow the proof.
#[inline(always)]
pub fn wrap<const N: usize>(value: usize) -> usize {
    const { assert!(N.is_power_of_two()) };
    #[cfg(target_arch = "bpf")]
    // SAFETY: the instruction only masks a register, after which the bound holds.
    unsafe {
        let mut value = value;
        core::arch::asm!("{0} &= {mask}", inout(reg) value, mask = const N - 1, options(nomem, nostack));
        core::hint::assert_unchecked(value < N);
        value
    }
    #[cfg(not(target_arch = "bpf"))]
    {
        value % N
    }
}

/// Returns `value`, hiding what is known about it from the compiler.
#[inline(always)]
pub fn black_box(value: u64) -> u64 {
    #[cfg(target_arch = "bpf")]
    // SAFETY: the instruction changes nothing. An empty block would give the kernel two line records at one offset.
    unsafe {
        let mut value = value;
        core::arch::asm!("{0} += 0", inout(reg) value, options(nomem, nostack));
        value
    }
    #[cfg(not(target_arch = "bpf"))]
    {
        value
    }
}

/// 1 for zero, else 0. A branch would double the verifier's work.
#[inline(always)]
pub(crate) fn is_zero(value: u64) -> u64 {
    (!black_box(value.wrapping_neg()) & !value) >> 63
}

/// The item at `index` modulo the array's length.
#[inline(always)]
pub fn at<T, const N: usize>(array: &[T; N], index: u32) -> &T {
    &array[wrap::<N>(index as usize)]
}

/// Calls `body` with 0, 1, … until it returns false or has run `times` times.
#[inline(always)]
pub fn repeat<F: Fn(u32) -> bool>(times: u32, body: F) {
    #[cfg(target_arch = "bpf")]
    {
        extern "C" fn turn<F: Fn(u32) -> bool>(index: u64, body: &F) -> u64 {
            // The verifier wants to see that the result is 0 or 1.
            wrap::<2>(usize::from(!body(index as u32))) as u64
        }
        type Loop<F> = extern "C" fn(u32, extern "C" fn(u64, &F) -> u64, &F, u64) -> i64;
        // SAFETY: a helper is called by its number, and 181 is `bpf_loop`, which has this signature.
        let bpf_loop = unsafe { core::mem::transmute::<usize, Loop<F>>(181) };
        bpf_loop(times, turn::<F>, &body, 0);
    }
    #[cfg(not(target_arch = "bpf"))]
    let _ = (0..times).all(body);
}

/// `N` bytes, and room past them for a copy of `SLACK` bytes that starts at any of them.
#[derive(Zeroable)]
#[repr(C, align(8))]
pub struct Buffer<const N: usize, const SLACK: usize> {
    bytes: [Shared<u8>; N],
    slack: [Shared<u8>; SLACK],
}

impl<const N: usize, const SLACK: usize> Buffer<N, SLACK> {
    /// The byte at `index` modulo `N`.
    #[inline(always)]
    pub fn at(&self, index: u32) -> &Shared<u8> {
        at(&self.bytes, index)
    }

    /// The word at the fixed `index`, which is eight bytes.
    #[inline(always)]
    pub(crate) fn word(&self, index: usize) -> u64 {
        let bytes = &self.bytes[index * 8..][..8];
        // SAFETY: these are eight cells, aligned as the buffer is, and any bits are valid for a word.
        unsafe { &*bytes.as_ptr().cast::<Shared<u64>>() }.get()
    }
}
