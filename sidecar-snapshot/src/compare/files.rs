//! Compares what exists on both sides with the same type.

use std::collections::HashMap;

use super::{ChangeKind, Entry, State, What};
use crate::cursor::Cursor;
use crate::fs::attributes::{read_xattrs, same_xattrs};
use crate::fs::contents::{Extents, Hash, Reader};
use crate::fs::root::Root;
use crate::tree::{Node, NodeId, Tree};
use crate::why::Why;

pub fn compare(root: &Root, (old, now): (&Tree, &Tree), entries: &mut [Entry], order: &[NodeId]) {
    let mut files =
        Files { cursor: Cursor::new(root), reader: Reader::new(), hashes: HashMap::new() };
    for &id in order {
        let entry = &mut entries[id as usize];
        let (State::Same, Some(saved_id)) = (entry.state, entry.old) else { continue };
        let (saved, node) = (&old[saved_id], &now[id]);
        if saved.unsure().is_some()
            || (node.stat.is_file() && old.is_unchanged(saved_id, &node.stat))
        {
            continue;
        }
        let what = What {
            mode: saved.stat.permissions() != node.stat.permissions(),
            owner: (saved.stat.uid, saved.stat.gid) != (node.stat.uid, node.stat.gid),
            times: saved.stat.mtime != node.stat.mtime,
            ..What::default()
        };
        let what = if !node.stat.is_file() {
            Ok(What {
                content: saved.stat.rdev != node.stat.rdev,
                target: node.stat.raw_type().is_symlink() && saved.body != node.body,
                xattrs: !same_xattrs(&saved.xattrs, &node.xattrs),
                ..what
            })
        } else if entry.is_selected || saved.stat.is_linked() || node.stat.is_linked() {
            files.compare(saved, now, id).map(|(content, xattrs)| What { content, xattrs, ..what })
        } else {
            entry.state = State::Ignored;
            continue;
        };
        entry.state = match what {
            Ok(what) if what == What::default() => State::Same,
            Ok(what) => State::Differs(ChangeKind::Changed(what)),
            Err(why) => State::Unjudged(why),
        };
    }
}

struct Files<'a> {
    cursor: Cursor<'a>,
    reader: Reader,
    /// Of inodes with several names, so that each is read once.
    hashes: HashMap<(u64, u64), Hash>,
}

impl Files<'_> {
    /// Whether a file's contents differ, and whether its extended attributes do.
    fn compare(&mut self, saved: &Node, now: &Tree, id: NodeId) -> Result<(bool, bool), Why> {
        let (file, stat) = self.cursor.file(now, id)?;
        let xattrs = !same_xattrs(&saved.xattrs, &read_xattrs(&file)?);
        if stat.size != saved.stat.size {
            return Ok((true, xattrs));
        }
        let hash = match self.hashes.get(&stat.inode()) {
            Some(hash) => *hash,
            None => {
                self.reader.read(&file, &Extents::of(&file, &stat)?, None, &mut |_, _| Ok(()))?
            }
        };
        if stat.is_linked() {
            self.hashes.insert(stat.inode(), hash);
        }
        Ok((saved.object().is_none_or(|object| object.hash != hash), xattrs))
    }
}
