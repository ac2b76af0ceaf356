//! The flow that a probe is looking up or adding.

use sidecar_common::Shared;
use sidecar_common::net::{Address, Flow, FlowKey};

use crate::maps::{FLOWS, Find};

/// A flow's key and value, built here to spare the stack.
#[repr(C)]
pub struct Draft {
    key: Shared<FlowKey>,
    pub value: Flow,
}

macro_rules! key {
    ($draft:expr, $field:ident) => {
        $draft.key.field::<{ core::mem::offset_of!(FlowKey, $field) }, _>(|key| key.$field)
    };
}

impl Draft {
    #[inline(always)]
    pub fn set_key(&self, cookie: u64, address: Address, port: u16) {
        key!(self, cookie).set(cookie);
        key!(self, address).set(address);
        key!(self, port).set(port.into());
    }

    #[inline(always)]
    pub fn key(&self) -> &FlowKey {
        // SAFETY: the scratch buffer is this probe's alone, and the key is not written while a helper reads it.
        unsafe { &*self.key.as_ptr() }
    }

    #[inline(always)]
    pub fn find(&self) -> Option<&'static Flow> {
        FLOWS.find(self.key())
    }

    #[inline(always)]
    pub fn remove(&self) -> bool {
        FLOWS.remove(self.key()).is_ok()
    }
}
