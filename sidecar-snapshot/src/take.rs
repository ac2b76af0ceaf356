//! Takes a snapshot, and lists a stopped sandbox's mounts.

use std::path::Path;
use std::time::{Instant, SystemTime};

use crate::copy::{Copier, Source};
use crate::disk::claims::{Claim, Purpose};
use crate::disk::layout::{Layout, id_name};
use crate::disk::manifest::{self, Contents, Manifest};
use crate::disk::pack_writer::PackWriter;
use crate::disk::stops::{self, Stop};
use crate::error::Result;
use crate::fs::root::{HostRoot, Root};
use crate::listing::{Lister, Scope};
use crate::model::{Host, Mount, Reason, Snapshot, Take};
use crate::time;
use crate::tree::{Body, Node, Tree};
use crate::why::Why;

/// How many unsaved paths a header names.
const MAX_NAMED: usize = 20;

pub fn take(layout: &Layout, request: &Take) -> Result<Snapshot> {
    let began = (SystemTime::now(), Instant::now());
    let scope = Scope::from(request.limits);
    let mut lister = Lister::new(HostRoot::open(request.host)?, &scope, layout.inode)?
        .for_snapshot(request.limits.max_files, request.released);
    let (mut mounts, mut paths, mut missing) = (request.mounts.to_vec(), Vec::new(), Vec::new());
    for mount in &mut mounts {
        match lister.host.canonicalise(&mount.host) {
            Ok(path) => {
                mount.host.clone_from(&path);
                paths.push(path);
            }
            Err(errno) => missing.push(unsaved(&mount.host, Why::Os(errno.raw_os_error()))),
        }
    }
    paths.sort();
    paths.dedup();
    let paths: Vec<&Path> = paths.iter().map(AsRef::as_ref).collect();
    let claim = Claim::new(layout, Purpose::Read, &paths)?;

    let mut roots: Vec<Root> = Vec::new();
    for path in paths {
        match lister.root(path) {
            Ok(root) if roots.iter().any(|outer| covers(outer, &root)) => {}
            Ok(root) if root.stat.is_folder() || root.stat.is_file() => roots.push(root),
            // A mounted socket or device has no contents, and the sandbox cannot replace it.
            Ok(root) if root.stat.exists() => missing.push(unsaved(path, Why::Excluded)),
            Ok(_) => missing.push(unsaved(path, Why::Changed)),
            Err(why) => missing.push(unsaved(path, why)),
        }
    }
    let mut trees: Vec<Tree> = roots.iter().map(|root| lister.list(root)).collect();
    let earlier = earlier(layout, &roots)?;
    let manifest_size = trees.iter().map(Tree::stored_size).sum();
    let packs = PackWriter::new(layout, request.limits, claim.id, manifest_size)?;
    let mut copier = Copier::new(layout, packs, request.limits, request.released);
    let sources = roots.iter().zip(&mut trees).map(|(root, tree)| {
        let mut old = earlier.iter().flat_map(|(_, contents)| &contents.trees);
        let previous = old.find(|old| old.host() == root.path && old.filesystem == root.filesystem);
        Source { root, tree, previous }
    });
    copier.copy(&mut sources.collect::<Vec<_>>(), &mut |_, _| ())?;
    trees.append(&mut missing);
    let request = Take { mounts: &mounts, ..*request };
    publish(layout, &claim, &request, began, &copier, &Contents { scope, trees })
}

/// Writes the manifest of a snapshot whose files have been copied.
pub fn publish(
    layout: &Layout,
    claim: &Claim,
    request: &Take,
    began: (SystemTime, Instant),
    copier: &Copier,
    contents: &Contents,
) -> Result<Snapshot> {
    let (bytes_added, bytes_cloned) = copier.packs.added();
    let mut header = Snapshot {
        id: id_name(claim.id),
        owner: request.owner.clone(),
        reason: request.reason,
        time: began.0,
        mounts: request.mounts.into(),
        files: 0,
        bytes: copier.bytes,
        bytes_added,
        bytes_cloned,
        duration: began.1.elapsed(),
        late: request.released.is_set(),
        unsaved: Default::default(),
        excluded: 0,
    };
    for tree in &contents.trees {
        for id in tree.ids() {
            let Node { stat, body, .. } = &tree[id];
            match *body {
                Body::Skipped(Why::Hidden) => {}
                Body::Skipped(Why::Excluded) => header.excluded += 1,
                Body::Skipped(Why::OtherMount) if contents.has_root(&tree.path(id)) => {}
                Body::Skipped(why) | Body::Unsure(why) => {
                    header.unsaved.add(MAX_NAMED, why, stat.file_size(), || tree.path(id));
                }
                _ => header.files += u64::from(stat.exists() && !stat.is_folder()),
            }
        }
    }
    manifest::publish(layout, claim, &header, contents, request.limits.keep_free)?;
    Ok(header)
}

/// Whether listing `outer` reaches `inner` too.
fn covers(outer: &Root, inner: &Root) -> bool {
    inner.path.starts_with(&outer.path) && inner.mount_id == outer.mount_id
}

/// The tree of a mount of which nothing is saved.
fn unsaved(path: &Path, why: Why) -> Tree {
    let root = Node { body: Body::Skipped(why), ..Node::default() };
    Tree::new(&Path::new("/").join(path), Default::default(), time::now(), root)
}

/// The latest snapshot of each root, pinned, since the new one will share its objects. Unreadable ones are passed over.
fn earlier(layout: &Layout, roots: &[Root]) -> Result<Vec<(Manifest, Contents)>> {
    let mut found: Vec<(Manifest, Contents)> = Vec::new();
    for snapshot in manifest::list(layout)?.snapshots.iter().rev() {
        let is_wanted = |mount: &Mount| {
            roots.iter().any(|root| root.path == mount.host)
                && !found.iter().any(|(_, contents)| contents.has_root(&mount.host))
        };
        if snapshot.reason != Reason::Undo
            && snapshot.mounts.iter().any(is_wanted)
            && let Ok(pin) = Manifest::pin(layout, &snapshot.id)
            && let Ok(mut contents) = pin.contents()
        {
            contents.trees.retain(|tree| roots.iter().any(|root| root.path == tree.host()));
            if !contents.trees.is_empty() {
                found.push((pin, contents));
            }
        }
    }
    Ok(found)
}

pub fn mark_stop(layout: &Layout, owner_id: &str, time: SystemTime, host: &Host) -> Result<()> {
    let time = time::from_system(time);
    let claim = Claim::new(layout, Purpose::Read, &[])?;
    stops::write_time(layout, &claim, owner_id, time)?;
    let snapshots = manifest::list(layout)?.snapshots;
    let is_own =
        |snapshot: &&Snapshot| snapshot.owner.id == owner_id && snapshot.reason != Reason::Undo;
    let Some(latest) = snapshots.iter().rfind(is_own) else { return Ok(()) };
    let Contents { scope, trees } = Manifest::open(layout, &latest.id)?.contents()?;
    let mut lister = Lister::new(HostRoot::open(host)?, &scope, layout.inode)?;
    let roots: Vec<Root> =
        trees.into_iter().filter_map(|tree| lister.root_of(&tree).ok()).collect();
    let trees = roots.iter().map(|root| lister.list(root)).collect();
    stops::write_listing(layout, &claim, owner_id, &Stop { time, trees }, scope.keep_free)
}
