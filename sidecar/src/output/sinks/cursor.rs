//! A sink's position in the log, and the notices that it has read but not yet sent.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::alertmanager::Board;
use super::notice::{Notice, Pauses};
use super::repeats::Repeats;
use crate::store::write_atomically;

const VERSION: u32 = 1;

/// Every record before `next` has been sent, or is held here. So a saved copy loses nothing, and an
/// old one only causes repeats.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    v: u32,
    /// The first record that has not been read.
    pub next: u64,
    pub outbox: VecDeque<Notice>,
    pub repeats: Repeats,
    pub pauses: Pauses,
    pub board: Board,
}

/// Where the cursor of the sink `name` is kept.
pub fn path(state_dir: &Path, name: &str) -> PathBuf {
    state_dir.join("sinks").join(format!("{name}.json"))
}

impl Cursor {
    /// Reads the cursor at `path`, in a log that has `size` records. Without one, the sink begins at the end.
    pub fn load(path: &Path, size: u64) -> Self {
        let mut fresh = Self { v: VERSION, next: size, ..Self::default() };
        let why = match fs::read(path).map(|json| serde_json::from_slice::<Self>(&json)) {
            // A power cut can lose records that had been read, and new records then reuse their numbers.
            Ok(Ok(cursor @ Self { v: VERSION, .. })) => {
                return Self { next: cursor.next.min(size), ..cursor };
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => return fresh,
            Ok(Ok(Self { v, .. })) => format!("it is of the unknown version {v}"),
            Ok(Err(error)) => error.to_string(),
            Err(error) => error.to_string(),
        };
        let _ = fs::rename(path, path.with_added_extension("damaged"));
        let message = format!(
            "cannot read {}: {why}; the sink goes on from record {size}, and `sidecar log show` has what came before",
            path.display()
        );
        tracing::warn!("{message}");
        fresh.outbox.push_back(Notice::of_loss(None, message));
        fresh
    }

    /// How many messages wait to be sent.
    pub fn waiting(&self) -> usize {
        self.outbox.len() + self.board.waiting()
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        match DirBuilder::new().mode(0o700).create(path.parent().unwrap_or(path)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => write_atomically(path, &serde_json::to_vec(self)?),
        }
    }
}
