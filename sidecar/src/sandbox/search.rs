//! Finds the cgroups that exist.

use std::collections::VecDeque;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobSet};
use rustix::fs::CWD;
use sidecar_core::model::CgroupId;

use super::mounts::{Membership, under};
use super::{Cgroup, Error, Hierarchy, container_id, files};

/// The most cgroups that one search looks at.
const MAX_VISITED: usize = 100_000;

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

/// Sorts paths as [`Path`] compares them, each before those below it, without parsing one for each comparison.
pub fn sort_paths(paths: &mut [PathBuf]) {
    paths.sort_by_cached_key(|path| {
        let bytes = path.as_os_str().as_encoded_bytes().iter();
        bytes.map(|&byte| if byte == b'/' { 0 } else { byte }).collect::<Vec<u8>>()
    });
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
            let is_wanted = path.parent().is_some()
                && wanted(&path)
                && !own.as_ref().is_some_and(|own| own.is_within(&path));
            // Its parent has just listed it, so it need not be opened.
            if is_wanted && path.as_os_str() != start.as_os_str() {
                found.paths.push(path);
                continue;
            }
            let folder = match files::open_folder(CWD, under(self.mount_point(), &path)) {
                Ok(folder) => folder,
                Err(error) => {
                    found.is_partial |= files::is_shortage(&error);
                    continue;
                }
            };
            if is_wanted {
                found.paths.push(path);
            } else if deepest.is_none_or(|deepest| path.components().count() <= deepest) {
                let children = files::children(&folder);
                // Reading a folder takes a second descriptor. One without subfolders has two links.
                found.is_partial |= children.is_empty()
                    && rustix::fs::fstat(&folder).is_ok_and(|stat| stat.st_nlink > 2);
                found.cut_short |= children.len() > room;
                queue.extend(children.iter().take(room).map(|name| path.join(name)));
                room = room.saturating_sub(children.len());
            }
        }
        sort_paths(&mut found.paths);
        found
    }
}
