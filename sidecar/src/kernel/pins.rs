//! The folder in a BPF filesystem that keeps one state folder's probes alive without their daemon.
//!
//! ```text
//! state                        names the state folder
//! notes/                       what the next daemon must know
//! probes-vLAYOUT-SLOTS/        one set of maps, and the programs that use them
//!     maps/  whole  links-EPOCH/
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use aya::maps::{HashMap, Map, MapData};
use aya::programs::loaded_programs;
use bytemuck::Zeroable;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use sha2::{Digest, Sha256};
use sidecar_common::slot::{Front, LAYOUT, Slot};
use sidecar_core::model::CgroupId;

use super::{Error, Mapped, refused};

/// Where systemd mounts a BPF filesystem.
const SHARED: &str = "/sys/fs/bpf";
/// If no BPF filesystem is mounted at `SHARED`, each state folder gets a mount of its own in here.
pub(super) const RUN: &str = "/run/sidecar";
const BPF_FS_MAGIC: u32 = 0xcafe_4a11;
const SET: &str = "probes-";
const LINKS: &str = "links-";
/// Marks a set that was loaded completely.
const WHOLE: &str = "whole";
/// How long the kernel gets to free programs that nothing holds.
const TIME_TO_UNLOAD: Duration = Duration::from_secs(3);

/// One state folder's pins, locked. Dropping this leaves them in place.
pub struct Pins {
    root: PathBuf,
    lock: File,
}

fn is_bpf(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|found| found.f_type as u32 == BPF_FS_MAGIC)
}

pub(super) fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The entries of `folder` whose names start with `prefix`.
pub(super) fn entries(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let wanted = all.filter(|entry| entry.file_name().as_bytes().starts_with(prefix.as_bytes()));
    wanted.map(|entry| entry.path()).collect()
}

/// The state folder's canonical path, even if the folder has been deleted.
fn whole_path(state_dir: &Path) -> PathBuf {
    let path = std::path::absolute(state_dir).unwrap_or_else(|_| state_dir.into());
    let resolved = path.ancestors().find_map(|above| {
        Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?).components().collect())
    });
    resolved.unwrap_or(path)
}

/// Where the pins may be: in a mount of their own, or in the shared one.
fn places(state_dir: &Path) -> [PathBuf; 2] {
    let id = format!("{:.16x}", Sha256::digest(whole_path(state_dir).as_os_str().as_bytes()));
    [Path::new(RUN).join(&id), Path::new(SHARED).join("sidecar").join(id)]
}

impl Pins {
    /// The pins that a daemon on `state_dir` has left, if any has.
    pub fn find(state_dir: &Path) -> Result<Option<Self>, Error> {
        places(state_dir).into_iter().find(|place| is_bpf(place)).map(Self::lock).transpose()
    }

    /// Like [`Self::find`], but creates the folder if there is none. The inner error says why this host cannot pin.
    pub fn open(state_dir: &Path) -> Result<Result<Self, String>, Error> {
        if let Some(pins) = Self::find(state_dir)? {
            return Ok(Ok(pins));
        }
        let [own, shared] = places(state_dir);
        let root = if is_bpf(Path::new(SHARED)) && make_private(&shared).is_ok() {
            shared
        } else {
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            let mounted = make_private(&own)
                .and_then(|()| Ok(mount("sidecar", &own, "bpf", flags, c"mode=700")?));
            if let Err(error) = mounted {
                let _ = fs::remove_dir(&own);
                return Ok(Err(format!(
                    "no BPF filesystem is writable at {SHARED}, and none can be mounted in {RUN}: {error}"
                )));
            }
            own
        };
        let _ = symlink(whole_path(state_dir), root.join("state"));
        Self::lock(root).map(Ok)
    }

    fn lock(root: PathBuf) -> Result<Self, Error> {
        let doing = || format!("use the pins in {}", root.display());
        let lock = File::open(&root).map_err(refused(doing()))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { root, lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Refused {
                doing: doing(),
                why: "another sidecar has a state folder with the same path; give this one its own --state-dir".into(),
            }),
            Err(TryLockError::Error(error)) => Err(refused(doing())(error)),
        }
    }

    /// The folder.
    pub fn path(&self) -> &Path {
        &self.root
    }

    /// Whether the pins are in a mount that may vanish with this process, as in a container without the host's mounts.
    pub fn may_not_last(&self) -> bool {
        let namespace = |pid: i32| Path::new(&format!("/proc/{pid}/ns/mnt")).read_link().ok();
        let own = namespace(rustix::process::getpid().as_raw_pid());
        let parent = rustix::process::getppid().map_or(1, |parent| parent.as_raw_pid());
        self.root.starts_with(RUN)
            && [1, parent].into_iter().all(|pid| namespace(pid).is_some() && namespace(pid) != own)
    }

    /// Whether a daemon has left working probes here.
    pub fn has_probes(&self) -> bool {
        self.sets().any(|set| set.is_whole())
    }

    /// Every set of probes.
    pub fn sets(&self) -> impl Iterator<Item = Set> + use<> {
        entries(&self.root, SET).into_iter().map(Set)
    }

    /// The set for this `LAYOUT` and number of slots. An incomplete one is removed and created again.
    pub(super) fn set(&self, slots: u32) -> Result<Set, Error> {
        let set = Set(self.root.join(format!("{SET}v{LAYOUT}-{slots}")));
        if !set.is_whole() {
            set.remove();
        }
        make_private(&set.0.join("maps")).map_err(refused("make a folder for pins"))?;
        Ok(set)
    }

    /// Unloads all that is pinned, and removes the folder.
    pub fn remove(self) -> io::Result<()> {
        let Self { root, lock } = self;
        // A mount can live on in other namespaces, so it is emptied first. Its own files cannot be removed.
        for entry in entries(&root, "") {
            if entry.is_symlink() {
                fs::remove_file(entry)?;
            } else if entry.is_dir() {
                fs::remove_dir_all(entry)?;
            }
        }
        let own = root.parent().and_then(|above| above.metadata().ok());
        if own.is_some_and(|above| lock.metadata().is_ok_and(|here| here.dev() != above.dev())) {
            unmount(&root, UnmountFlags::DETACH)?;
        }
        fs::remove_dir(&root)?;
        // Only the parent in the BPF filesystem is removed: `RUN` holds the ownership lock file.
        let _ = root.parent().filter(|above| is_bpf(above)).map(fs::remove_dir);
        Ok(())
    }
}

/// One set of maps, and the programs that use them.
#[derive(Clone, PartialEq)]
pub struct Set(PathBuf);

impl Set {
    pub(super) fn is_whole(&self) -> bool {
        self.0.join(WHOLE).is_symlink()
    }

    pub(super) fn map(&self, name: &str) -> PathBuf {
        self.0.join("maps").join(name)
    }

    pub(super) fn links(&self, epoch: u32) -> PathBuf {
        self.0.join(format!("{LINKS}{epoch}"))
    }

    /// Marks the set as complete, and unloads the programs of every other epoch.
    pub(super) fn settle_on(&self, epoch: u32) {
        let _ = symlink(env!("CARGO_PKG_VERSION"), self.0.join(WHOLE));
        let others = entries(&self.0, LINKS).into_iter().filter(|one| *one != self.links(epoch));
        others.for_each(|links| drop(fs::remove_dir_all(links)));
    }

    /// The cgroups that its probes have cut off. This reads the maps of any version.
    pub fn cut(&self) -> Vec<CgroupId> {
        let cut = self.slots(|front: &Front| front.cut.get() != 0);
        cut.into_iter().map(|(cgroup, _)| cgroup).collect()
    }

    /// The sandboxes in which its probes have doomed a process. This reads only the maps of this version.
    pub fn slots_with_doomed(&self) -> Vec<(CgroupId, Mapped<Slot>)> {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        if !name.starts_with(&format!("{SET}v{LAYOUT}-")) {
            return Vec::new();
        }
        self.slots(|slot: &Slot| slot.doomed_count.get() != 0)
    }

    /// The start of each sandbox's slot, where that `is_wanted`.
    fn slots<T: Zeroable>(&self, is_wanted: impl Fn(&T) -> bool) -> Vec<(CgroupId, Mapped<T>)> {
        let read = || {
            let sandboxes = Map::HashMap(MapData::from_pin(self.map("SANDBOXES")).ok()?);
            let sandboxes = HashMap::<_, u64, u32>::try_from(sandboxes).ok()?;
            let slots = MapData::from_pin(self.map("SLOTS")).ok()?;
            let parts = slots.info().ok()?.value_size() / size_of::<T>() as u32;
            let wanted = sandboxes.iter().flatten().filter_map(|(cgroup, slot)| {
                let slot = Mapped::<T>::new(slots.fd(), slot * parts).ok()?;
                is_wanted(&slot).then_some((CgroupId(cgroup), slot))
            });
            Some(wanted.collect())
        };
        read().unwrap_or_default()
    }

    /// Unloads the set.
    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    /// Unloads the set, and returns the cgroups that its probes had cut off by then.
    pub fn retire(self) -> Vec<CgroupId> {
        entries(&self.0, LINKS).into_iter().for_each(|links| drop(fs::remove_dir_all(links)));
        // The kernel frees an unpinned link in the background, and until then its program can hold a process.
        wait_until_unused(&self.map("SLOTS"));
        let cut = self.cut();
        self.remove();
        cut
    }
}

/// Waits a while for the last program that uses the map pinned at `map` to go.
fn wait_until_unused(map: &Path) {
    let Ok(id) = MapData::from_pin(map).and_then(|map| Ok(map.info()?.id())) else { return };
    let in_use = || {
        let mut maps = loaded_programs().flatten().filter_map(|program| program.map_ids().ok()?);
        maps.any(|maps| maps.contains(&id))
    };
    // Without CAP_SYS_ADMIN no program can be listed. Links take a few tens of milliseconds to go.
    let (began, blind) = (Instant::now(), loaded_programs().next().is_some_and(|one| one.is_err()));
    std::thread::sleep(Duration::from_millis(if blind { 250 } else { 0 }));
    while !blind && in_use() && began.elapsed() < TIME_TO_UNLOAD {
        std::thread::sleep(Duration::from_millis(10));
    }
}
