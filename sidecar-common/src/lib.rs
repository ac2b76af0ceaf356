//! What sidecar's probes and its daemon share: layouts, map keys and the matchers that both sides run.

#![cfg_attr(not(test), no_std)]

pub mod syscall;
