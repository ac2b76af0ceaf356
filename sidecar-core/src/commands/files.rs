//! Adds up what one command does to files.

use std::collections::BTreeMap;
use std::path::Path;

use crate::model::{ChangedFiles, FileCounts, FileOp};

/// The most paths in each list of a record.
const MAX_LISTED: usize = 100;
/// The most paths that are kept of one kind of change, and the most bytes of all. Past these, each operation counts.
const MAX_KEPT: (u64, usize) = (256, 48 << 10);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Change {
    Created,
    Changed,
    Deleted,
}

fn count_of(counts: &mut FileCounts, change: Change) -> &mut u64 {
    match change {
        Change::Created => &mut counts.created,
        Change::Changed => &mut counts.changed,
        Change::Deleted => &mut counts.deleted,
    }
}

/// The net change to each path.
#[derive(Default)]
pub struct FileChanges {
    paths: BTreeMap<String, Change>,
    kept: FileCounts,
    kept_bytes: usize,
    unlisted: FileCounts,
    /// Whether the last operation renamed away a file that the command had made.
    moves_own_file: bool,
}

impl FileChanges {
    pub fn add(&mut self, op: FileOp, path: &str) {
        use Change::{Changed, Created, Deleted};
        let before = self.remove(path);
        let moves_own_file = std::mem::take(&mut self.moves_own_file);
        let after = match (op, before) {
            (FileOp::Delete | FileOp::RenameFrom, Some(Created)) => {
                self.moves_own_file = op == FileOp::RenameFrom;
                return;
            }
            (FileOp::Delete | FileOp::RenameFrom, _) => Deleted,
            (_, Some(Created)) => Created,
            // A file is saved by renaming a new one over it. The probes cannot tell whether there was an old one.
            (FileOp::RenameTo, None) if moves_own_file && !self.made_folder_of(path) => Changed,
            (FileOp::Create | FileOp::MakeFolder | FileOp::RenameTo, None) => Created,
            _ => Changed,
        };
        let kept = count_of(&mut self.kept, after);
        if *kept < MAX_KEPT.0 && self.kept_bytes + path.len() <= MAX_KEPT.1 && !path.is_empty() {
            *kept += 1;
            self.kept_bytes += path.len();
            self.paths.insert(path.into(), after);
        } else {
            *count_of(&mut self.unlisted, after) += 1;
        }
    }

    fn remove(&mut self, path: &str) -> Option<Change> {
        let change = self.paths.remove(path)?;
        *count_of(&mut self.kept, change) -= 1;
        self.kept_bytes -= path.len();
        Some(change)
    }

    fn made_folder_of(&self, path: &str) -> bool {
        let folder = Path::new(path).parent().and_then(Path::to_str);
        folder.is_some_and(|folder| self.paths.get(folder) == Some(&Change::Created))
    }

    pub fn add_unlisted(&mut self, counts: FileCounts) {
        self.unlisted = sum(self.unlisted, counts);
    }

    pub fn counts(&self) -> FileCounts {
        sum(self.kept, self.unlisted)
    }

    pub fn lists(&self) -> ChangedFiles {
        let list = |wanted| {
            let paths = self.paths.iter().filter(|(_, change)| **change == wanted);
            paths.map(|(path, _)| path.clone()).take(MAX_LISTED).collect()
        };
        ChangedFiles {
            created: list(Change::Created),
            changed: list(Change::Changed),
            deleted: list(Change::Deleted),
            counts: self.counts(),
        }
    }
}

fn sum(one: FileCounts, other: FileCounts) -> FileCounts {
    FileCounts {
        created: one.created + other.created,
        changed: one.changed + other.changed,
        deleted: one.deleted + other.deleted,
    }
}

#[cfg(test)]
mod tests {
    use FileOp::*;

    use super::*;

    #[test]
    fn the_lists_show_the_net_effect() {
        let mut files = FileChanges::default();
        for (op, path) in [
            (Create, "/w/journal"),
            (Delete, "/w/journal"),
            (Create, "/w/sedX1"),
            (RenameFrom, "/w/sedX1"),
            (RenameTo, "/w/edited"),
            (RenameFrom, "/w/old"),
            (RenameTo, "/w/moved"),
            (Delete, "/w/replaced"),
            (Create, "/w/replaced"),
            (Create, "/w/new"),
            (Write, "/w/new"),
        ] {
            files.add(op, path);
        }
        let ChangedFiles { created, changed, deleted, counts } = files.lists();
        assert_eq!(created, ["/w/moved", "/w/new"]);
        assert_eq!(changed, ["/w/edited", "/w/replaced"]);
        assert_eq!((deleted, counts.total()), (vec!["/w/old".into()], 5));
    }

    #[test]
    fn many_files_are_counted_and_leave_room_for_another_kind() {
        let mut files = FileChanges::default();
        (0..5000).for_each(|number| files.add(Create, &format!("/w/{number}")));
        files.add(Delete, "/w/precious");
        let lists = files.lists();
        assert_eq!((lists.created.len(), lists.counts.created), (MAX_LISTED, 5000));
        assert_eq!(lists.deleted, ["/w/precious"]);
    }
}
