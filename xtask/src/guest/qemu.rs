//! Boots a guest, with its console on our terminal.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, bail, ensure};

use crate::shell::{run, which};

const TIME_LIMIT: &str = "20m";
/// How `timeout` exits when the time is up.
const TIMED_OUT: i32 = 124;
const DISK_BYTES: u64 = 512 << 20;
const KERNEL_ARGUMENTS: &str =
    "console=ttyS0 quiet panic=-1 oops=panic mitigations=off cryptomgr.notests";

/// Runs the guest to its end, keeping its files in `folder`, and fails unless its tests passed.
pub fn boot(folder: &Path, kernel: &Path, initramfs: &Path) -> Result<()> {
    let (disk, verdict) = (folder.join("disk"), folder.join("verdict"));
    File::create(&disk)?.set_len(DISK_BYTES)?;
    let mkfs = which("mkfs.ext4").unwrap_or("mkfs.ext4".into());
    run(Command::new(mkfs).args(["-q", "-O", "^has_journal"]).arg(&disk))?;

    // Keeping the limit in a process of its own makes it hold even if we are killed.
    let status = Command::new("timeout")
        .args(["--foreground", TIME_LIMIT, "qemu-system-x86_64", "-accel", accelerator()])
        .args(["-cpu", "max", "-smp", "2", "-m", "2G", "-no-reboot", "-nodefaults"])
        .args(["-nic", "none", "-display", "none", "-serial", "stdio", "-serial"])
        .arg(format!("file:{}", verdict.display()))
        .arg("-drive")
        .arg(format!("file={},if=virtio,format=raw,cache=unsafe", disk.display()))
        .args(["-append", KERNEL_ARGUMENTS, "-kernel"])
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .status()?;
    ensure!(status.code() != Some(TIMED_OUT), "the tests took over {TIME_LIMIT}");
    ensure!(status.success(), "QEMU failed ({status})");
    match fs::read_to_string(verdict)?.trim() {
        "passed" => Ok(()),
        "failed" => bail!("tests failed"),
        _ => bail!("the guest stopped before its tests had ended"),
    }
}

/// Some virtual machines have a /dev/kvm but no virtualisation in their CPU.
fn accelerator() -> &'static str {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let supported = cpu.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"));
    let permitted = || File::options().read(true).write(true).open("/dev/kvm").is_ok();
    if supported && permitted() { "kvm" } else { "tcg" }
}
