//! Packages from PyPI, in a virtual environment of xtask's own.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{apt, needs};
use crate::paths::cached;
use crate::shell::{announce, run};

/// Makes the environment if need be, and returns the folder of its programs.
pub fn programs() -> Result<PathBuf> {
    // Another list of packages gets another environment.
    let mut list = DefaultHasher::new();
    needs::PYPI.hash(&mut list);
    Ok(cached(&format!("python-{:08x}", list.finish() as u32), "bin/python3", install)?.join("bin"))
}

fn install(folder: &Path) -> Result<()> {
    apt::install(needs::PYTHON)?;
    announce("Installing", &format!("{} from PyPI", needs::PYPI.join(", ")));
    run(Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(folder))?;
    run(Command::new(folder.join("bin/pip"))
        .args(["install", "--quiet", "--disable-pip-version-check"])
        .args(needs::PYPI))
}
