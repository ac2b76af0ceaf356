//! The filesystems that a sandbox can fill: those that its engine names, and those that its processes have mounted.
//!
//! A mount is reached through `/proc/PID/root`, so the daemon needs no view of it. No descriptor is kept, since that
//! would keep the engine from destroying the filesystem.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustix::fs::{OFlags, StatVfs, fstatvfs, stat, statvfs};
use sidecar_core::model::{MAX_DISKS, Room};

use super::host::MountKey;
use super::mounts::{self, Mount};
use super::names::container_id;
use super::processes::open_in_root;
use super::{Cgroup, Host, files, host};

const MAX_FOLDERS: usize = 16;
/// How many processes' mounts are read. The runtime's own processes may come first, and have other mounts.
const MAX_PROCESSES: usize = 4;
/// Mounts here belong to the kernel or a desktop session, not to a workload.
const SYSTEM_FOLDERS: [&str; 4] = ["/proc", "/sys", "/dev", "/run/user"];
/// The filesystems whose writeback cgroup v2 charges to the cgroup that wrote.
const CHARGED: [&str; 6] = ["ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs"];
/// The filesystems whose writes may show neither in a cgroup nor in `/proc/PID/io`.
const UNCOUNTED: [&str; 5] = ["tmpfs", "ramfs", "fuse", "9p", "virtiofs"];

/// Where a filesystem's free space is read.
enum SpaceSource {
    /// A folder in the daemon's view.
    Folder(PathBuf),
    /// A mount point in a process's view.
    Mount(u32, MountKey),
}

impl SpaceSource {
    fn free(&self, host: &Host) -> Option<u64> {
        match self {
            Self::Folder(folder) => host.disk_free(folder),
            Self::Mount(pid, mount @ (.., point)) => {
                host.mount_free(mount, || host::free_bytes(&statvfs_in(*pid, point).ok()?))
            }
        }
    }
}

fn statvfs_in(pid: u32, point: &Path) -> rustix::io::Result<StatVfs> {
    if point == Path::new("/") {
        return statvfs(format!("/proc/{pid}/root"));
    }
    fstatvfs(open_in_root(pid, point, OFlags::empty())?)
}

/// The result of one scan of a sandbox's filesystems.
#[derive(Default)]
struct Survey {
    /// By device number, in the order found.
    places: Vec<(u64, SpaceSource)>,
    has_unread_space: bool,
    has_uncounted_writes: bool,
    has_uncharged_writes: bool,
}

impl Survey {
    fn knows(&self, device: u64) -> bool {
        self.places.iter().any(|(known, _)| *known == device)
    }

    fn add(&mut self, device: u64, place: SpaceSource) {
        if self.places.len() < MAX_DISKS {
            self.places.push((device, place));
        } else {
            self.has_unread_space = true;
        }
    }

    /// Notes that the sandbox can write to a filesystem of this kind, or of one that is not known.
    fn note_kind(&mut self, kind: Option<&str>) {
        self.has_uncharged_writes |= !kind.is_some_and(|kind| CHARGED.contains(&kind));
        self.has_uncounted_writes |=
            kind.is_some_and(|kind| UNCOUNTED.iter().any(|family| kind.starts_with(family)));
    }

    fn add_folder(&mut self, folder: &Path, host: &Host) {
        let kind = host::kind_of(folder);
        if host::is_remote(folder) {
            self.note_kind(kind.as_deref());
            self.has_unread_space = true;
        } else if let (Ok(found), Some(_)) = (stat(folder), host.disk_free(folder)) {
            self.note_kind(kind.as_deref());
            if !self.knows(found.st_dev) {
                self.add(found.st_dev, SpaceSource::Folder(folder.into()));
            }
        }
    }

    fn add_mounts(&mut self, pid: u32, namespace: u64, mountinfo: &str) {
        // A mount that a later one covers is still listed.
        let mounts: BTreeMap<PathBuf, Mount> =
            mounts::parse(mountinfo).map(|mount| (mount.point.clone(), mount)).collect();
        let remote: Vec<_> = mounts.values().filter(|mount| mount.is_remote()).collect();
        for mount in mounts.values().filter(|mount| can_fill(mount)) {
            match mount.upper_folder() {
                Some(upper) => self.note_kind(host::kind_of(&upper).as_deref()),
                None => self.note_kind(Some(mount.kind)),
            }
            if self.knows(mount.device) {
                continue;
            }
            // A call to a remote filesystem could block the daemon for ever.
            if remote.iter().any(|remote| mount.point.starts_with(&remote.point)) {
                self.has_unread_space = true;
                continue;
            }
            match statvfs_in(pid, &mount.point).map_err(std::io::Error::from) {
                Ok(disk) if host::free_bytes(&disk).is_some() => {
                    self.add(
                        mount.device,
                        SpaceSource::Mount(pid, (namespace, mount.device, mount.point.clone())),
                    );
                }
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.has_unread_space = true;
                }
                _ => {}
            }
        }
    }
}

fn has_hosts_root(pid: u32) -> bool {
    let root = |pid| stat(format!("/proc/{pid}/root")).ok().map(|it| (it.st_dev, it.st_ino));
    root(pid).is_some_and(|own| root(1) == Some(own))
}

/// Whether writes to `mount` take space on a disk. A host's other overlays are other containers' roots.
fn can_fill(mount: &Mount) -> bool {
    let is_root = mount.kind == "overlay" && mount.point == Path::new("/");
    let is_served = mount.is_remote() && !matches!(mount.kind, "autofs" | "fusectl" | "nfsd");
    mount.writable
        && !SYSTEM_FOLDERS.iter().any(|folder| mount.point.starts_with(folder))
        && (is_root || is_served || mount.is_on_disk())
}

struct Disk {
    device: u64,
    place: SpaceSource,
    /// Set if this filesystem has just taken over another's index. Their free space must not be compared.
    is_new: bool,
    was_read: bool,
}

/// One sandbox's filesystems. Each keeps its index in [`Room`] from sample to sample.
#[derive(Default)]
pub struct Disks {
    folders: Vec<PathBuf>,
    disks: [Option<Disk>; MAX_DISKS],
    is_stale: bool,
    has_unread_space: bool,
    has_uncounted_writes: bool,
    /// Whether it can write to a filesystem whose writes `io.stat` leaves out, as it does those of ZFS.
    pub has_uncharged_writes: bool,
}

impl Disks {
    pub fn set_folders(&mut self, folders: impl IntoIterator<Item = PathBuf>) {
        self.folders = folders.into_iter().take(MAX_FOLDERS).collect();
        self.is_stale = true;
    }

    /// Finds the filesystems afresh.
    pub fn survey(&mut self, cgroup: &Cgroup, host: &Host) {
        let mut survey = Survey::default();
        self.folders.iter().for_each(|folder| survey.add_folder(folder, host));
        let mut namespaces = BTreeSet::new();
        let is_container = container_id(cgroup.path()).is_some();
        for pid in cgroup.pids().into_iter().take(MAX_PROCESSES) {
            // A runtime that is still setting its container up has all of the host's mounts.
            if is_container && has_hosts_root(pid) {
                continue;
            }
            // The mounts of a process whose namespace cannot be read are not shared. No namespace has so low a number.
            let namespace = stat(format!("/proc/{pid}/ns/mnt")).ok().map(|found| found.st_ino);
            if namespaces.insert(namespace)
                && let Ok(mountinfo) = files::read(format!("/proc/{pid}/mountinfo"))
            {
                survey.add_mounts(pid, namespace.unwrap_or(pid.into()), &mountinfo);
            }
        }
        // A cgroup that is empty for now is looked at again once it has a process.
        self.is_stale = namespaces.is_empty();
        self.has_unread_space = survey.has_unread_space;
        self.has_uncounted_writes = survey.has_uncounted_writes;
        self.has_uncharged_writes = survey.has_uncharged_writes;

        let mut places = survey.places;
        let was_taken = self.disks.each_ref().map(Option::is_some);
        for position in &mut self.disks {
            *position = position.take().and_then(|disk| {
                let found = places.iter().position(|(device, _)| *device == disk.device)?;
                Some(Disk { place: places.remove(found).1, ..disk })
            });
        }
        let vacant = self.disks.iter_mut().zip(was_taken).filter(|(disk, _)| disk.is_none());
        for ((position, is_new), (device, place)) in vacant.zip(places) {
            *position = Some(Disk { device, place, is_new, was_read: false });
        }
    }

    /// Whether the filesystems should be scanned again ahead of schedule.
    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    /// Reads the free space of each filesystem into `room`.
    pub fn read(&mut self, cgroup: &Cgroup, host: &Host, room: &mut Room) {
        let read =
            |disks: &Self| disks.disks.each_ref().map(|disk| disk.as_ref()?.place.free(host));
        let mut free = read(self);
        // A filesystem is lost when the process through which it was reached has ended.
        let is_lost = |(disk, free): (&Option<Disk>, &Option<u64>)| {
            free.is_none() && disk.as_ref().is_some_and(|disk| disk.was_read)
        };
        if self.disks.iter().zip(&free).any(is_lost) {
            self.survey(cgroup, host);
            free = read(self);
        }
        for (disk, free) in self.disks.iter_mut().zip(&mut free) {
            let Some(disk) = disk else { continue };
            disk.was_read = free.is_some();
            free.take_if(|_| std::mem::take(&mut disk.is_new));
        }
        [room.disk_free, ..] = free;
        room.other_disks_free.copy_from_slice(&free[1..]);
        room.has_unread_space = self.has_unread_space;
        room.has_uncounted_writes = self.has_uncounted_writes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A survey of this process, as if it had these mounts.
    fn survey(mountinfo: &str) -> Survey {
        let mut survey = Survey::default();
        survey.add_mounts(std::process::id(), 0, mountinfo);
        survey
    }

    const ROOT: &str = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n";

    #[test]
    fn zfs_is_a_disk_whose_writes_the_cgroup_is_not_charged_for() {
        let found = survey(&format!("{ROOT}2 1 0:50 / /usr rw - zfs tank/work rw,xattr\n"));
        assert_eq!(found.places.len(), 2);
        assert!(
            found.has_uncharged_writes && !found.has_uncounted_writes && !found.has_unread_space
        );
    }

    #[test]
    fn mounts_that_fill_no_further_disk_are_left_out() {
        let found = survey(&format!(
            "{ROOT}2 1 8:1 /a /etc rw - ext4 /dev/sda1 rw\n3 1 0:50 / /usr ro - zfs tank/work rw\n\
             4 1 0:51 / /tmp rw - tmpfs none rw\n5 1 0:52 / /proc/uptime rw - fuse.lxcfs lxcfs rw\n\
             6 1 0:53 / /var rw - overlay overlay rw,upperdir=/x\n"
        ));
        assert_eq!(found.places.len(), 1);
        assert!(
            !found.has_uncharged_writes && !found.has_uncounted_writes && !found.has_unread_space
        );
    }

    #[test]
    fn a_server_is_not_asked_for_its_free_space() {
        for (kind, is_uncounted) in [("nfs4", false), ("fuse.sshfs", true)] {
            let found = survey(&format!("{ROOT}2 1 0:50 / /usr rw - {kind} server:/a rw\n"));
            assert_eq!((found.places.len(), found.has_uncounted_writes), (1, is_uncounted));
            assert!(found.has_unread_space && found.has_uncharged_writes);
        }
    }
}
