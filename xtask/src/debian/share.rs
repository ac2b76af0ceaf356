//! The folder that the guest mounts, with all that it runs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::build::{Build, Executable};
use crate::shell::run;
use crate::{dist, paths};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Fills `folder` as `run.sh` expects.
pub fn fill(folder: &Path, build: &Build, suite: &Executable, arguments: &[String]) -> Result<()> {
    let (bin, files) = (folder.join("bin"), folder.join("files"));
    [&bin, &files].into_iter().try_for_each(fs::create_dir)?;
    fs::write(folder.join("run.sh"), include_str!("run.sh"))?;
    let lines: String = arguments.iter().flat_map(|word| [word, "\n"]).collect();
    fs::write(folder.join("arguments"), lines)?;

    for name in ["workload", "workload32", "janitor"] {
        copy(&build.workloads()?.join(name), &bin.join(name))?;
    }
    let packages = packages(build)?;
    copy(&packages.join("sidecar"), &files.join("sidecar"))?;
    for ending in ["amd64.deb", "image.tar"] {
        copy(&packages.join(format!("sidecar_{VERSION}_{ending}")), &files.join(ending))?;
    }
    let mut strip = Command::new("strip");
    run(strip.args(["--strip-debug", "-o"]).arg(files.join(&suite.name)).arg(&suite.path))?;
    run(Command::new("go")
        .args(["build", "-ldflags=-s -w", "-o"])
        .args([&files.join("server"), Path::new(".")])
        .envs([("GO111MODULE", "off"), ("CGO_ENABLED", "0")])
        .current_dir(suite.package.join("src/gateway/server")))
}

/// The folder that `SIDECAR_DIST` names, or else the debug build's packages.
fn packages(build: &Build) -> Result<PathBuf> {
    if let Some(folder) = env::var_os("SIDECAR_DIST") {
        return Ok(folder.into());
    }
    dist::debug(build)?;
    Ok(paths::target().join("debug/dist"))
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}
