//! Reads saved contents, and checks them against their hash.

use std::collections::HashMap;
use std::fs::{self, File};

use rustix::io::Errno;

use super::layout::{self, Area, Layout, pack_name};
use crate::fs::contents::{Reader, Sink, hash_of_hole};
use crate::tree::{Object, PackId};
use crate::why::Why;

pub struct PackReader<'a> {
    layout: &'a Layout,
    reader: Reader,
    /// The pack that was read last.
    open: Option<(PackId, File)>,
    /// The length of each pack that was asked about, or 0 if it is missing or known to be corrupt.
    lengths: HashMap<PackId, u64>,
}

impl<'a> PackReader<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, reader: Reader::new(), open: None, lengths: HashMap::new() }
    }

    /// Whether nothing is known against an object. This does not read it.
    pub fn seems_sound(&mut self, object: &Object) -> bool {
        let length = self.lengths.entry(object.pack).or_insert_with(|| {
            let name = pack_name(object.pack);
            let is_corrupt = self.layout.file(Area::Corrupt, &name).exists();
            let metadata = fs::metadata(self.layout.file(Area::Packs, &name));
            metadata.ok().filter(|_| !is_corrupt).map_or(0, |metadata| metadata.len())
        });
        object.range().is_empty() || object.range().end <= *length
    }

    /// Hands an object's data to `sink`. What that got is of no use unless this succeeds.
    pub fn read(&mut self, object: &Object, sink: Sink) -> Result<(), Why> {
        if object.range().is_empty() {
            let is_right = object.hash == hash_of_hole(object.extents.size());
            return if is_right { Ok(()) } else { Err(Why::Corrupt) };
        }
        let name = pack_name(object.pack);
        let (_, file) = match self.open.take().filter(|(pack, _)| *pack == object.pack) {
            Some(open) => self.open.insert(open),
            None => match File::open(self.layout.file(Area::Packs, &name)).map_err(Why::from) {
                Err(Why::Changed) => return Err(Why::Corrupt),
                result => self.open.insert((object.pack, result?)),
            },
        };
        let mut has_sink_failed = false;
        let packed_at = (!object.is_clone()).then_some(object.offset);
        let hash = self.reader.read(file, &object.extents, packed_at, &mut |offset, piece| {
            sink(offset, piece).inspect_err(|_| has_sink_failed = true)
        });
        match hash {
            Ok(hash) if hash == object.hash => Ok(()),
            Err(why) if has_sink_failed || ![Why::Changed, Errno::IO.into()].contains(&why) => {
                Err(why)
            }
            _ => {
                // If the mark cannot be made, the next reader finds out as this one did.
                _ = layout::private().open(self.layout.file(Area::Corrupt, &name));
                Err(Why::Corrupt)
            }
        }
    }
}
