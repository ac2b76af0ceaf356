//! Puts a sandbox's processes together into commands.
//!
//! `table` follows forks, execs and exits. `launch` decides which child begins a new command, `line` when two commands
//! are the same, and `files` what a command did to files.

mod command;
mod files;
mod launch;
pub mod line;
mod table;
mod tracker;

pub use command::{CommandEvent, Run};
pub use tracker::{Blamed, Commands};
