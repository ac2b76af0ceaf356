//! Finds where the log left off: after a clean stop, a crash, or tampering.
//!
//! The tree always goes on from a signed checkpoint, never from what the segments now hold. So a changed record is
//! never signed anew, and stays for `log verify` to find.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use jiff::Timestamp;
use serde_json::json;
use sidecar_core::model::Entry;
use tlog_tiles::record_hash;

use super::losses::gap;
use super::{note, rotation};
use crate::output::journal::checkpoint::Checkpoint;
use crate::output::journal::error::{At, Error};
use crate::output::journal::keys::{PrivateKey, PublicKey};
use crate::output::journal::layout::{self, Layout, Listing};
use crate::output::journal::line::Link;
use crate::output::journal::read::Tail;
use crate::output::journal::tree::Tree;
use crate::output::journal::verify::{Fault, Seals, Torn, Walk};
use crate::store::{make_folder, share};

/// The state from which writing goes on.
pub struct Found {
    pub key: PrivateKey,
    pub tree: Tree,
    /// The segment to append to.
    pub segment: u64,
    /// The oldest record that retention has kept.
    pub first: u64,
    pub head: Option<Checkpoint>,
    /// The sound checkpoints at which segments begin.
    pub boundaries: BTreeMap<u64, Checkpoint>,
    /// The trees at which segments begin that have no checkpoint yet.
    pub unsigned: Vec<Tree>,
    /// Records that describe what recovery found.
    pub notes: Vec<Entry>,
    pub damage: Option<String>,
}

pub fn recover(layout: &Layout) -> Result<Found, Error> {
    for folder in [&layout.state, &layout.log, &layout.keys] {
        make_folder(folder).at("make", folder)?;
    }
    let listing = layout.list()?;
    let published = PublicKey::published(layout)?;
    if layout.is_blank(&listing) {
        return begin(layout, published);
    }

    let private = PrivateKey::read(&layout.private_key())?;
    let seals =
        Seals::load(layout, private.as_ref().map(|key| &key.public).or(published.as_ref()))?;
    let (key, key_fault) = signing_key(layout, private, &seals)?;
    if published.as_ref() != Some(&key.public) {
        published.iter().try_for_each(|old| rotation::retire(layout, old))?;
        rotation::publish(layout, &key.public)?;
    }

    // Only the newest sealed segment and what follows are read, so that a start is quick whatever the log's size.
    let older = listing.segments.partition_point(|&first| first < seals.size()).saturating_sub(1);
    let mut walk = Walk::new(layout, &seals, &[]);
    walk.segments(&listing.segments[older..])?;
    let bad_seal = seals.faults.range(walk.begin..).map(|(_, fault)| fault.clone()).next_back();
    let fault = walk.faults.first().cloned().or(bad_seal).or(key_fault);
    let mut found = Found {
        key,
        tree: seals.newest().map(|seal| seal.tree.clone()).unwrap_or_default(),
        segment: 0,
        first: seals.first(),
        head: seals.newest().cloned(),
        boundaries: seals.boundaries.clone(),
        unsigned: Vec::new(),
        notes: Vec::new(),
        damage: None,
    };
    match (fault, walk.tree) {
        (None, Some(tree)) => {
            found.segment = listing.segments.last().copied().unwrap_or(tree.size);
            found.unsigned = walk.unsigned;
            if listing.segments.is_empty() {
                found.unsigned.push(tree.clone());
            }
            found.tree = tree;
            if let Some(torn) = walk.torn {
                mend(layout, &listing, &torn, &mut found)?;
            }
        }
        (fault, _) => {
            let fault = fault.unwrap_or_else(|| {
                Fault::in_file("checkpoint", "no checkpoint leads to the segments")
            });
            step_past(layout, &listing, &seals, &fault, &mut found)?;
        }
    }
    if found.tree.size > seals.size() {
        let (from, to) = (seals.size(), found.tree.size - 1);
        let message = format!(
            "Records {from} to {to} were found unsealed at start-up, and are sealed only now."
        );
        found.notes.push(note("recovery", message, json!({ "from": from, "to": to })));
        // No checkpoint may reach the disk ahead of the records that it seals.
        for &first in listing.segments[older..].iter().filter(|&&first| first < found.segment) {
            let path = layout.segment(first);
            File::open(&path).and_then(|file| file.sync_data()).at("sync", &path)?;
        }
    }
    Ok(found)
}

/// Begins a log under a new name, so that it can never pass for one that was here before.
fn begin(layout: &Layout, earlier: Option<PublicKey>) -> Result<Found, Error> {
    let mut notes = Vec::new();
    if let Some(earlier) = earlier {
        rotation::retire(layout, &earlier)?;
        let message = format!(
            "The log {} is no longer in the state folder. This is a new one.",
            earlier.origin()
        );
        tracing::warn!("{message}");
        notes.push(gap(None, "log", None, message));
    }
    let key = PrivateKey::for_new_log()?;
    key.save(&layout.private_key())?;
    let head = Checkpoint::sign(&Tree::default(), 0, &key, None);
    layout::replace(&layout.head(), &head.text)?;
    rotation::publish(layout, &key.public)?;
    let (tree, head) = (Tree::default(), Some(head));
    Ok(Found {
        key,
        boundaries: BTreeMap::new(),
        unsigned: vec![tree.clone()],
        tree,
        segment: 0,
        first: 0,
        head,
        notes,
        damage: None,
    })
}

/// The key that signs from here on. A rotation that a crash cut short is finished or undone.
fn signing_key(
    layout: &Layout,
    private: Option<PrivateKey>,
    seals: &Seals,
) -> Result<(PrivateKey, Option<Fault>), Error> {
    let newest = seals.trust.as_ref().map(|trust| trust.newest());
    if let Some(next) =
        PrivateKey::read(&layout.next_key())?.filter(|next| Some(&next.public) == newest)
    {
        rotation::install(layout, &next)?;
        return Ok((next, None));
    }
    layout::remove(&layout.next_key())?;
    if let Some(key) = private.filter(|key| Some(&key.public) == newest) {
        return Ok((key, None));
    }
    let key =
        newest.map_or_else(PrivateKey::for_new_log, |lost| PrivateKey::generate(lost.origin()))?;
    set_aside(&layout.private_key(), "damaged")?;
    key.save(&layout.private_key())?;
    Ok((
        key,
        Some(Fault::in_file(
            "keys/log.key",
            "the signing key was missing, unreadable or a retired one",
        )),
    ))
}

/// Moves a torn line, and whatever follows it, out of the log.
fn mend(layout: &Layout, listing: &Listing, torn: &Torn, found: &mut Found) -> Result<(), Error> {
    let (path, name) = (layout.segment(torn.segment), format!("{:016}.torn", torn.seq));
    let mut file = File::options().read(true).write(true).open(&path).at("write", &path)?;
    file.seek(SeekFrom::Start(torn.offset)).at("read", &path)?;
    let mut keep = || {
        let path = layout.log.join(&name);
        let mut kept = File::options().append(true).create(true).mode(0o600).open(&path)?;
        share(&kept, &path)?;
        io::copy(&mut file, &mut kept)
    };
    let fate = match keep() {
        Ok(_) => format!("The bytes are kept in {name}."),
        Err(error) => format!("The bytes could not be kept: {error}."),
    };
    for &later in listing.segments.iter().rev().filter(|&&first| first > torn.segment) {
        set_aside(&layout.segment(later), "torn")?;
    }
    file.set_len(torn.offset).at("trim", &path)?;
    found.segment = torn.segment;
    let message =
        format!("A crash left a torn line where record {} was being written. {fate}", torn.seq);
    found.notes.push(gap(None, "torn_line", None, message));
    Ok(())
}

/// Leaves a damaged log as it is, and continues in a new segment from the last signed checkpoint.
fn step_past(
    layout: &Layout,
    listing: &Listing,
    seals: &Seals,
    fault: &Fault,
    found: &mut Found,
) -> Result<(), Error> {
    let mut tail = Tail::new(&layout.state, found.tree.size);
    while let Some(line) = tail
        .next_line()?
        .filter(|line| Link::of(line).is_some_and(|link| link.follows(&found.tree)))
    {
        found.tree.push(record_hash(line));
    }
    let size = found.tree.size;
    for &first in listing.segments.iter().filter(|&&first| first >= size) {
        set_aside(&layout.segment(first), "damaged")?;
    }
    for &later in listing
        .checkpoints
        .iter()
        .filter(|&&later| later >= size && seals.faults.contains_key(&later))
    {
        set_aside(&layout.boundary(later), "damaged")?;
    }
    if seals.head.is_none() {
        set_aside(&layout.head(), "damaged")?;
    }
    found.segment = size;
    if seals.boundaries.get(&size).is_none_or(|signed| !signed.is_signed_by(&found.key.public)) {
        found.unsigned.push(found.tree.clone());
    }
    let message = format!(
        "The log was found damaged, and is left as it is: {fault}. Logging goes on in a new segment."
    );
    tracing::error!("{message}");
    let details = json!({ "first_bad": fault.seq, "file": fault.file, "problem": fault.problem });
    found.notes.push(note("damage", message, details));
    found.damage = Some(fault.to_string());
    Ok(())
}

/// Renames a file, if it exists, so that it is kept and no longer counts.
pub fn set_aside(path: &Path, why: &str) -> Result<(), Error> {
    match fs::rename(
        path,
        path.with_added_extension(format!("{why}-{}", Timestamp::now().as_microsecond())),
    ) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        renamed => renamed.at("set aside", path),
    }
}
