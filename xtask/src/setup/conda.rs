//! Packages from conda-forge, for what Debian lacks.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{announce, run, which};

/// micromamba, or a client that takes the same arguments.
fn client() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(which)
}

/// Makes `folder` an environment that holds `package`.
pub fn install(folder: &Path, package: &str, flags: &[&str]) -> Result<()> {
    let client = client().with_context(|| {
        format!("{package} comes from conda-forge; put micromamba (or conda) on PATH")
    })?;
    announce("Installing", &format!("{package} from conda-forge"));
    run(Command::new(client)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .args(flags)
        .arg("--prefix")
        .arg(folder)
        .arg(package))
}
