//! Installs what the machine lacks.

pub mod apt;
pub mod archive;
mod conda;
pub mod cross;
pub mod needs;
pub mod probes;
pub mod python;

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;

use self::archive::{Archive, TRIXIE};
use crate::paths::cached;
use crate::shell::{announce, path_with, which};

/// Installs what tests and benchmarks run, and returns the `PATH` on which they find it.
pub fn test_components() -> Result<OsString> {
    apt::install(needs::TESTS)?;
    apt::install(needs::DOCKER_CLIENT)?;
    let mut folders = vec![python::programs()?, python::frameworks()?, later_runsc()?];
    let programs = needs::CONDA.iter().map(|need| {
        let name = need.alias.unwrap_or(need.program);
        (name, which(name).is_none().then(|| from_conda(need)).transpose())
    });
    for (name, installed) in programs.chain([("clients-python", python::clients().map(Some))]) {
        match installed {
            Ok(folder) => folders.extend(folder),
            // The other tests are still worth running.
            Err(error) => {
                announce("Warning", &format!("tests that need {name} will fail: {error:#}"))
            }
        }
    }
    path_with(folders)
}

/// Installs `need`, and returns the folder in which tests find it.
pub fn from_conda(need: &needs::Conda) -> Result<PathBuf> {
    let program = format!("bin/{}", need.program);
    let folder = cached(&need.package.replace('=', "-"), &program, |folder| {
        conda::install(folder, need.package, &[])?;
        Ok(need.alias.map_or(Ok(()), |alias| symlink(&program, folder.join(alias)))?)
    })?;
    Ok(if need.alias.is_some() { folder } else { folder.join("bin") })
}

/// A folder that holds Debian 13's runsc, as `later-runsc`. It is static, so it runs on any release.
fn later_runsc() -> Result<PathBuf> {
    cached("later-runsc", "later-runsc", |folder| {
        Archive::open(TRIXIE)?.unpack(&["runsc"], folder)?;
        Ok(fs::rename(folder.join("usr/bin/runsc"), folder.join("later-runsc"))?)
    })
}
