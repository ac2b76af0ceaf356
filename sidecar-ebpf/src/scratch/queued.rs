//! The key that a probe is putting in a sandbox's queue, or has taken from it.

use sidecar_common::Shared;
use sidecar_common::share::{QueuePlace, QueuedKey};

/// A queue's key and value, built here to spare the stack.
#[repr(C)]
pub struct Queued {
    place: [Shared<u64>; 2],
    pub key: [Shared<u64>; 4],
}

impl Queued {
    #[inline(always)]
    pub fn key<K>(&self) -> &K {
        const { assert!(size_of::<K>() <= size_of::<QueuedKey>() && align_of::<K>() <= 8) };
        // SAFETY: the size and alignment fit, every key is made of plain numbers, and the scratch buffer is this probe's.
        unsafe { &*self.key.as_ptr().cast() }
    }

    #[inline(always)]
    pub fn place(&self, place: QueuePlace) -> &QueuePlace {
        self.place[0].set(place.cgroup);
        self.place[1].set(place.place);
        // SAFETY: the two words are the struct's two fields, and are not written while a helper reads them.
        unsafe { &*self.place.as_ptr().cast() }
    }
}
