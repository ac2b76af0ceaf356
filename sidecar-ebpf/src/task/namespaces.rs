//! The user namespaces that a sandbox makes for itself.

use sidecar_common::slot::Slot;

use crate::kernel::{self, follow};

/// One more than the depth of the current task's user namespace.
#[inline(always)]
pub fn user_depth() -> u32 {
    follow!(kernel::current_task(), task_credentials, credentials_users, users_level as u32)
        .wrapping_add(1)
}

/// Whether the current task is in a user namespace that the sandbox made, whose privileges reach nothing outside it.
#[inline(always)]
pub fn is_in_own_user_namespace(slot: &Slot) -> bool {
    user_depth() > slot.user_depth.get().max(1)
}
