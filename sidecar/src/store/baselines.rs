//! Baselines on disk.
