//! The daemon and the runs that share a store of snapshots, and their logs.

use std::path::{Path, PathBuf};

use anyhow::bail;
use jiff::Timestamp;
use sidecar_core::model::{Body, Entry, RunState, SandboxRef, UndoRecord};

use crate::api::Writer;
use crate::api::control::{Absent, OTHER_VERSION, Reply, Request};
use crate::cli::control::ask;
use crate::enforce::Paused;
use crate::output::journal;
use crate::sandbox::Hierarchy;
use crate::snapshot::state_dirs;
use crate::store::{Lock, breakers};

/// What they know now.
#[derive(Default)]
pub struct Daemons {
    /// The sandboxes that have processes, each with the state folder that knows of it.
    pub writers: Vec<(PathBuf, Writer)>,
    /// The ids of the sandboxes whose snapshot or end is still being stored.
    pub unsettled: Vec<String>,
}

impl Daemons {
    /// Asks each. Where none runs, its breakers tell of the paused sandboxes.
    pub fn ask(state_dir: &Path, hierarchy: &Hierarchy) -> anyhow::Result<Self> {
        let mut all = Self::default();
        for folder in state_dirs(state_dir) {
            let writers = match ask(&folder, Request::Writers) {
                Ok(Reply::Writers { writers, unsettled }) => {
                    all.unsettled.extend(unsettled);
                    writers
                }
                Ok(_) => bail!(OTHER_VERSION),
                Err(error) if error.is::<Absent>() => {
                    let saved = breakers::read(&folder)?;
                    let look = |one| Writer::of_contained(one, Paused::from(one).look(hierarchy));
                    saved.iter().map(look).filter(|one| one.state != RunState::Stopped).collect()
                }
                Err(error) => return Err(error),
            };
            all.writers.extend(writers.into_iter().map(|writer| (folder.clone(), writer)));
        }
        Ok(all)
    }

    /// The sandbox `id`, if it has processes.
    pub fn find(&self, id: &str) -> Option<&(PathBuf, Writer)> {
        self.writers.iter().find(|(_, writer)| writer.id == id)
    }
}

/// Writes `record` to the log of `state_dir`. Its daemon, if one runs, keeps the sandboxes `paused` so.
pub fn log_undo(
    state_dir: &Path,
    sandbox: &SandboxRef,
    record: &UndoRecord,
    paused: Vec<String>,
) -> anyhow::Result<()> {
    let (sandbox, record) = (sandbox.clone(), Box::new(record.clone()));
    let request = Request::Undo { sandbox: sandbox.clone(), record: record.clone(), paused };
    match ask(state_dir, request) {
        Err(error) if error.is::<Absent>() => {
            let _lock = Lock::take(state_dir)?;
            let journal = journal::open_as_found(state_dir)?;
            let (time, sandbox) = (Timestamp::now(), Some(sandbox.into()));
            journal.append(Entry { time, sandbox, body: Body::Undo(record) });
            Ok(journal.close()?)
        }
        asked => asked.map(drop),
    }
}
