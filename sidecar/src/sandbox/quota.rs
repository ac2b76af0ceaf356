//! The CPU quota on a sandbox, from cgroup v2 or v1.

use std::path::Path;

use super::mounts::{Membership, under};
use super::{Cgroup, files, stats};

/// The cores that `cgroup` may use, by the tightest quota on it or above it.
pub fn cores(cgroup: &Cgroup) -> Option<f64> {
    in_v2(cgroup).or_else(|| in_v1(cgroup))
}

fn in_v2(cgroup: &Cgroup) -> Option<f64> {
    let tree = cgroup.trees().v2();
    tightest(tree, &under(tree, cgroup.path()), |folder| {
        let text = files::read(folder.join("cpu.max")).ok()?;
        let (quota, period) = text.split_once(' ')?;
        stats::single(quota).zip(stats::single(period))
    })
}

fn in_v1(cgroup: &Cgroup) -> Option<f64> {
    let tree = cgroup.trees().v1("cpu")?;
    // A quota binds a sandbox even if it shares that v1 cgroup with other processes.
    let shared = || Some(under(tree, Membership::of(cgroup.pids().first()?).ok()?.v1("cpu")?));
    tightest(tree, &cgroup.twin("cpu").or_else(shared)?, |folder| {
        // No quota is written as -1.
        let number = |name| stats::single(&files::read(folder.join(name)).ok()?);
        Some((number("cpu.cfs_quota_us")?, number("cpu.cfs_period_us")?))
    })
}

/// `read` gives one folder's quota and its period.
fn tightest(tree: &Path, folder: &Path, read: impl Fn(&Path) -> Option<(u64, u64)>) -> Option<f64> {
    let quotas = folder.ancestors().take_while(|folder| folder.starts_with(tree)).filter_map(read);
    quotas
        .filter(|&(_, period)| period > 0)
        .map(|(quota, period)| quota as f64 / period as f64)
        .reduce(f64::min)
}
