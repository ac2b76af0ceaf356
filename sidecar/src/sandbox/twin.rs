//! On a hybrid host, finds a v2 cgroup's twin: the v1 cgroup that holds the same processes, and no others.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use super::files;
use super::mounts::{Membership, under};
use super::names::{container_id, pods_root};
use super::stats::ProcessStat;

/// A process may end before its cgroups are read, so several are tried.
const MEMBERS_ASKED: usize = 4;

/// The twin of the cgroup at `cgroup`, open as `folder`, in the `tree` of `controller`.
pub fn find(
    tree: &Path,
    controller: &str,
    cgroup: &Path,
    folder: BorrowedFd<'_>,
) -> Option<PathBuf> {
    let name = cgroup.file_name()?;
    let same_path = under(tree, cgroup);
    // Runtimes and the kubelet use one path in every tree.
    let is_mirrored = container_id(cgroup).is_some() || pods_root(cgroup).is_some();
    if is_mirrored && same_path.is_dir() {
        return Some(same_path);
    }

    let members = files::ids(folder, "cgroup.procs").ok()?;
    members.iter().take(MEMBERS_ASKED).find_map(|&pid| {
        let membership = Membership::of(pid).ok()?;
        let path = membership.v1(controller).filter(|path| path.parent().is_some())?;
        let namesake = path.ancestors().find(|above| above.file_name() == Some(name));
        let twin = namesake.unwrap_or(path);
        // A process mostly stays in its parent's v1 cgroup, whose list can hold the whole host and is slow to read.
        let parent = ProcessStat::read(pid).and_then(|stat| Membership::of(stat.parent).ok());
        if parent.is_some_and(|it| it.v1(controller) == Some(twin) && !it.is_within(cgroup)) {
            return None;
        }
        let twin = under(tree, twin);
        let held = files::ids(files::open_folder(CWD, &twin).ok()?.as_fd(), "cgroup.procs").ok()?;
        let holds_all =
            namesake.is_some() || members.iter().all(|pid| held.binary_search(pid).is_ok());
        (holds_all && !has_outsider(&held, &members, cgroup)).then_some(twin)
    })
}

/// The two lists were read at different moments, so a process that is in only one has its cgroup checked again.
fn has_outsider(held: &[u32], members: &[u32], cgroup: &Path) -> bool {
    let mut unknown = held.iter().filter(|pid| members.binary_search(pid).is_err());
    unknown.any(|pid| Membership::of(pid).is_ok_and(|membership| !membership.is_within(cgroup)))
}
