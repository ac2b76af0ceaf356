//! The learned detectors, on seeded synthetic sandboxes.

mod accidents;
mod learning;
mod novelty;
mod ordinary;
mod patterns;
mod sim;
