//! The gateway, which reads what sandboxes say to the hosts that their profiles name.

pub mod authority;
