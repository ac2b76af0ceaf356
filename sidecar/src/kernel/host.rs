//! Whether the probes can run on this host, and if not, the cause.

use std::os::unix::fs::MetadataExt;

use aya::programs::ProgramType;
use aya::sys::{BpfHelper, is_helper_supported};
use rustix::thread::CapabilitySet;

use super::{Error, btf, refused};

/// The inode number of the kernel's first pid namespace.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;
/// Every kernel from this one on has all that the probes need. An earlier one may have it backported, as RHEL 9's has.
const COMPLETE_SINCE: [u32; 2] = [6, 1];
/// The newest helpers that the probes call.
const HELPERS: [(&str, BpfHelper); 2] = [
    ("bpf_loop", BpfHelper::BPF_FUNC_loop),
    ("bpf_task_pt_regs", BpfHelper::BPF_FUNC_task_pt_regs),
];
/// Without this allocator, a probe that adds to a map can deadlock the kernel. Such a probe loads all the same, so the
/// type is looked for in the kernel's BTF.
const ALLOCATOR: &str = "bpf_mem_alloc";

/// Checks, without attaching anything, that this process could run the probes.
pub fn check_host() -> Result<(), Error> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    check_pid_namespace(&release)?;
    check_capabilities()?;
    std::fs::File::open(btf::PATH).map_err(Error::NoBtf)?;
    let version: Vec<u32> =
        release.split(|c: char| !c.is_ascii_digit()).take(2).flat_map(str::parse).collect();
    if version[..] < COMPLETE_SINCE[..] { check_backports(&release) } else { Ok(()) }
}

/// The probes know a process by its id in the kernel's first namespace, which means nothing in any other.
fn check_pid_namespace(release: &str) -> Result<(), Error> {
    let own = std::fs::metadata("/proc/self/ns/pid");
    if !own.is_ok_and(|namespace| namespace.ino() != FIRST_PID_NAMESPACE) {
        return Ok(());
    }
    let first_process = std::fs::read_to_string("/proc/1/comm").unwrap_or_default();
    let why = if release.to_ascii_lowercase().contains("microsoft") {
        "WSL runs each distribution, Docker Desktop's too, in a pid namespace that cannot be left, \
         and the probes' process ids mean nothing there; run sidecar and its sandboxes in a Linux virtual machine"
    } else if ["systemd", "init"].contains(&first_process.trim_end()) {
        "this machine is itself a container, as under LXC or kind, and the probes' process ids mean nothing in its \
         pid namespace; run sidecar on the host beneath it, or in a virtual machine"
    } else {
        "this process is in a pid namespace of its own, which hides the sandboxes' processes; \
         run it in the host's (in a container: `--pid=host`)"
    };
    Err(Error::Host(why.into()))
}

fn check_capabilities() -> Result<(), Error> {
    let held = rustix::thread::capabilities(None)
        .map_err(refused("read this process's capabilities"))?
        .effective;
    let needed = [
        (CapabilitySet::BPF | CapabilitySet::SYS_ADMIN, "CAP_BPF"),
        (CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN, "CAP_PERFMON"),
        (CapabilitySet::NET_ADMIN | CapabilitySet::SYS_ADMIN, "CAP_NET_ADMIN"),
        // Without it, a process that the probes have stopped could never be let go.
        (CapabilitySet::KILL, "CAP_KILL"),
    ];
    let lacking = needed.iter().find(|(any, _)| !held.intersects(*any));
    lacking.map_or(Ok(()), |(_, name)| Err(Error::NotRoot(name)))
}

/// Names what an earlier kernel lacks. A trial that cannot be made is left to the load, which tries everything.
fn check_backports(release: &str) -> Result<(), Error> {
    let absent = HELPERS.iter().filter(|&&(_, helper)| {
        is_helper_supported(ProgramType::RawTracePoint, helper).is_ok_and(|supported| !supported)
    });
    let mut lacking: Vec<&str> = absent.map(|&(name, _)| name).collect();
    let types = std::fs::read(btf::PATH).map_err(Error::NoBtf)?;
    if memchr::memmem::find(&types, format!("\0{ALLOCATOR}\0").as_bytes()).is_none() {
        lacking.push(ALLOCATOR);
    }
    if lacking.is_empty() {
        return Ok(());
    }
    Err(Error::Host(format!(
        "Linux {release} lacks {}, which the probes need; use Linux 6.1 or later, or a kernel with its eBPF backported",
        lacking.join(", ")
    )))
}
