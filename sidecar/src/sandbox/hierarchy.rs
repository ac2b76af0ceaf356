//! Finds the host's cgroup trees, and opens cgroups in them.

use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::CWD;

use super::mounts::{self, Membership, Mount};
use super::{Cgroup, Error, files};

/// The kernel gives the first cgroup namespace this inode number.
const HOST_NAMESPACE: u64 = 0xEFFF_FFFB;
/// A cgroup's folder twice, the network's eight links, and a file or two.
const SPARE_DESCRIPTORS: usize = 12;
const V1_CONTROLLERS: [&str; 4] = ["memory", "pids", "blkio", "freezer"];

/// The whole cgroup v2 tree, and on a hybrid host the v1 trees beside it. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Hierarchy(Arc<Trees>);

#[derive(Debug)]
struct Trees {
    v2: PathBuf,
    v1: Vec<(&'static str, PathBuf)>,
}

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
        let all: Vec<Mount> = mounts::parse(mountinfo).collect();
        // A mount that a later one covers is still listed.
        let visible = |mount: &&Mount| {
            all.iter().rfind(|other| other.point == mount.point).is_some_and(|top| top == *mount)
                && mount.point.join("cgroup.procs").exists()
        };
        let of_kind = |kind| all.iter().filter(move |mount| mount.kind == kind).filter(visible);
        // A namespace's root is listed as `/` too, but only the true root lacks `cgroup.events`.
        let whole =
            |mount: &&Mount| mount.root == "/" && !mount.point.join("cgroup.events").exists();

        let any = of_kind("cgroup2").next().ok_or(Error::NoTree)?;
        let Some(v2) = of_kind("cgroup2").filter(whole).min_by_key(|mount| !mount.writable) else {
            return Err(if own_namespace {
                Error::Namespace
            } else {
                Error::Subtree(any.point.clone())
            });
        };
        if !v2.writable {
            return Err(Error::ReadOnly(v2.point.clone()));
        }
        let v1 = V1_CONTROLLERS.into_iter().filter_map(|controller| {
            let holds = |mount: &&Mount| mount.options.split(',').any(|name| name == controller);
            Some((controller, of_kind("cgroup").filter(whole).find(holds)?.point.clone()))
        });
        Ok(Self(Arc::new(Trees { v2: v2.point.clone(), v1: v1.collect() })))
    }

    /// Where the v2 tree is mounted.
    pub fn mount_point(&self) -> &Path {
        &self.0.v2
    }

    /// Whether any controller that we use is on cgroup v1.
    pub fn is_hybrid(&self) -> bool {
        !self.0.v1.is_empty()
    }

    pub(super) fn v1(&self, controller: &str) -> Option<&Path> {
        self.0.v1.iter().find(|(name, _)| *name == controller).map(|(_, point)| point.as_path())
    }

    /// Opens a cgroup, by its path from the v2 root or its path under the mount point.
    ///
    /// The root, this process's own cgroup and its ancestors are refused.
    pub fn open(&self, path: impl AsRef<Path>) -> Result<Cgroup, Error> {
        let (path, folder) = self.resolve(path.as_ref())?;
        refuse_own(&path)?;
        Cgroup::new(self.clone(), path, folder)
    }

    /// Whether there is a cgroup at `path` from the v2 root. This needs no descriptor.
    pub fn has(&self, path: &Path) -> bool {
        !mounts::under(self.mount_point(), path).metadata().is_err_and(|it| files::is_gone(&it))
    }

    /// Checks that enough descriptors are left to enrol the sandbox at `path`, including its network and resolvers.
    pub fn check_descriptors(&self, path: &Path) -> Result<(), Error> {
        let open = |_| files::open_folder(CWD, self.mount_point());
        let spare = (0..SPARE_DESCRIPTORS).map(open).collect::<Result<Vec<_>, _>>();
        spare.map(drop).map_err(Error::io("open the cgroup", path))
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
        let path =
            inside(&mounts::under(point, given)).or_else(|| inside(given)).ok_or_else(missing)?;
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

impl Error {
    /// Whether the process or the host had run out of descriptors or memory, so that a later try may work.
    pub fn is_shortage(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if is_shortage(cause))
    }
}

pub(super) fn is_shortage(error: &std::io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// Asks the kernel each time, since a process can be moved.
pub(super) fn refuse_own(path: &Path) -> Result<(), Error> {
    let own = Membership::of("self").map_err(Error::io("read", "/proc/self/cgroup"))?;
    if own.is_within(path) { Err(Error::Own(path.into())) } else { Ok(()) }
}
