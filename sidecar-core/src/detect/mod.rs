//! From observations to findings. Everything here is pure: the caller passes the time.

pub mod budget;
pub mod learned;
