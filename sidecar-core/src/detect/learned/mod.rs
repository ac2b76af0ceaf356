//! What sandboxes usually do, and the detectors that find one that does otherwise.
//!
//! All the sandboxes of a [`BaselineKey`] share a [`Baseline`], and each has a [`Tracker`] of its own.
//! `docs/reference/detection.md` explains the method.

mod baseline;
mod destinations;
mod key;
mod models;
mod novelty;
mod pattern;
mod rates;
mod recent;
mod routines;
mod series;
mod signals;
mod stored;
mod tracker;
mod unusual;
mod wording;
mod work;

pub use baseline::{Baseline, Learning, NoveltyCheck, Warmth};
pub use destinations::{DestinationBand, DestinationStatus};
pub use key::BaselineKey;
pub use models::{Models, Training};
pub use novelty::{Known, Thing, ThingKind};
pub use rates::Band;
pub use routines::Routines;
pub use series::{Score, Scorer};
pub use stored::{Stored, StoredError};
pub use tracker::Tracker;
pub use wording::amount;
