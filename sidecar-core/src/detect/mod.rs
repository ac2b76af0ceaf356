//! From observations to findings. Everything here is pure: the caller passes the time.
//!
//! `detector.rs` has the trait, and `detectors/mod.rs` lists those that every sandbox gets. [`budget`] and [`learned`]
//! hold the arithmetic of the two large ones.

pub mod budget;
mod detector;
mod detectors;
mod input;
pub mod learned;
mod progress;
mod repeats;

pub(crate) use detector::{Ceilings, Context, Detector, DetectorStatus, ProfileChange, SavedState};
pub(crate) use detectors::{EXFILTRATION, all_detectors};
pub(crate) use input::{Hit, Input};
