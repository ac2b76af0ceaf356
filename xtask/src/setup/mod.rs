//! Installs what the machine lacks.

pub mod apt;
pub mod conda;
pub mod needs;
pub mod probes;
