//! The listing of one mount. It is a flat list, so that no depth needs recursion.

use std::ffi::OsStr;
use std::ops::{Index, IndexMut, Range};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::fs::attributes::{Xattrs, xattr_bytes};
use crate::fs::contents::{Extents, Hash};
use crate::fs::root::Filesystem;
use crate::fs::stat::Stat;
use crate::time::{Nanos, surely_before};
use crate::why::Why;

/// A node's position in its tree.
pub type NodeId = u32;

pub type Name = Box<[u8]>;

pub const ROOT: NodeId = 0;

/// Names a pack: the snapshot that wrote it, and which of that snapshot's it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PackId {
    pub snapshot: u64,
    /// Pack 0 holds files' runs of data one after another. Each other pack is a reflink of one file.
    pub number: u32,
}

/// A file's saved contents.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub hash: Hash,
    pub extents: Extents,
    pub pack: PackId,
    pub offset: u64,
}

impl Object {
    pub fn is_clone(&self) -> bool {
        self.pack.number != 0
    }

    /// The part of its pack that it needs.
    pub fn range(&self) -> Range<u64> {
        let length = if self.is_clone() { self.extents.size() } else { self.extents.bytes() };
        self.offset..self.offset + length
    }
}

/// What a node has besides its metadata.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Body {
    /// A folder, a special file, or a regular file that has not been copied.
    #[default]
    None,
    Object(Object),
    /// A symbolic link's target.
    Target(Box<[u8]>),
    /// A folder that may have held more than its children here, or had other metadata.
    Unsure(Why),
    /// Something that was not saved or entered.
    Skipped(Why),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    pub name: Name,
    pub parent: NodeId,
    pub depth: u32,
    /// They are sorted by name, and come after their parent.
    pub children: Range<NodeId>,
    pub stat: Stat,
    pub xattrs: Xattrs,
    pub body: Body,
}

impl Node {
    pub fn object(&self) -> Option<&Object> {
        if let Body::Object(object) = &self.body { Some(object) } else { None }
    }

    pub fn skipped(&self) -> Option<Why> {
        if let Body::Skipped(why) = self.body { Some(why) } else { None }
    }

    pub fn unsure(&self) -> Option<Why> {
        if let Body::Unsure(why) = self.body { Some(why) } else { None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tree {
    host: Vec<u8>,
    pub filesystem: Filesystem,
    /// When the listing began.
    pub time: Nanos,
    /// Set in what an undo saved. Folders then list only what it touched, including names that did not exist.
    pub partial: bool,
    pub nodes: Vec<Node>,
}

impl Tree {
    /// A tree of just its root.
    pub fn new(host: &Path, filesystem: Filesystem, time: Nanos, root: Node) -> Self {
        let host = host.as_os_str().as_bytes().into();
        Self { host, filesystem, time, partial: false, nodes: vec![root] }
    }

    /// The root's path on the host.
    pub fn host(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.host))
    }

    pub fn ids(&self) -> Range<NodeId> {
        0..self.nodes.len() as NodeId
    }

    /// Adds a node under `parent`, without counting it among that one's children.
    pub fn push(&mut self, parent: NodeId, node: Node) -> NodeId {
        self.nodes.push(Node { parent, depth: self[parent].depth + 1, children: 0..0, ..node });
        self.ids().end - 1
    }

    /// Adds all of a folder's children, which must be sorted by name.
    pub fn set_children(&mut self, parent: NodeId, children: impl IntoIterator<Item = Node>) {
        let start = self.ids().end;
        children.into_iter().for_each(|child| _ = self.push(parent, child));
        self[parent].children = start..self.ids().end;
    }

    pub fn child(&self, parent: NodeId, name: &[u8]) -> Option<NodeId> {
        let Range { start, end } = self[parent].children;
        let children = &self.nodes[start as usize..end as usize];
        let found = children.binary_search_by(|child| (*child.name).cmp(name));
        found.ok().map(|index| start + index as NodeId)
    }

    /// A node's path from the root.
    pub fn relative(&self, mut id: NodeId) -> PathBuf {
        let mut names = Vec::new();
        while id != ROOT {
            names.push(OsStr::from_bytes(&self[id].name));
            id = self[id].parent;
        }
        names.into_iter().rev().collect()
    }

    /// A node's path on the host.
    pub fn path(&self, id: NodeId) -> PathBuf {
        if id == ROOT { self.host().into() } else { self.host().join(self.relative(id)) }
    }

    /// Whether `now` proves that a file is as it was listed. A file that was changed just before the listing could
    /// have been changed again without getting another ctime.
    pub fn is_unchanged(&self, id: NodeId, now: &Stat) -> bool {
        self[id].stat.is_same_version(now)
            && self.filesystem.has_reliable_ctime()
            && surely_before(now.ctime, self.time)
    }

    /// A generous guess at the tree's size on disk, once its files have been copied.
    pub fn stored_size(&self) -> u64 {
        const NODE: usize = 160;
        let size = |node: &Node| {
            let target = if let Body::Target(target) = &node.body { target.len() } else { 0 };
            (NODE + node.name.len() + target + xattr_bytes(&node.xattrs)) as u64
        };
        self.nodes.iter().map(size).sum()
    }

    /// Whether a tree that was read from disk has the shape that the rest relies on, and no name that leads out.
    pub fn is_well_formed(&self) -> bool {
        let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/');
        let is_sound = |id: NodeId| {
            let Node { name, parent, depth, children, .. } = &self[id];
            let is_placed = match id {
                ROOT => *depth == 0,
                _ => *parent < id && *depth == self[*parent].depth + 1 && is_name(name),
            };
            is_placed
                && children.start <= children.end
                && children.end <= self.ids().end
                && children.clone().all(|child| child > id && self[child].parent == id)
        };
        !self.nodes.is_empty() && self.host().is_absolute() && self.ids().all(is_sound)
    }
}

impl Index<NodeId> for Tree {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }
}

impl IndexMut<NodeId> for Tree {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
    }
}
