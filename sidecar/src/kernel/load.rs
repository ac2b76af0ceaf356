//! Loads the probes, and attaches those that are not tied to a cgroup.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use aya::programs::links::FdLink;
use aya::programs::{BtfTracePoint, Lsm, ProgramError};
use aya::{Btf, Ebpf, EbpfLoader};
use sidecar_common::share::Table;
use sidecar_core::config::{DaemonSettings, TierChoice};

use super::arch::OBJECT;
use super::host::check_host;
use super::network::pinned_cgroups;
use super::object::{Plain, link, load_programs, program};
use super::pins::make_private;
use super::{Error, Network, Pins, Rings, Set, Tables, Tier, btf, refused, shares};

/// Each program is named after its hook.
const TRACEPOINTS: [&str; 8] = [
    "signal_deliver",
    "sys_exit",
    "sched_process_exit",
    "sched_process_exec",
    "sched_process_fork",
    "cgroup_attach_task",
    "cgroup_rmdir",
    "cgroup_mkdir",
];
/// `file_open` is last, since its first run is what shows that the tier works.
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
/// The kernel's own error for what an architecture lacks. libc has no name for it.
const ENOTSUPP: i32 = 524;
/// The maps that are pinned, and so survive a restart of the daemon.
const LASTING_MAPS: [&str; 16] = [
    "CONTROL",
    "SANDBOXES",
    "SLOTS",
    "FREE_SLOTS",
    "EXPECTED",
    "SET_UP",
    "POLICIES",
    "ARENAS",
    "EVENTS",
    "HITS",
    "FLOWS",
    "NAMED",
    "PEERS",
    "QUERIES",
    "STREAMS",
    "QUEUED",
];

/// Where probes are pinned, so that they outlive their daemon.
pub struct Pinning<'a> {
    /// The folder.
    pub pins: &'a Pins,
    /// Opens a cgroup to which the previous daemon attached the network's programs.
    pub open_cgroup: &'a dyn Fn(&Path) -> Option<OwnedFd>,
}

/// What one probe has cost, as far as the kernel has kept statistics.
pub struct RunTime {
    /// Its hook.
    pub probe: String,
    /// How often it ran.
    pub runs: u64,
    /// For how long in all.
    pub time: Duration,
}

/// The loaded probes. Dropping them unloads all that is not pinned.
pub struct Probes {
    /// Their maps.
    pub tables: Tables,
    /// The programs that attach to cgroups.
    pub network: Network,
    /// How much they can refuse.
    pub tier: Tier,
    /// Why the tier is the portable one.
    pub without_lsm: Option<String>,
    /// Where they are pinned.
    pub set: Option<Set>,
    /// Set if the previous daemon's maps were reused, with their contents.
    pub carry_on: bool,
    /// Set if the previous daemon did not shut down cleanly.
    pub after_crash: bool,
    _links: Vec<FdLink>,
}

/// Finds the tier that a daemon would get and, if it is the portable one, why. Loads only what that needs.
pub fn best_tier(choice: TierChoice) -> Result<(Tier, Option<String>), Error> {
    let settings = DaemonSettings { max_sandboxes: 1, tier: choice, ..DaemonSettings::default() };
    let loaded = Loaded::new(&settings, None)?;
    Ok((loaded.tier(), loaded.without_lsm))
}

/// The object with its maps made, and its LSM programs attached if they can be. None is in force yet.
struct Loaded {
    object: Ebpf,
    types: Btf,
    tables: Tables,
    epoch: u32,
    links: Vec<(&'static str, FdLink)>,
    without_lsm: Option<String>,
}

impl Loaded {
    fn tier(&self) -> Tier {
        if self.without_lsm.is_none() { Tier::Lsm } else { Tier::Portable }
    }

    fn new(settings: &DaemonSettings, set: Option<&Set>) -> Result<Self, Error> {
        check_host()?;
        let blob = std::fs::read(btf::PATH).map_err(Error::NoBtf)?;
        let btf::Layout { offsets, cast } = btf::layout(&blob).map_err(Error::Btf)?;
        let (offsets, words_type) = (Plain(offsets), cast.map_or(0, |cast| cast.words));
        let types = Btf::parse(&blob, aya::Endianness::default())
            .map_err(|error| Error::Btf(error.to_string()))?;
        drop(blob);

        let earlier = set.filter(|set| set.is_whole());
        let epoch = earlier.map_or(Ok(1), |set| Tables::next_epoch(&set.map("CONTROL")))?;
        let sandboxes = settings.max_sandboxes as u32;
        let cpus = aya::util::nr_cpus().map_or(1, |cpus| cpus as u32);
        let scratch = (cpus * 4).next_power_of_two().clamp(16, 256);
        let scratch_mask = scratch - 1;
        let mut loader = EbpfLoader::new();
        for (name, size) in
            [("SANDBOXES", 1), ("SLOTS", 1), ("FREE_SLOTS", 1), ("EXPECTED", 8), ("PEERS", 4)]
        {
            loader.map_max_entries(name, size * sandboxes);
        }
        let capacities = Table::ALL.map(|table| table.capacity(sandboxes));
        for (name, capacity) in shares::MAPS.into_iter().zip(capacities) {
            loader.map_max_entries(name, capacity);
        }
        loader.map_max_entries("QUEUED", capacities.iter().sum());
        if let Some(set) = set {
            LASTING_MAPS.into_iter().for_each(|name| _ = loader.map_pin_path(name, set.map(name)));
        }
        let mut object = loader
            .btf(Some(&types))
            .map_max_entries("SCRATCH", scratch)
            .override_global("EPOCH", &epoch, true)
            .override_global("SCRATCH_MASK", &scratch_mask, true)
            .override_global("WORDS_TYPE", &words_type, true)
            .override_global("OFFSETS", &offsets, true)
            .override_global("NUMBERS", sidecar_core::arch::Arch::HOST.table(), true)
            .load(bytemuck::cast_slice(&link(OBJECT, cast)))
            .map_err(refused("make the probes' maps"))?;
        drop(loader);

        let mut tables = Tables::take(&mut object, sandboxes)?;
        if earlier.is_none() {
            tables.control.epochs.set(epoch);
            tables.free_all_slots()?;
        }
        let lsm = match settings.tier {
            TierChoice::Portable => Err("the config asks for the portable tier".into()),
            TierChoice::Auto => attach_lsm(&mut object, &types, &tables, epoch),
            TierChoice::Lsm => {
                Ok(attach_lsm(&mut object, &types, &tables, epoch).map_err(Error::NoLsm)?)
            }
        };
        let without_lsm = lsm.as_ref().err().cloned();
        Ok(Self { object, types, tables, epoch, links: lsm.unwrap_or_default(), without_lsm })
    }
}

impl Probes {
    /// Loads the probes. Containers made from now on are enrolled. This needs a tokio runtime.
    ///
    /// Probes that a previous daemon pinned stay active until these take over, and also if this fails.
    pub fn load(
        settings: &DaemonSettings,
        pinning: Option<Pinning<'_>>,
    ) -> Result<(Self, Rings), Error> {
        let slots = settings.max_sandboxes as u32;
        let set = pinning.as_ref().map(|pinning| pinning.pins.set(slots)).transpose()?;
        let carry_on = set.as_ref().is_some_and(Set::is_whole);
        let loaded = Loaded::new(settings, set.as_ref())?;
        let tier = loaded.tier();
        let Loaded { mut object, types, tables, epoch, mut links, without_lsm } = loaded;
        let rings = Rings::take(&mut object)?;
        load_programs(&mut object, &types)?;
        for hook in TRACEPOINTS {
            let attach = |program: &mut BtfTracePoint| {
                program.attach().and_then(|link| program.take_link(link))
            };
            let link = program(&mut object, hook).and_then(attach);
            links.push((hook, link.map_err(refused(format!("load the probe on {hook}")))?.into()));
        }
        let mut network = Network::new(object, set.as_ref().map(|set| set.links(epoch)));

        if let Some((set, pinning)) = set.as_ref().zip(pinning) {
            make_private(&set.links(epoch)).map_err(refused("make a folder for pins"))?;
            for (hook, link) in links.drain(..) {
                let pinned = link.pin(set.links(epoch).join(hook));
                pinned.map_err(refused(format!("pin the probe on {hook}")))?;
            }
            let mut cgroups = pinned_cgroups(&set.links(tables.control.active_epoch.get() >> 1));
            cgroups.sort();
            for path in cgroups {
                if let Some(folder) = (pinning.open_cgroup)(&path) {
                    network.attach(&path, folder)?;
                }
            }
        }
        let after_crash = tables.control.daemon.get() != 0;
        tables.control.daemon.set(std::process::id());
        tables.control.resting.set(0);
        tables.control.active_epoch.set(epoch << 1 | u32::from(tier == Tier::Lsm));
        set.iter().for_each(|set| set.settle_on(epoch));
        let _links = links.into_iter().map(|(_, link)| link).collect();
        Ok((Self { tables, network, tier, without_lsm, set, carry_on, after_crash, _links }, rings))
    }

    /// What each probe has cost. The kernel counts only while its statistics are on.
    pub fn run_times(&self) -> Vec<RunTime> {
        let programs = self.network.object.programs();
        let known = programs.filter_map(|(name, program)| Some((name, program.info().ok()?)));
        let times = known.map(|(name, info)| RunTime {
            probe: name.into(),
            runs: info.run_count(),
            time: info.run_time(),
        });
        times.filter(|time| time.runs > 0).collect()
    }
}

/// Attaches the LSM programs and sees that they run, or leaves none of them loaded.
fn attach_lsm(
    object: &mut Ebpf,
    types: &Btf,
    tables: &Tables,
    epoch: u32,
) -> Result<Vec<(&'static str, FdLink)>, String> {
    let mut attach_to = |hook| {
        let attach = |program: &mut Lsm| {
            program.load(hook, types)?;
            Ok((hook, program.attach().and_then(|link| program.take_link(link))?.into()))
        };
        program(object, hook).and_then(attach).map_err(|error| match error {
            ProgramError::LoadError { io_error, .. }
                if io_error.raw_os_error() == Some(libc::EPERM) =>
            {
                "this kernel refuses LSM programs".to_owned()
            }
            ProgramError::SyscallError(error)
                if error.io_error.raw_os_error() == Some(ENOTSUPP) =>
            {
                "this kernel cannot attach LSM programs, as on arm64 before Linux 6.4".to_owned()
            }
            error => refused(format!("attach to the LSM hook {hook}"))(error).to_string(),
        })
    };
    let attached: Result<Vec<_>, _> = LSM_HOOKS.into_iter().map(&mut attach_to).collect();
    let result = attached.and_then(|links| {
        drop(std::fs::File::open(btf::PATH));
        (tables.control.lsm_ran.get() == epoch)
            .then_some(links)
            .ok_or_else(|| "the BPF LSM is not enabled".to_owned())
    });
    for hook in LSM_HOOKS.iter().filter(|_| result.is_err()) {
        let _ = program(object, hook).and_then(Lsm::unload);
    }
    result
}
