//! Parses `/proc/PID/mountinfo` and `/proc/PID/cgroup`.

use std::path::{Path, PathBuf};

use super::files;

/// One line of `mountinfo`.
#[derive(Debug, PartialEq)]
pub struct Mount<'a> {
    /// The filesystem's device number.
    pub device: u64,
    /// Which folder of the filesystem is mounted, as our cgroup namespace names it.
    pub root: &'a str,
    /// Where it is mounted.
    pub point: PathBuf,
    /// The filesystem's type.
    pub kind: &'a str,
    /// Whether neither it nor its filesystem is read-only.
    pub writable: bool,
    /// The filesystem's own options, which for cgroup v1 name its controllers.
    pub options: &'a str,
}

impl Mount<'_> {
    /// Whether the filesystem depends on a server, which can block a caller for ever.
    pub fn is_remote(&self) -> bool {
        ["nfs", "cifs", "smb", "fuse", "ceph", "9p", "lustre", "autofs", "virtiofs"]
            .iter()
            .any(|kind| self.kind.starts_with(kind))
    }

    /// Whether it lies on local disks. Filesystems that span several have no block device's number.
    pub fn is_on_disk(&self) -> bool {
        rustix::fs::major(self.device) != 0 || matches!(self.kind, "zfs" | "btrfs" | "bcachefs")
    }

    /// The folder of the filesystem that is mounted.
    pub fn folder(&self) -> PathBuf {
        unescape(self.root).into()
    }

    /// Where an overlay keeps what is written to it, as whoever mounted it named that folder.
    pub fn upper_folder(&self) -> Option<PathBuf> {
        let upper = self.options.split(',').find_map(|option| option.strip_prefix("upperdir="))?;
        Some(unescape(upper).into())
    }
}

/// The mounts in `mountinfo`, oldest first.
pub fn parse(mountinfo: &str) -> impl DoubleEndedIterator<Item = Mount<'_>> {
    lines(mountinfo).filter_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mut mount = mount.split(' ').skip(2);
        let (major, minor) = mount.next()?.split_once(':')?;
        let device = rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?);
        let (root, point, flags) = (mount.next()?, mount.next()?, mount.next()?);
        let mut filesystem = filesystem.split(' ');
        let (kind, options) = (filesystem.next()?, filesystem.nth(1)?);
        let writable = !flags.split(',').chain(options.split(',')).any(|flag| flag == "ro");
        Some(Mount { device, root, point: unescape(point).into(), kind, writable, options })
    })
}

/// Unlike `str::lines`, this keeps a carriage return, which may end a cgroup's name.
fn lines(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split('\n')
}

fn unescape(point: &str) -> String {
    point.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

/// The cgroups that one process is in.
pub struct Membership(String);

impl Membership {
    /// From the text of `/proc/PID/cgroup`.
    pub fn new(text: String) -> Self {
        Self(text)
    }

    /// `process` is a pid, or `self`.
    pub fn of(process: impl std::fmt::Display) -> std::io::Result<Self> {
        files::read(format!("/proc/{process}/cgroup")).map(Self)
    }

    /// Its cgroup in the v2 tree.
    pub fn v2(&self) -> Option<&Path> {
        self.v1("")
    }

    /// Its cgroup in the v1 tree that has `controller`.
    pub fn v1(&self, controller: &str) -> Option<&Path> {
        lines(&self.0).find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then(|| Path::new(path))
        })
    }

    /// Whether it is in the v2 `cgroup`, or below it.
    pub fn is_within(&self, cgroup: &Path) -> bool {
        self.v2().is_some_and(|path| path.starts_with(cgroup))
    }
}

/// Where the cgroup at `path` lies in a tree mounted at `point`.
pub fn under(point: &Path, path: &Path) -> PathBuf {
    point.join(path.strip_prefix("/").unwrap_or(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_may_hold_spaces_and_optional_fields() {
        let line = "35 24 0:30 / /my\\040cgroups ro,nosuid shared:9 master:1 - cgroup2 none rw,nsdelegate\nnonsense";
        let point = "/my cgroups".into();
        let mount = Mount {
            device: 30,
            root: "/",
            point,
            kind: "cgroup2",
            writable: false,
            options: "rw,nsdelegate",
        };
        assert_eq!(parse(line).collect::<Vec<_>>(), [mount]);
    }

    #[test]
    fn controllers_may_share_a_tree_and_paths_may_hold_colons() {
        let member = Membership("3:cpu,cpuacct:/a\n1:name=systemd:/b\n0::/c:d/e\n".into());
        assert_eq!(member.v1("cpuacct"), Some(Path::new("/a")));
        assert_eq!(member.v1("memory"), None);
        assert!(member.is_within(Path::new("/c:d")));
        assert!(!member.is_within(Path::new("/c")));
    }

    #[test]
    fn a_name_that_ends_in_a_carriage_return_is_another_cgroup() {
        assert!(!Membership::new("0::/agent\r\n".into()).is_within(Path::new("/agent")));
    }
}
