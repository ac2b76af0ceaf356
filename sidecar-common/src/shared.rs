//! A cell for memory that the probes and the daemon both use.

#![expect(
    unsafe_code,
    reason = "volatile and atomic access to memory that is shared with the kernel"
)]

use core::cell::UnsafeCell;

/// A value that may change at any time, because a probe on another CPU, or the daemon, can write to it.
///
/// Every read is a real load, which also keeps the verifier from tracking the value through a loop.
#[derive(Default)]
#[repr(transparent)]
pub struct Shared<T>(UnsafeCell<T>);

// SAFETY: the cell has the layout of `T`, and adds no invariant.
unsafe impl<T: bytemuck::Zeroable> bytemuck::Zeroable for Shared<T> {}

// SAFETY: maps must be `Sync`. Probes on two CPUs may race on a cell, which BPF defines: each sees some written value.
#[cfg(target_arch = "bpf")]
unsafe impl<T> Sync for Shared<T> {}

impl<T: bytemuck::Pod> Shared<T> {
    /// Reads it.
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: the daemon keeps the cell to one thread, it lends no reference to its contents, and any bits are a valid `T`.
        unsafe { self.0.get().read_volatile() }
    }

    /// Writes it. On arm64 a probe's plain writes can be seen in any order, and only the atomic ones order the rest.
    #[inline(always)]
    pub fn set(&self, value: T) {
        // The daemon's writes reach the probes in order. On x86-64 this is no instruction.
        #[cfg(not(target_arch = "bpf"))]
        core::sync::atomic::fence(core::sync::atomic::Ordering::Release);
        // SAFETY: as for `get`.
        unsafe { self.0.get().write_volatile(value) }
    }

    /// The field at `OFFSET`, as a cell of its own. The function only names the field's type.
    #[inline(always)]
    pub fn field<const OFFSET: usize, F: bytemuck::Pod>(&self, _: fn(&T) -> F) -> &Shared<F> {
        const {
            assert!(OFFSET + size_of::<F>() <= size_of::<T>());
            assert!(OFFSET.is_multiple_of(align_of::<F>()) && align_of::<F>() <= align_of::<T>());
        }
        // SAFETY: the assertions keep the field aligned and inside the cell, and any bits are valid for both types.
        unsafe { &*self.0.get().byte_add(OFFSET).cast() }
    }

    /// Replaces it with `change` of it, not atomically.
    #[inline(always)]
    pub fn update(&self, change: impl FnOnce(T) -> T) {
        self.set(change(self.get()));
    }
}

impl<T> Shared<T> {
    /// Its address, for a kernel helper to read or write.
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        self.0.get()
    }
}

macro_rules! atomic {
    ($number:ty, $atomic:ident) => {
        impl Shared<$number> {
            /// Adds to it atomically, wrapping, and gives what it was.
            #[inline(always)]
            pub fn add(&self, amount: $number) -> $number {
                #[cfg(target_arch = "bpf")]
                // SAFETY: the pointer is to a live, aligned number.
                return unsafe {
                    core::intrinsics::atomic_xadd::<_, _, ORDER>(self.as_ptr(), amount)
                };
                #[cfg(not(target_arch = "bpf"))]
                // SAFETY: the pointer is to a live, aligned number, which no other thread of this process can reach.
                unsafe { core::sync::atomic::$atomic::from_ptr(self.as_ptr()) }
                    .fetch_add(amount, ORDER)
            }

            /// Sets these `bits` in it atomically.
            #[inline(always)]
            pub fn set_bits(&self, bits: $number) {
                #[cfg(target_arch = "bpf")]
                // SAFETY: as for `add`.
                unsafe {
                    core::intrinsics::atomic_or::<_, _, ORDER>(self.as_ptr(), bits)
                };
                #[cfg(not(target_arch = "bpf"))]
                // SAFETY: as for `add`.
                unsafe { core::sync::atomic::$atomic::from_ptr(self.as_ptr()) }
                    .fetch_or(bits, ORDER);
            }

            /// Subtracts the current value and returns it, so that no concurrent addition is lost.
            pub fn take(&self) -> $number {
                let amount = self.get();
                if amount != 0 {
                    self.add(amount.wrapping_neg());
                }
                amount
            }

            /// Sets it to `new` atomically if it is `old`, and says whether it was.
            #[inline(always)]
            pub fn exchange(&self, old: $number, new: $number) -> bool {
                #[cfg(target_arch = "bpf")]
                // SAFETY: as for `add`.
                return unsafe {
                    core::intrinsics::atomic_cxchg::<_, ORDER, ORDER>(self.as_ptr(), old, new)
                }
                .1;
                #[cfg(not(target_arch = "bpf"))]
                // SAFETY: as for `add`.
                unsafe { core::sync::atomic::$atomic::from_ptr(self.as_ptr()) }
                    .compare_exchange(old, new, ORDER, ORDER)
                    .is_ok()
            }
        }
    };
}

#[cfg(target_arch = "bpf")]
const ORDER: core::intrinsics::AtomicOrdering = core::intrinsics::AtomicOrdering::SeqCst;
#[cfg(not(target_arch = "bpf"))]
const ORDER: core::sync::atomic::Ordering = core::sync::atomic::Ordering::SeqCst;

atomic!(u32, AtomicU32);
atomic!(u64, AtomicU64);
