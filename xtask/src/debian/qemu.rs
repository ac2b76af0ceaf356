//! Boots the guest, with its console on our terminal.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};

use crate::guest::accelerator;

const TIME_LIMIT: &str = "90m";
/// How `timeout` exits when the time is up.
const TIMED_OUT: i32 = 124;
/// A login prompt would take the console from the tests.
const KERNEL_ARGUMENTS: &str = "root=/dev/vda rw console=ttyS0 quiet loglevel=3 panic=-1 oops=panic \
    mitigations=off init_on_alloc=0 cryptomgr.notests systemd.wants=tests.service systemd.mask=serial-getty@ttyS0.service";

/// Runs the guest to its end, with `share` mounted, and fails unless its tests passed. `image` is left as it is.
pub fn boot(image: &Path, share: &Path) -> Result<()> {
    // Keeping the limit in a process of its own makes it hold even if we are killed.
    let status = Command::new("timeout")
        .args(["--foreground", TIME_LIMIT, "qemu-system-x86_64", "-accel", accelerator()])
        .args(["-cpu", "Westmere", "-smp", "1", "-m", "3G", "-no-reboot", "-nodefaults"])
        .args(["-nic", "none", "-display", "none", "-serial", "stdio"])
        .args(["-kernel", "vmlinuz", "-initrd", "initramfs", "-append", KERNEL_ARGUMENTS])
        .args(["-drive", "file=disk,if=virtio,format=raw,snapshot=on", "-virtfs"])
        .arg(format!("local,path={},mount_tag=host,security_model=none", share.display()))
        .current_dir(image)
        .stdin(Stdio::null())
        .status()?;
    ensure!(status.code() != Some(TIMED_OUT), "the tests took over {TIME_LIMIT}");
    ensure!(status.success(), "QEMU failed ({status})");
    match fs::read_to_string(share.join("verdict")).unwrap_or_default().trim() {
        "passed" => Ok(()),
        "failed" => bail!("tests failed"),
        _ => bail!("the guest stopped before its tests had ended"),
    }
}
