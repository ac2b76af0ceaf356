//! On a hybrid host, finds a v2 cgroup's twin: the v1 cgroup that holds the same processes.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use super::mounts::{Membership, under};
use super::search::pods_root;
use super::{Cgroup, container_id, files};

/// A process may end before its cgroups are read, so several are tried.
const MEMBERS_ASKED: usize = 4;

/// The folder of `cgroup`'s twin in `controller`'s tree. A v1 cgroup that also holds other processes is not a twin.
pub fn find(cgroup: &Cgroup, controller: &str) -> Option<PathBuf> {
    find_in(cgroup.hierarchy().v1(controller)?, cgroup, controller)
}

/// Like [`find`], with the controller's tree mounted at `tree`.
pub fn find_in(tree: &Path, cgroup: &Cgroup, controller: &str) -> Option<PathBuf> {
    let name = cgroup.path().file_name()?;
    let same_path = under(tree, cgroup.path());
    // Runtimes and the kubelet use one path in every tree.
    let is_mirrored = container_id(cgroup.path()).is_some() || pods_root(cgroup.path()).is_some();
    if is_mirrored && same_path.is_dir() {
        return Some(same_path);
    }

    let members = cgroup.pids();
    members.iter().take(MEMBERS_ASKED).find_map(|pid| {
        let membership = Membership::of(pid).ok()?;
        let path = membership.v1(controller).filter(|path| path.parent().is_some())?;
        let namesake = path.ancestors().find(|above| above.file_name() == Some(name));
        let folder = under(tree, namesake.unwrap_or(path));
        let held =
            files::ids(files::open_folder(CWD, &folder).ok()?.as_fd(), "cgroup.procs").ok()?;
        let holds_all =
            namesake.is_some() || members.iter().all(|pid| held.binary_search(pid).is_ok());
        (holds_all && !has_outsider(&held, &members, cgroup.path())).then_some(folder)
    })
}

/// The two lists were read at different moments, so a process that is in only one has its cgroup checked again.
fn has_outsider(held: &[u32], members: &[u32], cgroup: &Path) -> bool {
    let mut unknown = held.iter().filter(|pid| members.binary_search(pid).is_err());
    unknown.any(|pid| Membership::of(pid).is_ok_and(|membership| !membership.is_within(cgroup)))
}
