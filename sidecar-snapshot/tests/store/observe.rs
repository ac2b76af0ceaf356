//! Describes a tree with none of the store's code, to compare it before and after.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub type Picture = BTreeMap<PathBuf, String>;

/// All that an undo promises to put back, for each path from `root`.
pub fn picture(root: &Path) -> Picture {
    let (mut picture, mut first_names) = (Picture::new(), HashMap::new());
    for path in paths(root) {
        let (meta, name) = (path.symlink_metadata().unwrap(), path.strip_prefix(root).unwrap());
        let contents = if meta.is_file() {
            blake3::hash(&fs::read(&path).unwrap()).to_hex()[..12].to_owned()
        } else {
            format!("{:?} {}", fs::read_link(&path).ok(), meta.rdev())
        };
        let first = first_names.entry((meta.dev(), meta.ino())).or_insert(name.to_owned());
        let (mode, owner) = (meta.mode(), (meta.uid(), meta.gid()));
        let (time, xattrs) = ((meta.mtime(), meta.mtime_nsec()), xattrs(&path));
        picture.insert(
            name.into(),
            format!("{mode:o} {owner:?} {time:?} {contents} {xattrs:?} {first:?}"),
        );
    }
    picture
}

/// Every path from `root` on, sorted.
pub fn paths(root: &Path) -> Vec<PathBuf> {
    let (mut found, mut pending) = (Vec::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.symlink_metadata().unwrap().is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
        found.push(path);
    }
    found.sort();
    found
}

fn xattrs(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut names = [0; 1024];
    let length = rustix::fs::llistxattr(path, &mut names[..]).unwrap();
    let names = String::from_utf8(names[..length].to_vec()).unwrap();
    let read = |name: &str| {
        let mut value = [0; 1024];
        let length = rustix::fs::lgetxattr(path, name, &mut value[..]).unwrap();
        (name.to_owned(), value[..length].to_vec())
    };
    names.split_terminator('\0').map(read).collect()
}

/// Fails with just the paths that differ.
#[track_caller]
pub fn assert_same(found: &Picture, expected: &Picture, when: &str) {
    let differing =
        found.keys().chain(expected.keys()).filter(|path| found.get(*path) != expected.get(*path));
    let lines: Vec<_> = differing
        .map(|path| {
            format!("{path:?}\n   found {:?}\nexpected {:?}", found.get(path), expected.get(path))
        })
        .collect();
    assert!(lines.is_empty(), "{when}:\n{}", lines.join("\n"));
}
