//! Finds the sandboxes that could change a folder while an undo is at work in it.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use sidecar_core::model::{RunState, text};

use super::daemons::Daemons;
use super::paths::overlap;
use super::subject::Subject;
use crate::api::Writer;
use crate::sandbox::mounts::{self, Mount};
use crate::sandbox::{Cgroup, container_id, files};
use crate::snapshot::cgroup_of;

/// How many of a container's processes have their mounts looked at. Under gVisor, only one has them.
const MAX_PROCESSES: usize = 16;

/// A sandbox with processes that can write there, and the state folder of the daemon that knows it.
pub type Found = (Option<PathBuf>, Writer);

/// Those that can write where the undo of `subject` will.
///
/// The kernel is asked as well as the daemons, since a container may be one that no daemon watches.
pub fn find(subject: &Subject, daemons: &Daemons) -> Vec<Found> {
    let all = subject.snapshot.mounts.iter().map(|mount| mount.host.clone());
    let folders = if subject.paths.is_empty() { all.collect() } else { subject.paths.clone() };
    let reaches = |path: &Path| folders.iter().any(|folder| overlap(folder, path));
    let mut found = BTreeMap::new();
    for (state_dir, writer) in &daemons.writers {
        let paths = writer
            .folders
            .iter()
            .map(|it| PathBuf::from(std::ffi::OsString::from_vec(text::to_bytes(it))));
        if paths.map(|path| path.canonicalize().unwrap_or(path)).any(|path| reaches(&path)) {
            found.insert(writer.id.clone(), (Some(state_dir.clone()), writer.clone()));
        }
    }
    let mut add = |id: &str, name: &str, cgroup: &Cgroup| {
        let known = daemons.find(id).cloned().map(|(state_dir, writer)| (Some(state_dir), writer));
        let (id, name, state) = (id.to_owned(), name.to_owned(), cgroup.state());
        let unknown =
            Writer { id: id.clone(), name, state, folders: Vec::new(), destructive: None };
        found.entry(id).or_insert(known.unwrap_or((None, unknown)));
    };
    for snapshot in &subject.catalog.all {
        if snapshot.mounts.iter().any(|mount| reaches(&mount.host))
            && let Some(cgroup) = cgroup_of(snapshot, &subject.hierarchy)
        {
            add(&snapshot.owner.id, &snapshot.owner.name, &cgroup);
        }
    }
    let process = if subject.host == Default::default() { "self" } else { "1" };
    let table = files::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
    let host = HostMounts::new(&table, &folders);
    for path in subject.hierarchy.containers().paths {
        if let (Some(id), Ok(cgroup)) = (container_id(&path), subject.hierarchy.open(&path))
            && cgroup.pids().into_iter().take(MAX_PROCESSES).any(|pid| host.are_writable_by(pid))
        {
            add(id, &format!("the container {id:.12}"), &cgroup);
        }
    }
    found.into_values().filter(|(_, writer)| writer.state != RunState::Stopped).collect()
}

/// Places as every mount namespace names them: by a device, and a path from the top of its filesystem.
struct HostMounts {
    root: Option<(u64, PathBuf)>,
    folders: Vec<(u64, PathBuf)>,
}

impl HostMounts {
    fn new(mountinfo: &str, folders: &[PathBuf]) -> Self {
        let folders = folders.iter().filter_map(|folder| place(mountinfo, folder));
        Self { root: place(mountinfo, Path::new("/")), folders: folders.collect() }
    }

    fn are_writable_by(&self, pid: u32) -> bool {
        let mountinfo = files::read(format!("/proc/{pid}/mountinfo")).unwrap_or_default();
        let has_one = |mount: Mount<'_>| {
            let mut folders = self.folders.iter().filter(|(device, _)| *device == mount.device);
            mount.writable && folders.any(|(_, folder)| overlap(folder, &mount.folder()))
        };
        // A runtime's own processes still have the host's root.
        place(&mountinfo, Path::new("/")) != self.root && mounts::parse(&mountinfo).any(has_one)
    }
}

fn place(mountinfo: &str, path: &Path) -> Option<(u64, PathBuf)> {
    let holders = mounts::parse(mountinfo).filter(|mount| path.starts_with(&mount.point));
    let mount = holders.max_by_key(|mount| mount.point.as_os_str().len())?;
    Some((mount.device, mount.folder().join(path.strip_prefix(&mount.point).ok()?)))
}
