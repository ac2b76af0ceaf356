//! Copies the contents of listed files into the store, those that matter most first.

use std::collections::HashMap;
use std::fs::File;

use crate::cursor::Cursor;
use crate::disk::layout::Layout;
use crate::disk::pack_reader::PackReader;
use crate::disk::pack_writer::PackWriter;
use crate::error::Result;
use crate::fs::attributes::{Xattrs, read_xattrs, xattr_bytes};
use crate::fs::contents::{Extents, Hash, Reader};
use crate::fs::root::Root;
use crate::fs::stat::Stat;
use crate::listing::{ATTEMPTS, is_regenerable};
use crate::model::{Limits, Released};
use crate::tree::{Body, Node, NodeId, Object, PackId, ROOT, Tree};
use crate::why::Why;

/// Files of this size or more come after the smaller ones, and are saved by reflink where that works.
const LARGE: u64 = 1 << 20;

/// A listed mount, and an earlier snapshot's tree of it.
pub struct Source<'s, 'a> {
    pub root: &'s Root,
    pub tree: &'s mut Tree,
    pub previous: Option<&'a Tree>,
}

/// One version of a file.
#[derive(Clone)]
struct Saved {
    stat: Stat,
    xattrs: Xattrs,
    object: Object,
}

pub struct Copier<'a> {
    pub packs: PackWriter<'a>,
    /// The size of the contents so far, copied or shared.
    pub bytes: u64,
    limits: &'a Limits,
    released: &'a Released,
    old_packs: PackReader<'a>,
    reader: Reader,
    /// Earlier trees whose objects have yet to be added to `objects`, which an unchanged mount never needs.
    unindexed: Vec<&'a Tree>,
    objects: HashMap<Hash, Object>,
    linked: HashMap<(u64, u64), Saved>,
    /// Devices from which a reflink has failed.
    unclonable: Vec<u64>,
}

impl<'a> Copier<'a> {
    pub fn new(
        layout: &'a Layout,
        packs: PackWriter<'a>,
        limits: &'a Limits,
        released: &'a Released,
    ) -> Self {
        Self {
            packs,
            bytes: 0,
            limits,
            released,
            old_packs: PackReader::new(layout),
            reader: Reader::new(),
            unindexed: Vec::new(),
            objects: HashMap::new(),
            linked: HashMap::new(),
            unclonable: Vec::new(),
        }
    }

    /// Gives each regular file that has no body an object, or the reason that it has none. `progress` is told how
    /// many files are done, out of how many.
    pub fn copy(
        &mut self,
        sources: &mut [Source<'_, 'a>],
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<()> {
        self.unindexed.extend(sources.iter().filter_map(|source| source.previous));
        let mut cursors: Vec<_> = sources.iter().map(|source| Cursor::new(source.root)).collect();
        let mut queue = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            queue.extend(files(source).map(|(rank, id, earlier)| (rank, index, id, earlier)));
        }
        queue.sort_unstable();
        for (done, &(_, index, id, earlier)) in queue.iter().enumerate() {
            let Source { tree, previous, .. } = &mut sources[index];
            match self.save(&mut cursors[index], tree, id, previous.zip(earlier))? {
                Ok(Saved { stat, xattrs, object }) => {
                    (tree[id].stat, tree[id].xattrs) = (stat, xattrs);
                    tree[id].body = Body::Object(object);
                }
                Err(Why::Changed) if self.released.is_set() => {
                    tree[id].body = Body::Skipped(Why::Late)
                }
                Err(why) => tree[id].body = Body::Skipped(why),
            }
            progress(done as u64 + 1, queue.len() as u64);
        }
        self.packs.sync()
    }

    /// The outer error is the store's, and the inner one the file's.
    fn save(
        &mut self,
        cursor: &mut Cursor,
        tree: &Tree,
        id: NodeId,
        earlier: Option<(&Tree, NodeId)>,
    ) -> Result<Result<Saved, Why>> {
        let stat = tree[id].stat;
        if self.released.may_have_made(stat.ctime) {
            return Ok(Err(Why::Late));
        }
        let twin = stat.is_linked().then(|| self.linked.get(&stat.inode())).flatten();
        if let Some(twin) = twin.filter(|twin| twin.stat.identity() == stat.identity()) {
            return Ok(Ok(twin.clone()));
        }
        let mut result = self.reuse(stat, earlier);
        for _ in 0..ATTEMPTS {
            if !matches!(result, Err(Why::Changed)) {
                break;
            }
            result = match cursor.file(tree, id) {
                Ok((file, stat)) => self.read(&file, stat)?,
                Err(why) => Err(why),
            };
        }
        if let Ok(saved) = &result {
            let described = match &saved.object.extents {
                Extents::Dense(_) => xattr_bytes(&saved.xattrs) as u64,
                sparse => (xattr_bytes(&saved.xattrs) + 20 * sparse.runs().count()) as u64,
            };
            self.packs.reserve(described);
            self.bytes += weight(&saved.object.extents, &saved.xattrs);
            if saved.stat.is_linked() {
                self.linked.insert(saved.stat.inode(), saved.clone());
            }
        }
        Ok(result)
    }

    /// Shares an earlier snapshot's copy. `Changed` means that the file has to be read.
    fn reuse(&mut self, stat: Stat, earlier: Option<(&Tree, NodeId)>) -> Result<Saved, Why> {
        let (tree, id) =
            earlier.filter(|(tree, id)| tree.is_unchanged(*id, &stat)).ok_or(Why::Changed)?;
        let object = tree[id].object().filter(|object| self.old_packs.seems_sound(object));
        let object = object.ok_or(Why::Changed)?;
        self.check_size(&object.extents, &tree[id].xattrs)?;
        Ok(Saved { stat, xattrs: tree[id].xattrs.clone(), object: object.clone() })
    }

    fn check_size(&self, extents: &Extents, xattrs: &Xattrs) -> Result<(), Why> {
        if self.limits.max_file_size.is_some_and(|max| extents.bytes() > max) {
            Err(Why::TooLarge)
        } else if self.bytes.saturating_add(weight(extents, xattrs)) > self.limits.max_size {
            Err(Why::SnapshotFull)
        } else {
            Ok(())
        }
    }

    /// Copies a file, and takes the copy back if the file changed meanwhile or the store has its contents already.
    fn read(&mut self, file: &File, stat: Stat) -> Result<Result<Saved, Why>> {
        let (start, cloned) = (self.packs.position(), self.packs.added().1);
        let mut result = self.write(file, stat);
        let mut is_new = false;
        if let Ok(saved) = &mut result {
            match self.known(&saved.object) {
                Some(known) => saved.object = known,
                None => {
                    self.objects.insert(saved.object.hash, saved.object.clone());
                    is_new = true;
                }
            }
        }
        if !is_new {
            self.packs.rewind(start)?;
            let cloned = self.packs.added().1 - cloned;
            if cloned > 0 {
                self.packs.discard_clone(cloned)?;
            }
        }
        Ok(result)
    }

    fn write(&mut self, file: &File, stat: Stat) -> Result<Saved, Why> {
        if self.released.may_have_made(stat.ctime) {
            return Err(Why::Late);
        }
        let (extents, xattrs) = (Extents::of(file, &stat)?, read_xattrs(file)?);
        self.check_size(&extents, &xattrs)?;
        if extents.bytes() > 0 {
            self.packs.check_room(extents.bytes())?;
        }
        let released = self.released;
        let check_unchanged = || match Stat::of(file)? {
            after if released.may_have_made(after.ctime) => Err(Why::Late),
            after if after.is_same_version(&stat) => Ok(()),
            _ => Err(Why::Changed),
        };
        let object = if let Some((pack, clone)) = self.try_clone(file, &stat, extents.bytes()) {
            check_unchanged()?;
            let hash = self.reader.read(&clone, &extents, None, &mut |_, _| Ok(()))?;
            Object { hash, extents, pack, offset: 0 }
        } else {
            let (pack, offset) = (self.packs.pack, self.packs.position());
            let hash =
                self.reader.read(file, &extents, None, &mut |_, piece| self.packs.append(piece))?;
            check_unchanged()?;
            Object { hash, extents, pack, offset }
        };
        Ok(Saved { stat, xattrs, object })
    }

    fn try_clone(&mut self, file: &File, stat: &Stat, bytes: u64) -> Option<(PackId, File)> {
        if bytes < LARGE || self.unclonable.contains(&stat.dev) {
            return None;
        }
        let clone = self.packs.clone_file(file, bytes);
        self.unclonable.extend(clone.is_none().then_some(stat.dev));
        clone
    }

    /// An object in the store with the same contents and holes.
    fn known(&mut self, object: &Object) -> Option<Object> {
        for old in self.unindexed.drain(..).flat_map(|tree| &tree.nodes).filter_map(Node::object) {
            if self.old_packs.seems_sound(old) {
                self.objects.insert(old.hash, old.clone());
            }
        }
        self.objects.get(&object.hash).filter(|known| known.extents == object.extents).cloned()
    }
}

/// What a file counts for against the snapshot's size.
fn weight(extents: &Extents, xattrs: &Xattrs) -> u64 {
    extents.bytes() + xattr_bytes(xattrs) as u64
}

/// The part of a mount that a file is in, in the order of copying.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Git,
    Sources,
    Regenerable,
}

/// Sorts regenerable files last. Before that, small files come first, then `.git`, and then size in powers of two.
type Rank = (bool, bool, Part, u32);

/// The files to copy, each with its rank and its node in the previous tree.
fn files<'s>(source: &'s Source) -> impl Iterator<Item = (Rank, NodeId, Option<NodeId>)> + 's {
    let tree = &*source.tree;
    let mut seen: Vec<(Part, Option<NodeId>)> = Vec::with_capacity(tree.nodes.len());
    tree.ids().filter_map(move |id| {
        let node = &tree[id];
        let (mut part, earlier) = match seen.get(node.parent as usize) {
            Some(&(part, above)) => (
                part,
                source.previous.zip(above).and_then(|(old, above)| old.child(above, &node.name)),
            ),
            None => (Part::Sources, Some(ROOT)),
        };
        if part == Part::Sources && node.stat.is_folder() {
            if *node.name == *b".git" {
                part = Part::Git;
            } else if is_regenerable(&node.name) {
                part = Part::Regenerable;
            }
        }
        seen.push((part, earlier));
        let size = node.stat.size;
        let rank = (part == Part::Regenerable, size >= LARGE, part, size.max(LARGE).ilog2());
        (node.stat.is_file() && node.body == Body::None).then_some((rank, id, earlier))
    })
}
