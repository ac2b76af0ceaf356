//! Copies closed segments and checkpoints to an S3-compatible store, laid out as a state folder that verifies.

mod credentials;
mod s3;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sidecar_core::config::ArchiveSettings;

use self::s3::{Bucket, Content, Overwrite};
use super::checkpoint::Checkpoint;
use super::error::Error;
use super::layout::{self, Layout, boundary_name, segment_name};

/// How far the archive reaches, as `log/archived` keeps it across restarts.
#[derive(Serialize, Deserialize)]
struct Progress {
    v: u32,
    url: String,
    size: u64,
}

pub struct Archive {
    layout: Layout,
    settings: ArchiveSettings,
    progress: Progress,
    /// The sizes of the checkpoints that this run last put at `log/checkpoint` and in `checkpoints/`.
    pointed: Option<u64>,
    witnessed: Option<u64>,
}

impl Archive {
    pub fn new(layout: &Layout, settings: &ArchiveSettings, origin: &str) -> Self {
        // Each log has a folder of its own, so that hosts can share a prefix.
        let name = origin.rsplit('/').next().unwrap_or(origin);
        let url = format!("{}/{name}", settings.url.trim_end_matches('/'));
        let stored = layout::read_small(&progress_file(layout)).ok().flatten();
        let stored = stored.and_then(|text| serde_json::from_str::<Progress>(&text).ok());
        let progress =
            stored.filter(|stored| stored.url == url).unwrap_or(Progress { v: 1, url, size: 0 });
        Self {
            layout: layout.clone(),
            settings: settings.clone(),
            progress,
            pointed: None,
            witnessed: None,
        }
    }

    /// The number of the first record that has not been archived or skipped.
    pub fn size(&self) -> u64 {
        self.progress.size
    }

    /// Copies what the archive lacks, oldest first, and reports each size that it reaches.
    pub fn catch_up(
        &mut self,
        head: Option<&Checkpoint>,
        mut reached: impl FnMut(u64),
    ) -> Result<(), Error> {
        // The key is read before the listing, so that its handover is among the checkpoints that are copied.
        let key = layout::read_small(&self.layout.public_key())?.unwrap_or_default();
        let listing = self.layout.list()?;
        let head = head.filter(|head| self.witnessed != Some(head.size()));
        if head.is_none() && self.pointed == listing.checkpoints.last().copied() {
            return Ok(());
        }
        let bucket = Bucket::new(&self.progress.url, &self.settings)?;
        if let Some(head) = head {
            let name = format!("checkpoints/{}", boundary_name(head.size()));
            bucket.put(&name, Content::Text(&head.text), Overwrite::Never)?;
            self.witnessed = Some(head.size());
        }

        let done = self.progress.size;
        for &end in listing.checkpoints.iter().filter(|&&end| end > done || done == 0) {
            let segments =
                listing.segments.iter().filter(|&first| (self.progress.size..end).contains(first));
            for name in segments.map(|&first| segment_name(first)).chain([boundary_name(end)]) {
                match bucket.put(
                    &format!("log/{name}"),
                    Content::File(&self.layout.log.join(&name)),
                    Overwrite::Never,
                ) {
                    // Retention removed the file meanwhile, and has logged the gap.
                    Err(error) if error.is_missing_file() => {}
                    put => put?,
                }
            }
            self.progress.size = end;
            reached(end);
            // If this fails, as on a full disk, the next run only offers some objects twice.
            let _ = layout::replace(
                &progress_file(&self.layout),
                &serde_json::json!(self.progress).to_string(),
            );
        }
        if let Some(&end) = listing.checkpoints.last().filter(|&&end| self.pointed != Some(end)) {
            bucket.put(
                "log/checkpoint",
                Content::File(&self.layout.boundary(end)),
                Overwrite::Allowed,
            )?;
            bucket.put("keys/log.pub", Content::Text(&key), Overwrite::Allowed)?;
            self.pointed = Some(end);
        }
        Ok(())
    }
}

fn progress_file(layout: &Layout) -> PathBuf {
    layout.log.join("archived")
}
