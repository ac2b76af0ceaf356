//! The current task: which sandbox it is in, whether it is the workload's, and how it is held.

pub mod doom;
pub mod holds;
pub mod namespaces;
pub mod runtime;
pub mod sandbox;
