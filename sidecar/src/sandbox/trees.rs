//! Where the host's cgroup trees are mounted.

use std::path::{Path, PathBuf};

use rustix::fs::CWD;

use super::mounts::{self, Mount};
use super::{Error, files};

/// A cgroup's folder twice, the network's eight links, and a file or two.
const SPARE_DESCRIPTORS: usize = 12;
const V1_CONTROLLERS: [&str; 5] = ["memory", "pids", "blkio", "freezer", "cpu"];

#[derive(Debug)]
pub struct Trees {
    v2: PathBuf,
    /// By controller, on a hybrid host.
    v1: Vec<(&'static str, PathBuf)>,
}

impl Trees {
    /// Fails unless the v2 tree is mounted whole and writable.
    pub fn from_mounts(mountinfo: &str, own_namespace: bool) -> Result<Self, Error> {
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
        Ok(Self { v2: v2.point.clone(), v1: v1.collect() })
    }

    pub fn v2(&self) -> &Path {
        &self.v2
    }

    pub fn v1(&self, controller: &str) -> Option<&Path> {
        self.v1.iter().find(|(name, _)| *name == controller).map(|(_, point)| point.as_path())
    }

    pub fn check_descriptors(&self, path: &Path) -> Result<(), Error> {
        let spare = files::open_folder(CWD, &self.v2).and_then(|first| {
            (1..SPARE_DESCRIPTORS).map(|_| first.try_clone()).collect::<Result<Vec<_>, _>>()
        });
        spare.map(drop).map_err(Error::io("open the cgroup", path))
    }
}
