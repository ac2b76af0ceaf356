//! The learned detectors, on seeded synthetic sandboxes.

mod accidents;
mod agents;
mod destinations;
mod effort;
mod fleet;
mod learning;
mod novelty;
mod ordinary;
mod patterns;
mod sim;
