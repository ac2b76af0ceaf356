//! A profile's `snapshot`, and the `[snapshots]` table.

use std::time::Duration;

/// How a profile's sandboxes have their host folders saved.
#[derive(Clone, Debug, PartialEq)]
pub struct SnapshotSettings {
    /// How long a sandbox's first program waits for its snapshot.
    pub wait: Duration,
    /// The most bytes of contents in one snapshot.
    pub max_size: u64,
    /// Larger files are not saved.
    pub max_file_size: Option<u64>,
    /// The most files and folders in one snapshot.
    pub max_files: u64,
    /// Globs for what is neither saved nor restored, as in `.gitignore`.
    pub exclude: Vec<String>,
}

impl Default for SnapshotSettings {
    fn default() -> Self {
        Self {
            wait: Duration::from_secs(30),
            max_size: 10 << 30,
            max_file_size: None,
            max_files: 2_000_000,
            exclude: Vec::new(),
        }
    }
}

/// The bounds of the store that all snapshots share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoreSettings {
    /// The oldest snapshots are pruned to keep the store below this many bytes.
    pub max_size: u64,
    /// A snapshot is pruned at this age.
    pub max_age: Duration,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self { max_size: 20 << 30, max_age: Duration::from_secs(7 * 86_400) }
    }
}
