//! Name lookups in a static binary.

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

/// Has names looked up in `/etc/hosts` and then in DNS, which glibc has built in. It would otherwise load the modules
/// that the host's `nsswitch.conf` names, and one from another release of glibc can crash a static binary.
pub fn use_built_in_resolver() {
    // SAFETY: both pointers are C strings that last for ever.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}
