//! Installs what the machine lacks.

pub mod apt;
pub mod bookworm;
mod conda;
pub mod needs;
pub mod probes;
pub mod python;

use std::ffi::OsString;

use anyhow::Result;

use crate::paths::cached;
use crate::shell::{announce, path_with, which};

/// Installs what tests and benchmarks run, and returns the `PATH` on which they find it.
pub fn test_components() -> Result<OsString> {
    apt::install(needs::TESTS)?;
    apt::install(needs::DOCKER_CLIENT)?;
    let mut folders = vec![python::programs()?];
    for need in needs::CONDA.iter().filter(|need| which(need.program).is_none()) {
        let install = |folder: &_| conda::install(folder, need.package, &[]);
        match cached(&need.package.replace('=', "-"), &format!("bin/{}", need.program), install) {
            Ok(folder) => folders.push(folder.join("bin")),
            // The other tests are still worth running.
            Err(error) => {
                announce(
                    "Warning",
                    &format!("tests that need {} will fail: {error:#}", need.program),
                );
            }
        }
    }
    path_with(folders)
}
