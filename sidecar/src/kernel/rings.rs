//! Takes events out of the rings.

use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use sidecar_common::event::Ring;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::object::take_map;
use super::{Error, RawEvent, refused};

/// The most events that one call takes from a ring, so that a flood cannot keep the daemon from its other work.
const BATCH: usize = 2048;

/// The probes' two rings, and their diagnostics.
pub struct Rings {
    events: AsyncFd<RingBuf<MapData>>,
    hits: AsyncFd<RingBuf<MapData>>,
    flush_diagnostics: Box<dyn FnMut()>,
    /// Called with each event while it is still in its ring, where it would survive a crash of this process.
    pub preview: Box<dyn FnMut(&RawEvent)>,
}

impl Rings {
    pub(super) fn take(object: &mut Ebpf) -> Result<Self, Error> {
        let mut logger =
            EbpfLogger::init(object).map_err(refused("read the probes' diagnostics"))?;
        let mut ring = |name| {
            let ring: RingBuf<MapData> = take_map(object, name)?;
            // SAFETY: the ring owns its descriptor, and is never replaced while it is registered.
            unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }
                .map_err(refused("wait for events"))
        };
        Ok(Self {
            events: ring("EVENTS")?,
            hits: ring("HITS")?,
            flush_diagnostics: Box::new(move || logger.flush()),
            preview: Box::new(|_| {}),
        })
    }

    /// Waits for an urgent event. The others are found by [`Self::drain`] on a timer.
    pub async fn urgent(&self) {
        let ready = tokio::select! {
            ready = self.hits.readable() => ready,
            ready = self.events.readable() => ready,
        };
        if let Ok(mut guard) = ready {
            guard.clear_ready();
        }
    }

    /// Takes a batch of events, oldest first, and says whether the rings are now empty.
    ///
    /// Hits are taken first, so a batch that empties the rings holds all that led up to its hits.
    pub fn drain(&mut self) -> (Vec<RawEvent>, bool) {
        let (mut batch, mut emptied) = (Vec::new(), true);
        for (ring, source) in [(Ring::Hits, &mut self.hits), (Ring::Events, &mut self.events)] {
            let events = std::iter::from_fn(|| {
                let bytes = source.get_mut().next()?;
                Some(RawEvent::decode(ring, &bytes).inspect(&mut self.preview))
            });
            let before = batch.len();
            batch.extend(events.take(BATCH).flatten());
            emptied &= batch.len() - before < BATCH;
        }
        batch.sort_by_key(|event| (event.header.time, event.ring == Ring::Hits));
        (self.flush_diagnostics)();
        (batch, emptied)
    }
}
