//! Lists a mount: every name with its metadata, and no file's contents.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustix::fs::{RawDir, readlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::cursor::Cursor;
use crate::error::{Error, Result};
use crate::fs::attributes::{read_xattrs, xattr_bytes};
use crate::fs::open;
use crate::fs::root::{HostRoot, Root};
use crate::fs::stat::Stat;
use crate::model::{Limits, Released};
use crate::time;
use crate::tree::{Body, Name, Node, NodeId, ROOT, Tree};
use crate::why::Why;

/// The most entries that any listing holds, whatever the limits say.
pub const MAX_ENTRIES: u64 = 5_000_000;

/// Extended attributes and link targets count as one more entry for each this many bytes.
const ENTRY_BYTES: usize = 256;

/// How often something that changes while it is read is tried.
pub const ATTEMPTS: usize = 3;

/// Whether a folder of this name holds what a build or a package manager can make again.
pub fn is_regenerable(name: &[u8]) -> bool {
    const NAMES: &[&str] = &[
        ".cache",
        ".gradle",
        ".mypy_cache",
        ".next",
        ".nox",
        ".nuxt",
        ".parcel-cache",
        ".pnpm-store",
        ".pytest_cache",
        ".ruff_cache",
        ".terraform",
        ".tox",
        ".turbo",
        ".venv",
        "__pycache__",
        "bower_components",
        "node_modules",
        "site-packages",
        "target",
        "venv",
    ];
    NAMES.iter().any(|known| known.as_bytes() == name)
}

/// The limits that a snapshot keeps, so that later listings leave out what it left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    exclude: Vec<String>,
    hide: Vec<Vec<u8>>,
    pub keep_free: u64,
}

impl From<&Limits> for Scope {
    fn from(limits: &Limits) -> Self {
        let hide = limits.hide.iter().map(|path| path.as_os_str().as_bytes().into()).collect();
        Self { exclude: limits.exclude.clone(), hide, keep_free: limits.keep_free }
    }
}

/// Lists mounts, up to a number of entries in all.
pub struct Lister {
    pub host: HostRoot,
    exclude: Gitignore,
    hidden: Vec<(u64, u64)>,
    entries_left: u64,
    released: Released,
    buffer: Vec<u8>,
}

impl Lister {
    /// `store` is the inode of the store's folder.
    pub fn new(host: HostRoot, scope: &Scope, store: (u64, u64)) -> Result<Self> {
        let invalid = |error: ignore::Error| Error::Pattern(error.to_string());
        let mut patterns = GitignoreBuilder::new(".");
        for line in &scope.exclude {
            patterns.add_line(None, line).map_err(invalid)?;
        }
        let exclude = patterns.build().map_err(invalid)?;
        // A daemon in a container knows its state folder by a path of its own.
        let here = HostRoot::open(&Default::default())?;
        let paths = scope.hide.iter().map(|path| Path::new(OsStr::from_bytes(path)));
        let found = paths.flat_map(|path| [host.stat(path), here.stat(path)]).flatten();
        let hidden = found.map(|stat| stat.inode()).chain([store]).collect();
        let (released, buffer) = (Released::default(), Vec::with_capacity(64 << 10));
        Ok(Self { host, exclude, hidden, entries_left: MAX_ENTRIES, released, buffer })
    }

    /// Lists no more than `max_files`, and trusts nothing that changes after `released`.
    pub fn for_snapshot(self, max_files: u64, released: &Released) -> Self {
        Self { entries_left: max_files.min(MAX_ENTRIES), released: released.clone(), ..self }
    }

    pub fn root(&self, path: &Path) -> Result<Root, Why> {
        self.host.root(path, &self.hidden)
    }

    /// The root that `saved` was listed from, if that is still the same place.
    pub fn root_of(&self, saved: &Tree) -> Result<Root, Why> {
        if let Some(why) = saved[ROOT].skipped().filter(|_| !saved[ROOT].stat.exists()) {
            return Err(why);
        }
        let root = self.root(saved.host())?;
        root.check_against(&saved[ROOT].stat, saved.filesystem)?;
        Ok(root)
    }

    /// Lists `.git` first and regenerable folders last, so that a bound cuts what matters least.
    pub fn list(&mut self, root: &Root) -> Tree {
        let top = Node { stat: root.stat, ..Node::default() };
        let mut tree = Tree::new(&root.path, root.filesystem, time::now(), top);
        let mut cursor = Cursor::new(root);
        let mut pending = Vec::from_iter(root.stat.is_folder().then_some(ROOT));
        let (mut deferred, mut is_deferring) = (Vec::new(), true);
        while let Some(id) = pending.pop() {
            if let Err(why) = self.enter(&mut tree, &mut cursor, id, root.mount_id) {
                let is_late = why == Why::Changed && self.released.is_set();
                tree[id].body = Body::Skipped(if is_late { Why::Late } else { why });
            }
            let git = tree.child(id, b".git");
            let others = tree[id].children.clone().rev().filter(|&child| Some(child) != git);
            for child in others.chain(git) {
                let node = &tree[child];
                if node.stat.is_folder() && node.skipped().is_none() {
                    let defers = is_deferring && is_regenerable(&node.name);
                    if defers { deferred.push(child) } else { pending.push(child) }
                }
            }
            if pending.is_empty() {
                (pending, is_deferring) = (std::mem::take(&mut deferred), false);
            }
        }
        tree
    }

    /// Adds the children of the folder `id`.
    fn enter(
        &mut self,
        tree: &mut Tree,
        cursor: &mut Cursor,
        id: NodeId,
        mount_id: u64,
    ) -> Result<(), Why> {
        let handle = cursor.folder(tree, id)?;
        // Without patterns no path is needed, and a deep one is slow to build.
        let path = (!self.exclude.is_empty()).then(|| tree.relative(id));
        let allowance = self.entries_left;
        for attempt in 1..=ATTEMPTS {
            self.entries_left = allowance;
            let folder = open::for_reading(handle)?;
            let xattrs = read_xattrs(&folder)?;
            self.charge(xattr_bytes(&xattrs));
            let (names, mut is_whole) = self.names(&folder)?;
            let mut children = Vec::with_capacity(names.len());
            for name in names {
                if self.entries_left == 0 {
                    is_whole = false;
                    break;
                }
                children.extend(self.child(&folder, name, path.as_deref(), mount_id));
            }
            let before = std::mem::replace(&mut tree[id].stat, Stat::of(&folder)?);
            tree[id].body = if self.released.may_have_made(tree[id].stat.ctime) {
                Body::Unsure(Why::Late)
            } else if !is_whole {
                Body::Unsure(Why::TooManyFiles)
            } else if before.ctime == tree[id].stat.ctime {
                Body::None
            } else if attempt == ATTEMPTS {
                Body::Unsure(Why::Changed)
            } else {
                continue;
            };
            tree[id].xattrs = xattrs;
            tree.set_children(id, children);
            break;
        }
        Ok(())
    }

    /// The sorted names in `folder`, and whether those are all.
    fn names(&mut self, folder: &File) -> Result<(Vec<Name>, bool), Errno> {
        let (mut names, mut is_whole) = (Vec::<Name>::new(), true);
        let mut entries = RawDir::new(folder, self.buffer.spare_capacity_mut());
        while is_whole && let Some(entry) = entries.next() {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                _ if names.len() as u64 >= self.entries_left => is_whole = false,
                name => names.push(name.into()),
            }
        }
        names.sort_unstable();
        names.dedup();
        Ok((names, is_whole))
    }

    /// The node for `name` in the folder at `path`, unless it has just gone.
    fn child(
        &mut self,
        folder: &File,
        name: Name,
        path: Option<&Path>,
        mount_id: u64,
    ) -> Option<Node> {
        self.entries_left -= 1;
        let mut node = Node { name, ..Node::default() };
        let mount = match Stat::at(folder, &node.name) {
            Ok((stat, mount)) => {
                node.stat = stat;
                mount
            }
            Err(Errno::NOENT) => return None,
            Err(errno) => return Some(Node { body: Body::Skipped(errno.into()), ..node }),
        };
        let is_folder = node.stat.is_folder();
        let path = path.map(|path| path.join(OsStr::from_bytes(&node.name)));
        let result = if self.hidden.contains(&node.stat.inode()) {
            Err(Why::Hidden)
        } else if path.is_some_and(|path| self.exclude.matched(path, is_folder).is_ignore()) {
            Err(Why::Excluded)
        } else if mount != mount_id {
            Err(Why::OtherMount)
        } else if is_folder || node.stat.is_file() {
            Ok(())
        } else {
            self.read_special(folder, &mut node)
        };
        if let Err(why) = result {
            node.body = Body::Skipped(why);
        }
        Some(node)
    }

    /// Reads all that there is to a link, a FIFO, a socket or a device.
    fn read_special(&mut self, folder: impl AsFd, node: &mut Node) -> Result<(), Why> {
        let handle = open::handle(folder, &node.name)?;
        node.xattrs = read_xattrs(&handle)?;
        self.charge(xattr_bytes(&node.xattrs) + node.stat.size as usize);
        if node.stat.raw_type().is_symlink() {
            node.body = Body::Target(readlinkat(&handle, "", Vec::new())?.as_bytes().into());
        }
        let after = Stat::of(&handle)?;
        if self.released.may_have_made(after.ctime) {
            return Err(Why::Late);
        }
        if after.is_same_version(&node.stat) { Ok(()) } else { Err(Why::Changed) }
    }

    fn charge(&mut self, bytes: usize) {
        self.entries_left = self.entries_left.saturating_sub((bytes / ENTRY_BYTES) as u64);
    }
}
