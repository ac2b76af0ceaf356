//! Loads the probes, and attaches those that are not tied to a cgroup.

use std::os::unix::fs::MetadataExt;

use aya::programs::{BtfTracePoint, Lsm, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader};
use rustix::thread::CapabilitySet;

use super::tables::Plain;
use super::{Error, Network, Rings, Tables, Tier, btf, refused};
use crate::config::{DaemonSettings, TierChoice};
use crate::model::syscall;

static OBJECT: &[u8] = aya::include_bytes_aligned!("probes.o");

/// Each program is named after its hook.
const TRACEPOINTS: [&str; 7] = [
    "sys_exit",
    "sched_process_exit",
    "sched_process_exec",
    "sched_process_fork",
    "cgroup_attach_task",
    "cgroup_rmdir",
    "cgroup_mkdir",
];
/// `file_open` is last, since its first run is what switches the tier on.
const LSM_HOOKS: [&str; 10] = [
    "path_unlink",
    "path_rmdir",
    "path_mknod",
    "path_mkdir",
    "path_symlink",
    "path_truncate",
    "path_link",
    "path_rename",
    "bprm_check_security",
    "file_open",
];
/// The inode number of the host's pid namespace.
const HOST_PIDS: u64 = 0xefff_fffc;

/// The loaded probes. Dropping them unloads everything.
pub struct Probes {
    /// Their maps.
    pub tables: Tables,
    /// Their events.
    pub rings: Rings,
    /// The programs that attach to cgroups.
    pub network: Network,
    /// How much they can refuse.
    pub tier: Tier,
    /// Why the tier is the portable one.
    pub without_lsm: Option<String>,
}

/// Checks, without loading anything, that this process could run the probes.
pub fn check_host() -> Result<(), Error> {
    if !cfg!(target_arch = "x86_64") {
        return Err(Error::Host("the probes are for x86-64 hosts only".into()));
    }
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let version: Vec<u32> =
        release.split(|c: char| !c.is_ascii_digit()).take(2).flat_map(str::parse).collect();
    if version[..] < [6, 1][..] {
        return Err(Error::Host(format!(
            "this kernel is {release}, and the probes need Linux 6.1 or later"
        )));
    }
    let held = rustix::thread::capabilities(None)
        .map_err(refused("read this process's capabilities"))?
        .effective;
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
        (CapabilitySet::NET_ADMIN, "CAP_NET_ADMIN"),
    ];
    if let Some((_, name)) =
        needed.iter().find(|(one, _)| !held.intersects(*one | CapabilitySet::SYS_ADMIN))
    {
        return Err(Error::NotRoot(name));
    }
    if std::fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() != HOST_PIDS) {
        let why = "this process is in a pid namespace of its own, which hides the sandboxes' processes; \
            run it in the host's (in a container: `--pid=host`)";
        return Err(Error::Host(why.into()));
    }
    std::fs::File::open(btf::PATH).map(drop).map_err(Error::NoBtf)
}

/// Finds the tier that a daemon would get, and why it is the portable one, by loading no more than that takes.
pub fn best_tier(choice: TierChoice) -> Result<(Tier, Option<String>), Error> {
    let loaded = Loaded::new(&DaemonSettings {
        max_sandboxes: 1,
        tier: choice,
        ..DaemonSettings::default()
    })?;
    Ok((loaded.tier(), loaded.without_lsm))
}

/// The object with its maps made, and its LSM programs attached if they can be.
struct Loaded {
    object: Ebpf,
    types: Btf,
    tables: Tables,
    without_lsm: Option<String>,
}

impl Loaded {
    fn tier(&self) -> Tier {
        if self.without_lsm.is_none() { Tier::Lsm } else { Tier::Portable }
    }

    fn new(settings: &DaemonSettings) -> Result<Self, Error> {
        check_host()?;
        let blob = std::fs::read(btf::PATH).map_err(Error::NoBtf)?;
        let offsets = Plain(btf::offsets(&blob).map_err(Error::Btf)?);
        let types = Btf::parse(&blob, aya::Endianness::default())
            .map_err(|error| Error::Btf(error.to_string()))?;
        drop(blob);

        let sandboxes = settings.max_sandboxes as u32;
        let cpus = aya::util::nr_cpus().map_or(1, |cpus| cpus as u32);
        let scratch = (cpus * 4).next_power_of_two().clamp(32, 256);
        let scratch_mask = scratch - 1;
        let mut loader = EbpfLoader::new();
        for (name, size) in
            [("SANDBOXES", 1), ("SLOTS", 1), ("FREE_SLOTS", 1), ("EXPECTED", 8), ("PEERS", 4)]
        {
            loader.map_max_entries(name, size * sandboxes);
        }
        let mut object = loader
            .btf(Some(&types))
            .map_max_entries("SCRATCH", scratch)
            .override_global("SCRATCH_MASK", &scratch_mask, true)
            .override_global("OFFSETS", &offsets, true)
            .override_global("COMPAT", syscall::compat_table(), true)
            .load(OBJECT)
            .map_err(refused("make the probes' maps"))?;
        drop(loader);

        let tables = Tables::take(&mut object, sandboxes)?;
        tables.control.daemon.set(std::process::id());
        let without_lsm = match settings.tier {
            TierChoice::Portable => Some("the config asks for the portable tier".into()),
            TierChoice::Auto => attach_lsm(&mut object, &types, &tables).err(),
            TierChoice::Lsm => {
                attach_lsm(&mut object, &types, &tables).map(|()| None).map_err(Error::NoLsm)?
            }
        };
        Ok(Self { object, types, tables, without_lsm })
    }
}

impl Probes {
    /// Loads the probes. Containers made from now on are enrolled. This needs a tokio runtime.
    pub fn load(settings: &DaemonSettings) -> Result<Self, Error> {
        let loaded = Loaded::new(settings)?;
        let tier = loaded.tier();
        let Loaded { mut object, types, tables, without_lsm } = loaded;
        let rings = Rings::take(&mut object)?;
        for hook in TRACEPOINTS {
            let attach = |program: &mut BtfTracePoint| {
                program.load(hook, &types).and_then(|()| program.attach())
            };
            program(&mut object, hook)
                .and_then(attach)
                .map_err(refused(format!("load the probe on {hook}")))?;
        }
        Ok(Self { tables, rings, network: Network::load(object)?, tier, without_lsm })
    }
}

/// Attaches the LSM programs and sees that they run, or leaves none of them loaded.
fn attach_lsm(object: &mut Ebpf, types: &Btf, tables: &Tables) -> Result<(), String> {
    let attached = LSM_HOOKS.iter().try_for_each(|&hook| {
        let attach = |program: &mut Lsm| program.load(hook, types).and_then(|()| program.attach());
        program(object, hook).and_then(attach).map(drop).map_err(|error| match error {
            ProgramError::LoadError { io_error, .. }
                if io_error.raw_os_error() == Some(libc::EPERM) =>
            {
                "this kernel refuses LSM programs".to_owned()
            }
            error => refused(format!("attach to the LSM hook {hook}"))(error).to_string(),
        })
    });
    let result = attached.and_then(|()| {
        drop(std::fs::File::open(btf::PATH));
        (tables.control.lsm_ran.get() != 0)
            .then_some(())
            .ok_or_else(|| "the BPF LSM is not enabled".to_owned())
    });
    for hook in LSM_HOOKS.iter().filter(|_| result.is_err()) {
        let _ = program(object, hook).and_then(Lsm::unload);
    }
    result
}

/// The program called `name`, as its own type.
pub(super) fn program<'a, P>(object: &'a mut Ebpf, name: &str) -> Result<&'a mut P, ProgramError>
where
    &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
{
    object
        .program_mut(name)
        .ok_or_else(|| ProgramError::InvalidName { name: name.into() })?
        .try_into()
}
