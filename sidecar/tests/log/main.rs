//! The log, through the library and through `sidecar log`.

mod bundle;
mod cli;
mod commands;
mod fixture;
mod keys;
mod limits;
mod mask;
mod racing;
mod recovery;
mod requests;
mod restoring;
mod support;
mod tampering;
mod writing;
