//! Baselines, and the detectors that judge a sandbox against one.
