//! Gives a container a v2 cgroup when its runtime has made only v1 ones, as runsc does on a hybrid host.
//!
//! The v2 tree has no controllers on such a host, so the move changes nothing about how the container runs.

use std::fs;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{CWD, XattrFlags, getxattr, setxattr};

use super::cgroup::refuse_own;
use super::mounts::{Membership, under};
use super::{Error, Hierarchy, container_id, files};

/// Marks the cgroups that are ours to remove.
const MARK: &str = "user.sidecar.gathered";
/// A process may fork while the others are moved, so the list is read again.
const MAX_ROUNDS: usize = 16;

/// Whether a v1 cgroup is gone or holds no process.
fn is_empty(folder: &Path) -> bool {
    files::read(folder.join("cgroup.procs")).unwrap_or_default().is_empty()
}

impl Hierarchy {
    /// Moves the processes of the container `id`, of which `pid` is one, to the v2 path of their v1 cgroup.
    ///
    /// Does nothing if they have a v2 cgroup, or no v1 one. Each move waits for the kernel, some 10 ms.
    pub fn gather(&self, id: &str, pid: u32) -> Result<(), Error> {
        let is_its = |path: &Path| {
            path.file_name().is_some_and(|name| container_id(Path::new(name)) == Some(id))
        };
        let member = Membership::of(pid).ok().filter(|member| !member.v2().is_some_and(is_its));
        let path = member.as_ref().and_then(|member| member.v1("pids")).filter(|path| is_its(path));
        let Some((path, tree)) = path.zip(self.v1("pids")) else { return Ok(()) };
        refuse_own(path)?;
        let folder = under(self.mount_point(), path);
        let twin = files::open_folder(CWD, under(tree, path)).map_err(Error::io("open", path))?;
        fs::create_dir_all(&folder).map_err(Error::io("make the cgroup", &folder))?;
        setxattr(&folder, MARK, b"1", XattrFlags::empty()).map_err(Error::io("mark", &folder))?;
        let is_stray = |pid: &u32| {
            Membership::of(pid).is_ok_and(|of| of.v1("pids") == Some(path) && !of.is_within(path))
        };
        for _ in 0..MAX_ROUNDS {
            let members = files::ids(twin.as_fd(), "cgroup.procs").unwrap_or_default();
            let moves = members.into_iter().filter(is_stray);
            let moves =
                moves.map(|pid| files::write(folder.join("cgroup.procs"), &pid.to_string()));
            // A process that has just ended cannot be moved.
            if moves.filter(Result::is_ok).count() == 0 {
                break;
            }
        }
        Ok(())
    }

    /// Removes the cgroup at `path`, if [`Self::gather`] made it and its container has ended.
    pub fn remove_gathered(&self, path: &Path) {
        let folder = under(self.mount_point(), path);
        if self.v1("pids").is_some_and(|tree| is_empty(&under(tree, path)))
            && getxattr(&folder, MARK, &mut [0u8; 1][..]).is_ok()
        {
            let _ = fs::remove_dir(folder);
        }
    }
}
