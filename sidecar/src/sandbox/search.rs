//! Recognises containers' cgroups by their names, and finds existing cgroups.

use std::collections::VecDeque;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use rustix::fs::CWD;
use sidecar_core::model::CgroupId;

use super::hierarchy::is_shortage;
use super::mounts::{Membership, under};
use super::{Cgroup, Error, Hierarchy, files};

/// The most cgroups that one search looks at.
const MAX_VISITED: usize = 100_000;
const RUNTIME_PREFIXES: [&str; 5] = ["docker-", "libpod-", "cri-containerd-", "crio-", "nerdctl-"];

/// The id of the container that the cgroup at `path` is, or lies in. Of nested containers, the outermost.
pub fn container_id(path: &Path) -> Option<&str> {
    path.iter().filter_map(|name| name.to_str()).find_map(|name| {
        let name = name.strip_suffix(".scope").unwrap_or(name);
        // containerd under cgroupfs, when handed a systemd name, makes `SLICE:cri-containerd:ID`.
        let id = RUNTIME_PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix));
        let id = id.or_else(|| Some(name.split_once(":cri-containerd:")?.1)).unwrap_or(name);
        (id.len() == 64 && id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')))
            .then_some(id)
    })
}

/// The cgroup that holds the container at `path` and its future siblings. Each pod has a parent of its own.
pub fn siblings_root(path: &Path) -> Option<&Path> {
    pods_root(path).or(path.parent()).filter(|root| root.parent().is_some())
}

/// The kubelet's cgroup for all its pods, if `path` lies in that.
pub(super) fn pods_root(path: &Path) -> Option<&Path> {
    path.ancestors().find(|above| {
        let name = above.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        name.trim_end_matches(".slice").ends_with("kubepods")
    })
}

/// What a search found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    /// Paths from the v2 root, sorted. None lies below another, and none holds this process.
    pub paths: Vec<PathBuf>,
    /// Whether the search gave up, after 100,000 cgroups.
    pub cut_short: bool,
    /// Whether some were missed for want of descriptors.
    pub is_partial: bool,
}

/// A path or a glob for cgroups. `*` stays within one name, and `**` spans any number of them.
#[derive(Clone, Debug)]
pub struct Pattern {
    whole: GlobSet,
    /// The leading names that hold no wildcard.
    start: PathBuf,
    /// The level of what it matches, unless it has `**`.
    level: Option<usize>,
}

impl Pattern {
    /// Reads a pattern that starts at the v2 root, or at `hierarchy`'s mount point.
    pub fn new(hierarchy: &Hierarchy, pattern: &str) -> Result<Self, Error> {
        let bad = |why: String| Error::Pattern { pattern: pattern.into(), why };
        let given = Path::new(pattern);
        let mut names = Vec::new();
        for part in given.strip_prefix(hierarchy.mount_point()).unwrap_or(given).components() {
            match part {
                Component::Normal(name) => names.push(name.to_string_lossy()),
                Component::ParentDir => return Err(bad("write it without `..`".into())),
                _ => {}
            }
        }
        if names.is_empty() {
            return Err(Error::Root(given.into()));
        }
        // systemd writes `\x2d` in units' names, so a backslash stands for itself.
        let whole = GlobBuilder::new(&format!("/{}", names.join("/")))
            .literal_separator(true)
            .backslash_escape(false)
            .build()
            // A lone glob's matcher panics on one that is too large or too deep, where a set gives an error.
            .and_then(|glob| GlobSet::new([glob]))
            .map_err(|error| bad(error.kind().to_string()))?;
        let plain = names.iter().take_while(|name| !name.contains(['*', '?', '[', '{']));
        Ok(Self {
            whole,
            start: plain.fold(PathBuf::from("/"), |path, name| path.join(&**name)),
            level: (!pattern.contains("**")).then_some(names.len()),
        })
    }

    /// Whether it matches a path from the v2 root.
    pub fn matches(&self, path: &Path) -> bool {
        self.whole.is_match(path)
    }
}

impl Hierarchy {
    /// The cgroups of the containers that exist now.
    pub fn containers(&self) -> Found {
        self.search(Path::new("/"), None, |path| {
            path.file_name().is_some_and(|name| container_id(Path::new(name)).is_some())
        })
    }

    /// The cgroups that match `pattern` now.
    pub fn glob(&self, pattern: &Pattern) -> Found {
        self.search(&pattern.start, pattern.level, |path| pattern.matches(path))
    }

    /// The outermost cgroups whose paths are `wanted`.
    pub fn with_paths(&self, wanted: impl Fn(&Path) -> bool) -> Vec<Cgroup> {
        self.search(Path::new("/"), None, wanted)
            .paths
            .iter()
            .flat_map(|path| self.open(path))
            .collect()
    }

    /// The outermost cgroups whose ids are `wanted`.
    pub fn with_ids(&self, wanted: impl Fn(CgroupId) -> bool) -> Vec<Cgroup> {
        self.with_paths(|path| {
            rustix::fs::stat(under(self.mount_point(), path))
                .is_ok_and(|folder| wanted(CgroupId(folder.st_ino)))
        })
    }

    fn search(
        &self,
        start: &Path,
        deepest: Option<usize>,
        wanted: impl Fn(&Path) -> bool,
    ) -> Found {
        let own = Membership::of("self").ok();
        let mut found = Found::default();
        // Breadth first, so that one deep tree cannot use up the search before its neighbours are seen.
        let mut queue = VecDeque::from([start.to_owned()]);
        let mut room = MAX_VISITED;
        while let Some(path) = queue.pop_front() {
            let folder = match files::open_folder(CWD, under(self.mount_point(), &path)) {
                Ok(folder) => folder,
                Err(error) => {
                    found.is_partial |= is_shortage(&error);
                    continue;
                }
            };
            let level = path.components().count() - 1;
            if level > 0 && wanted(&path) && !own.as_ref().is_some_and(|own| own.is_within(&path)) {
                found.paths.push(path);
            } else if deepest.is_none_or(|deepest| level < deepest) {
                let children = files::children(&folder);
                // Reading a folder takes a second descriptor. One without subfolders has two links.
                found.is_partial |= children.is_empty()
                    && rustix::fs::fstat(&folder).is_ok_and(|stat| stat.st_nlink > 2);
                found.cut_short |= children.len() > room;
                queue.extend(children.iter().take(room).map(|name| path.join(name)));
                room = room.saturating_sub(children.len());
            }
        }
        found.paths.sort();
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_runtimes_name_for_a_container_gives_its_id() {
        let id = "0123456789abcdef".repeat(4);
        let of = |form: &str| container_id(Path::new(&form.replace("ID", &id))).map(str::to_owned);
        for form in [
            "/docker/ID",
            "/any/parent/ID/child",
            "/system.slice/docker-ID.scope",
            "/user.slice/user-1000.slice/user@1000.service/user.slice/docker-ID.scope",
            "/machine.slice/libpod-ID.scope/container",
            "/libpod_parent/libpod-ID",
            "/kubepods.slice/kubepods-pod1.slice/cri-containerd-ID.scope",
            "/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ID",
            "/kubepods.slice/crio-ID.scope",
            &format!("/docker/ID/docker/{}", "f".repeat(64)),
        ] {
            assert_eq!(of(form).as_ref(), Some(&id), "{form}");
        }
        for form in [
            "/",
            "/docker",
            "/libpod-conmon-ID.scope",
            "/crio-conmon-ID.scope",
            "/ID0",
            "/x-ID.mount",
        ] {
            assert_eq!(of(form), None, "{form}");
        }
    }
}
