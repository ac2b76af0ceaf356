//! Debian and Ubuntu packages.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

use super::needs::Debian;
use crate::shell::{announce, as_root, probe, run, which};

/// Installs those of `needs` that the machine lacks, and starts none of their services.
pub fn install(needs: &[Debian]) -> Result<()> {
    let packages: Vec<_> = lacking(needs).collect();
    if packages.is_empty() {
        return Ok(());
    }
    let list = packages.join(" ");
    ensure!(which("apt-get").is_some(), "apt is missing; install the likes of these: {list}");
    announce("Installing", &list);
    update()?;

    // Package scripts start and enable services through these helpers. Shadowing them for this
    // one run changes nothing on the machine, where a policy-rc.d would outlive a Ctrl-C.
    let shadows = tempfile::tempdir()?;
    fs::set_permissions(shadows.path(), fs::Permissions::from_mode(0o755))?;
    for helper in ["invoke-rc.d", "update-rc.d", "deb-systemd-invoke", "deb-systemd-helper"] {
        std::os::unix::fs::symlink("/bin/true", shadows.path().join(helper))?;
    }
    let path = format!("DPkg::Path={}:/usr/sbin:/usr/bin:/sbin:/bin", shadows.path().display());
    run(apt_get()?
        .args(["install", "--yes", "--no-install-recommends", "-o", &path])
        .args(packages))
}

/// Whether `needs` are installed or can be, on this release.
pub fn offers(needs: &[Debian]) -> Result<bool> {
    for package in lacking(needs) {
        if which("apt-get").is_none() {
            return Ok(false);
        }
        update()?;
        if probe(Command::new("apt-get").args(["install", "--simulate", package])).is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Refreshes apt's lists, once a run.
fn update() -> Result<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    // One unreachable third-party source fails the update, though the rest were fetched.
    if !DONE.swap(true, Ordering::Relaxed) && !apt_get()?.arg("update").status()?.success() {
        announce("Warning", "apt-get update failed; going on with the lists at hand");
    }
    Ok(())
}

fn lacking(needs: &[Debian]) -> impl Iterator<Item = &'static str> {
    let present = |what: &str| match Path::new(what) {
        path if path.is_absolute() => path.exists(),
        _ => which(what).is_some(),
    };
    let needed = needs.iter().filter(move |need| !need.unless.is_some_and(present));
    needed.map(|need| need.package).filter(|package| !installed(package))
}

fn installed(package: &str) -> bool {
    let format = "--showformat=${db:Status-Status}";
    let status = probe(Command::new("dpkg-query").args(["--show", format, package]));
    status.is_some_and(|status| status == "installed")
}

fn apt_get() -> Result<Command> {
    // Ubuntu's needrestart would restart the machine's own services.
    let variables = [("DEBIAN_FRONTEND", "noninteractive"), ("NEEDRESTART_SUSPEND", "1")];
    let mut command = as_root("apt-get", &variables.map(|(name, value)| (name, value.into())))?;
    command.args(["-qq", "-o", "DPkg::Lock::Timeout=300", "-o", "Dpkg::Use-Pty=0"]);
    Ok(command)
}
