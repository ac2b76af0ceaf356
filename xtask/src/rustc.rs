//! xtask as a wrapper round rustc, which keeps the probes' symbols the same on every machine.
//!
//! Symbols hold a hash of `-C metadata`. Cargo derives that from, among other things, the folder
//! that `core`'s source is in.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

const MARK: &str = "SIDECAR_XTASK_WRAPS_RUSTC";

/// Has `cargo` call rustc through us.
pub fn wrap(cargo: &mut Command) -> Result<()> {
    cargo.env("RUSTC_WRAPPER", env::current_exe()?).env(MARK, "1");
    Ok(())
}

/// Whether cargo called us in rustc's place.
pub fn is_wanted() -> bool {
    env::var_os(MARK).is_some()
}

/// Becomes rustc. It returns only when that fails.
pub fn exec() -> Result<()> {
    let mut arguments: Vec<OsString> = env::args_os().skip(1).collect();
    // Build scripts and macros are built without `--target`, and can stay as they are.
    if arguments.iter().any(|argument| argument == "--target") {
        // rustc adds the crate's name by itself.
        let fixed = format!("metadata={}", env::var("CARGO_PKG_VERSION").unwrap_or_default());
        for argument in &mut arguments {
            if argument.as_encoded_bytes().starts_with(b"metadata=") {
                *argument = fixed.clone().into();
            }
        }
    }
    let (rustc, arguments) = arguments.split_first().context("cargo named no compiler")?;
    Err(Command::new(rustc).args(arguments).exec()).context("cannot start rustc")
}
