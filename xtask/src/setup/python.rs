//! Packages from PyPI, in virtual environments of xtask's own.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{apt, conda, needs};
use crate::paths::{cached, workspace};
use crate::shell::{announce, run};

/// Makes the environment if need be, and returns the folder of its programs.
pub fn programs() -> Result<PathBuf> {
    Ok(cached(&name_for("python", needs::PYPI), "bin/python3", install)?.join("bin"))
}

/// Makes the agent frameworks' environment if need be, and returns its folder. Tests find it by `frameworks-python`.
pub fn frameworks() -> Result<PathBuf> {
    let list = workspace().join(needs::FRAMEWORKS);
    cached(&name_for("frameworks", fs::read(&list)?), "frameworks-python", |folder| {
        let uv = programs()?.join("uv");
        announce("Installing", "the agent frameworks from PyPI");
        // The tests' containers mount /usr, and so have this Python too.
        run(Command::new(uv).args(["venv", "--quiet", "--python=/usr/bin/python3"]).arg(folder))?;
        install_list(folder, &list)?;
        Ok(symlink("bin/python3", folder.join("frameworks-python"))?)
    })
}

/// The same for the gateway's clients, which tests find by `clients-python`.
pub fn clients() -> Result<PathBuf> {
    let list = workspace().join(needs::CLIENTS);
    let name = name_for("clients", (needs::CLIENTS_PYTHON, fs::read(&list)?));
    cached(&name, "clients-python", |folder| {
        conda::install(folder, needs::CLIENTS_PYTHON, &[])?;
        announce("Installing", "the model providers' clients from PyPI");
        install_list(folder, &list)?;
        Ok(symlink("bin/python3", folder.join("clients-python"))?)
    })
}

fn install_list(folder: &Path, list: &Path) -> Result<()> {
    run(Command::new(programs()?.join("uv"))
        .args(["pip", "install", "--quiet", "--no-deps", "--compile-bytecode", "--python"])
        .arg(folder)
        .arg("--requirements")
        .arg(list))
}

/// Another list of packages gets another environment.
fn name_for(kind: &str, packages: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    packages.hash(&mut hasher);
    format!("{kind}-{:08x}", hasher.finish() as u32)
}

fn install(folder: &Path) -> Result<()> {
    apt::install(needs::PYTHON)?;
    announce("Installing", &format!("{} from PyPI", needs::PYPI.join(", ")));
    run(Command::new("/usr/bin/python3").args(["-m", "venv"]).arg(folder))?;
    run(Command::new(folder.join("bin/pip"))
        .args(["install", "--quiet", "--disable-pip-version-check"])
        .args(needs::PYPI))
}
