//! What the hooks do with a file, a flow or a lookup: match it against the rules, enforce them, and report it.

pub mod capture;
pub mod command_lines;
pub mod commands;
pub mod credentials;
pub mod files;
pub mod flows;
pub mod lookups;
pub mod losses;
pub mod scripts;
pub mod services;
mod shares;
