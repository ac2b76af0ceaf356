//! How much of the state folder's disk snapshots must leave free.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// What a log of up to `log_size` bytes may yet take. On a disk too small for that, snapshots get the first half.
pub fn room_for_log(state_dir: &Path, log_size: u64) -> u64 {
    let files = std::fs::read_dir(state_dir.join("log")).into_iter().flatten().flatten();
    let used: u64 = files.filter_map(|file| Some(file.metadata().ok()?.blocks() * 512)).sum();
    let disk =
        rustix::fs::statvfs(state_dir).map_or(u64::MAX, |disk| disk.f_blocks * disk.f_frsize);
    // A full log still needs room for a segment before it prunes one.
    log_size.saturating_sub(used).max(log_size / 16).min(disk / 2)
}
