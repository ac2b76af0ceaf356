//! The log, through the library and through `sidecar log`.

mod mask;
mod support;
mod writing;
