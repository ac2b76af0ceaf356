//! Opens cgroups by their paths.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::CWD;

use super::cgroup::refuse_own;
use super::trees::Trees;
use super::{Cgroup, Error, files, mounts};

/// The kernel gives the first cgroup namespace this inode number.
const HOST_NAMESPACE: u64 = 0xEFFF_FFFB;
/// The whole cgroup v2 tree, and on a hybrid host the v1 trees beside it. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Hierarchy(Arc<Trees>);

impl Hierarchy {
    /// Finds the trees, and checks that this process sees the v2 tree whole and can write to it.
    pub fn find() -> Result<Self, Error> {
        let list = "/proc/self/mountinfo";
        let mountinfo = files::read(list).map_err(Error::io("read", list))?;
        let own_namespace = std::fs::metadata("/proc/self/ns/cgroup")
            .is_ok_and(|namespace| namespace.ino() != HOST_NAMESPACE);
        Self::from_mounts(&mountinfo, own_namespace)
    }

    pub(super) fn from_mounts(mountinfo: &str, own_namespace: bool) -> Result<Self, Error> {
        Ok(Self(Arc::new(Trees::from_mounts(mountinfo, own_namespace)?)))
    }

    /// Where the v2 tree is mounted.
    pub fn mount_point(&self) -> &Path {
        self.0.v2()
    }

    /// Whether the memory, pids, I/O or freezer controller is on cgroup v1.
    pub fn is_hybrid(&self) -> bool {
        ["memory", "pids", "blkio", "freezer"]
            .iter()
            .any(|controller| self.v1(controller).is_some())
    }

    pub(super) fn v1(&self, controller: &str) -> Option<&Path> {
        self.0.v1(controller)
    }

    /// Opens a cgroup, by its path from the v2 root or its path under the mount point.
    ///
    /// The root, this process's own cgroup and its ancestors are refused.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Cgroup, Error> {
        let (path, folder) = self.resolve(path.as_ref())?;
        refuse_own(&path)?;
        Cgroup::new(self.0.clone(), path, folder)
    }

    /// Whether there is a cgroup at `path` from the v2 root. This needs no descriptor.
    pub fn has(&self, path: &Path) -> bool {
        !mounts::under(self.mount_point(), path).metadata().is_err_and(|it| files::is_gone(&it))
    }

    /// Checks that enough descriptors are left to enrol the sandbox at `path`, including its network and resolvers.
    pub fn check_descriptors(&self, path: &Path) -> Result<(), Error> {
        self.0.check_descriptors(path)
    }

    /// Opens any cgroup but the root, for network programs to attach to.
    pub fn attach_point(&self, path: impl AsRef<Path>) -> Result<OwnedFd, Error> {
        Ok(self.resolve(path.as_ref())?.1)
    }

    fn resolve(&self, given: &Path) -> Result<(PathBuf, OwnedFd), Error> {
        let point = self.mount_point();
        let missing = || Error::Missing(given.into());
        let inside = |path: &Path| {
            Some(Path::new("/").join(path.canonicalize().ok()?.strip_prefix(point).ok()?))
        };
        let whole = mounts::under(point, given);
        // The tree has no symlinks, so only a `..` can lead elsewhere.
        let from_root = if given.components().any(|it| it == Component::ParentDir) {
            inside(&whole)
        } else {
            whole.exists().then(|| Path::new("/").join(given).components().collect())
        };
        let path = from_root.or_else(|| inside(given)).ok_or_else(missing)?;
        if path.parent().is_none() {
            return Err(Error::Root(given.into()));
        }
        match files::open_folder(CWD, mounts::under(point, &path)) {
            Ok(folder) => Ok((path, folder)),
            Err(error) if files::is_gone(&error) => Err(missing()),
            Err(error) => Err(Error::io("open the cgroup", path)(error)),
        }
    }
}
