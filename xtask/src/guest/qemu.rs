//! Boots a guest, with its console on our terminal.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use super::console;
use crate::arch::Arch;
use crate::shell::{run, which};

const TIME_LIMIT: &str = "20m";
const FOREIGN_TIME_LIMIT: &str = "40m";
/// How `timeout` exits when the time is up.
const TIMED_OUT: i32 = 124;
/// With a thread for each CPU, QEMU 7.2 can keep its translation of code that another CPU has rewritten.
/// Attaching a probe rewrites the kernel's, and the guest then runs a stale breakpoint for ever.
const EMULATOR: &str = "tcg,thread=single";
const DISK_BYTES: u64 = 512 << 20;
const KERNEL_ARGUMENTS: &str = "quiet panic=-1 oops=panic mitigations=off cryptomgr.notests";

/// Runs the guest to its end, keeping its files in `folder`, and fails unless its tests passed.
/// Each line of its console is printed after `label`.
pub fn boot(arch: Arch, folder: &Path, kernel: &Path, initramfs: &Path, label: &str) -> Result<()> {
    let (disk, verdict) = (folder.join("disk"), folder.join("verdict"));
    File::create(&disk)?.set_len(DISK_BYTES)?;
    let mkfs = which("mkfs.ext4").unwrap_or("mkfs.ext4".into());
    run(Command::new(mkfs).args(["-q", "-O", "^has_journal"]).arg(&disk))?;

    let accelerator = if arch.is_foreign() { EMULATOR } else { accelerator() };
    let machine = match arch {
        Arch::Amd64 => "-cpu max",
        Arch::Arm64 if accelerator == "kvm" => "-machine virt,gic-version=max -cpu host",
        // It runs 32-bit programs, has every page size, and lacks the extensions that are slow to emulate.
        Arch::Arm64 => "-machine virt -cpu neoverse-n1",
    };
    // The kernel hands `init` the arguments that it does not know, as variables.
    let (verdict_port, terminals) = match arch {
        Arch::Amd64 => ("-serial chardev:verdict", "console=ttyS0 VERDICT_PORT=ttyS1"),
        Arch::Arm64 => ("-device pci-serial,chardev=verdict", "console=ttyAMA0 VERDICT_PORT=ttyS0"),
    };

    let time_limit = if arch.is_foreign() { FOREIGN_TIME_LIMIT } else { TIME_LIMIT };
    // Keeping the limit in a process of its own makes it hold even if we are killed.
    let mut qemu = Command::new("timeout")
        .args(["--foreground", time_limit, &format!("qemu-system-{}", arch.cpu())])
        .args(machine.split(' '))
        .args(["-accel", accelerator, "-smp", "2", "-m", "2G", "-no-reboot", "-nodefaults"])
        .args(["-nic", "none", "-display", "none", "-serial", "stdio", "-chardev"])
        .arg(format!("file,id=verdict,path={}", verdict.display()))
        .arg("-drive")
        .arg(format!("file={},if=virtio,format=raw,cache=unsafe", disk.display()))
        .args(verdict_port.split(' '))
        .args(["-append", &format!("{KERNEL_ARGUMENTS} {terminals}"), "-kernel"])
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let last_lines = console::relay(qemu.stdout.take().context("QEMU has no output")?, label);
    let status = qemu.wait()?;
    let fault = match fs::read_to_string(verdict).unwrap_or_default().trim() {
        _ if status.code() == Some(TIMED_OUT) => format!("the tests took over {time_limit}"),
        _ if !status.success() => format!("QEMU failed ({status})"),
        "passed" => return Ok(()),
        "failed" => "tests failed".into(),
        _ => "the guest stopped before its tests had ended".into(),
    };
    bail!("{fault}. Its console ended with:\n{last_lines}")
}

/// Some virtual machines have a /dev/kvm but no virtualisation in their CPU.
pub fn accelerator() -> &'static str {
    let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let supported = cpu.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"));
    let permitted = || File::options().read(true).write(true).open("/dev/kvm").is_ok();
    if (supported || Arch::HOST == Arch::Arm64) && permitted() { "kvm" } else { EMULATOR }
}
