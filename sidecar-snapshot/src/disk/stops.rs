//! Stop marks: when a sandbox last stopped, and what its mounts held a moment later.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;

use super::claims::{Claim, Purpose};
use super::layout::{self, Area, Layout, owner_key};
use super::sections;
use crate::error::{Context, Error, Result};
use crate::time::Nanos;
use crate::tree::Tree;

const TIME: &str = "time";
const LISTING: &str = "listing";
const EARLIER: &str = "earlier";
/// The most earlier stops that are remembered of one sandbox.
const MAX_EARLIER: usize = 1024;
pub const JOURNAL: &str = "journal";

pub fn path(layout: &Layout, owner_id: &str, kind: &str) -> PathBuf {
    layout.file(Area::Stops, &format!("{}.{kind}", owner_key(owner_id)))
}

pub struct Stop {
    pub time: Nanos,
    /// The mounts that were listed, which may be none.
    pub trees: Vec<Tree>,
}

/// The time is the target of a symbolic link. That fits in its inode, so a full disk can still take it.
pub fn write_time(layout: &Layout, claim: &Claim, owner_id: &str, time: Nanos) -> Result<()> {
    let path = path(layout, owner_id, TIME);
    std::os::unix::fs::symlink(time.to_string(), &claim.draft).context("make", &claim.draft)?;
    fs::rename(&claim.draft, &path).context("write", &path)?;
    layout::sync(&layout.area(Area::Stops))
}

pub fn write_listing(
    layout: &Layout,
    claim: &Claim,
    owner_id: &str,
    stop: &Stop,
    keep_free: u64,
) -> Result<()> {
    // The sandbox may have run again, or stopped again, while its mounts were being listed.
    if read_time(layout, owner_id)? != Some(stop.time) {
        return Ok(());
    }
    let path = path(layout, owner_id, LISTING);
    let parts = [sections::encode(&stop.time, &path)?, sections::encode(&stop.trees, &path)?];
    sections::write(layout, (&claim.draft, &path), &parts, keep_free)
}

pub fn read_time(layout: &Layout, owner_id: &str) -> Result<Option<Nanos>> {
    let path = path(layout, owner_id, TIME);
    let target = match fs::read_link(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result.context("read", &path)?,
    };
    target.to_string_lossy().parse().map(Some).map_err(|_| Error::Damaged { path })
}

/// A listing that is damaged, or was made for another stop, counts as missing.
pub fn read(layout: &Layout, owner_id: &str) -> Result<Option<Stop>> {
    let Some(time) = read_time(layout, owner_id)? else { return Ok(None) };
    let path = path(layout, owner_id, LISTING);
    let trees = File::open(&path)
        .ok()
        .filter(|file| sections::decode(file, &path, 0).ok() == Some(time))
        .and_then(|file| sections::decode::<Vec<Tree>>(&file, &path, 1).ok())
        .filter(|trees| trees.iter().all(Tree::is_well_formed));
    Ok(Some(Stop { time, trees: trees.unwrap_or_default() }))
}

/// The spans in which a sandbox stood still before it ran again. If that file is damaged, there are none.
pub fn read_earlier(layout: &Layout, owner_id: &str) -> Vec<Range<Nanos>> {
    let path = path(layout, owner_id, EARLIER);
    let read = |file| sections::decode(&file, &path, 0).ok();
    File::open(&path).ok().and_then(read).unwrap_or_default()
}

/// Ends a stop. It is kept among the earlier ones if it is known to have lasted `until` some time.
pub fn clear(layout: &Layout, owner_id: &str, until: Option<Nanos>) -> Result<()> {
    let span = read_time(layout, owner_id).ok().flatten().zip(until).map(|(from, to)| from..to);
    let paths = [TIME, LISTING, JOURNAL].map(|kind| path(layout, owner_id, kind));
    paths.iter().try_for_each(|path| layout::remove(path))?;
    let Some(span) = span.filter(|span| !span.is_empty()) else { return Ok(()) };
    let (mut spans, path) = (read_earlier(layout, owner_id), path(layout, owner_id, EARLIER));
    spans.drain(..(spans.len() + 1).saturating_sub(MAX_EARLIER));
    spans.push(span);
    let claim = Claim::new(layout, Purpose::Read, &[])?;
    sections::write(layout, (&claim.draft, &path), &[sections::encode(&spans, &path)?], 0)
}
