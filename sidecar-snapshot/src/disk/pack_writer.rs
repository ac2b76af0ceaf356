//! Writes a new snapshot's packs, within the room that the store and its disk have.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{Advice, fadvise, ioctl_ficlone};

use super::layout::{self, Area, Layout, pack_name};
use crate::error::{Context, Error, Result};
use crate::model::Limits;
use crate::tree::PackId;
use crate::why::Why;

/// The disk's room is measured again each time this much has been written.
const BUFFER: usize = 1 << 20;

/// The store's size is measured again after this much, since other snapshots add to it too.
const MEASURE_EVERY: u64 = 64 << 20;

/// Room for a manifest's header, and for the filesystem's own records.
const SLACK: u64 = 128 << 10;

/// The packs of one snapshot. Dropping it deletes them, unless the snapshot was published.
pub struct PackWriter<'a> {
    layout: &'a Layout,
    limits: &'a Limits,
    /// The pack that files are appended to, which is made when it is first needed.
    pub pack: PackId,
    file: Option<File>,
    written: u64,
    buffer: Vec<u8>,
    clones: u32,
    cloned: u64,
    /// Room that is set aside for the manifest.
    reserved: u64,
    /// The size of the store without these packs, and their size when it was measured.
    others: (u64, u64),
    free: u64,
    /// A failed write loses the buffered files before it too, so it ends the snapshot.
    failure: Option<Error>,
}

impl<'a> PackWriter<'a> {
    pub fn new(layout: &'a Layout, limits: &'a Limits, id: u64, manifest: u64) -> Result<Self> {
        Ok(Self {
            layout,
            limits,
            pack: PackId { snapshot: id, number: 0 },
            file: None,
            written: 0,
            buffer: Vec::new(),
            clones: 0,
            cloned: 0,
            reserved: manifest + SLACK,
            others: (layout.size()?, 0),
            free: layout.free()?,
            failure: None,
        })
    }

    /// Where the next byte will go.
    pub fn position(&self) -> u64 {
        self.written + self.buffer.len() as u64
    }

    /// How much has been added to the store, and how much of that by reflink.
    pub fn added(&self) -> (u64, u64) {
        (self.position() + self.cloned, self.cloned)
    }

    /// Sets more room aside for the manifest.
    pub fn reserve(&mut self, bytes: u64) {
        self.reserved += bytes;
    }

    pub fn check_room(&self, bytes: u64) -> Result<(), Why> {
        let needed = bytes.saturating_add(self.reserved);
        let spare = self.free.saturating_sub(self.limits.keep_free);
        if needed.saturating_add(self.others.0 + self.added().0) > self.limits.max_store {
            Err(Why::StoreFull)
        } else if needed.saturating_add(self.buffer.len() as u64) > spare {
            Err(Why::DiskFull)
        } else {
            Ok(())
        }
    }

    pub fn append(&mut self, piece: &[u8]) -> Result<(), Why> {
        self.check_room(piece.len() as u64)?;
        self.buffer.extend_from_slice(piece);
        if self.buffer.len() >= BUFFER
            && let Err(error) = self.flush()
        {
            self.failure = Some(error);
            return Err(Why::DiskFull);
        }
        Ok(())
    }

    /// Takes back what was appended since `position`. It fails if any write has failed.
    pub fn rewind(&mut self, position: u64) -> Result<()> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        self.buffer.truncate(position.saturating_sub(self.written) as usize);
        if let Some(file) = self.file.as_ref().filter(|_| position < self.written) {
            file.set_len(position).context("write", &self.path(0))?;
            self.written = position;
            self.measure()?;
        }
        Ok(())
    }

    /// Makes a pack that is a reflink of `source`, if the filesystem can. It holds `bytes` of data.
    pub fn clone_file(&mut self, source: &File, bytes: u64) -> Option<(PackId, File)> {
        let path = self.path(self.clones + 1);
        let clone = layout::private().create_new(true).open(&path).ok()?;
        if ioctl_ficlone(&clone, source).is_err() {
            _ = layout::remove(&path);
            return None;
        }
        self.clones += 1;
        self.cloned += bytes;
        Some((PackId { number: self.clones, ..self.pack }, clone))
    }

    /// Takes back the last reflink.
    pub fn discard_clone(&mut self, bytes: u64) -> Result<()> {
        layout::remove(&self.path(self.clones))?;
        self.clones -= 1;
        self.cloned -= bytes;
        Ok(())
    }

    /// Waits until everything is on the disk.
    pub fn sync(&mut self) -> Result<()> {
        self.flush()?;
        if let Some(file) = &self.file {
            file.sync_all().context("write", &self.path(0))?;
        }
        (1..=self.clones).try_for_each(|number| layout::sync(&self.path(number)))?;
        if self.added().0 > 0 { layout::sync(&self.layout.area(Area::Packs)) } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let path = self.path(0);
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                none.insert(layout::private().create_new(true).open(&path).context("make", &path)?)
            }
        };
        file.write_all_at(&self.buffer, self.written).context("write", &path)?;
        // This starts the writeback now, so that little is left for `sync` to wait for.
        _ = fadvise(file, self.written, None, Advice::DontNeed);
        self.written = self.position();
        self.buffer.clear();
        self.measure()
    }

    fn measure(&mut self) -> Result<()> {
        self.free = self.layout.free()?;
        let own = self.written + self.cloned;
        if own >= self.others.1 + MEASURE_EVERY {
            self.others = (self.layout.size()?.saturating_sub(own), own);
        }
        Ok(())
    }

    fn path(&self, number: u32) -> PathBuf {
        self.layout.file(Area::Packs, &pack_name(PackId { number, ..self.pack }))
    }
}

impl Drop for PackWriter<'_> {
    fn drop(&mut self) {
        let manifest = self.layout.file(Area::Snapshots, &layout::id_name(self.pack.snapshot));
        if matches!(manifest.try_exists(), Ok(false)) {
            (0..=self.clones).for_each(|number| _ = layout::remove(&self.path(number)));
        }
    }
}
