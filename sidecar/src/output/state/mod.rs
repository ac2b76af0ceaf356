//! Keeps the breakers and the baselines saved. Other threads do the writing, so containment never waits for the disk.

mod folder;
mod saver;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use folder::FolderCheck;
use saver::Saver;
use sidecar_core::detect::learned::{BaselineKey, Stored};
use sidecar_core::model::CgroupId;
use sidecar_core::pipeline::{Baselines, Contained, Pipeline};

use crate::api::control::SocketFile;
use crate::store::baselines::Change;
use crate::store::names::SavedRun;
use crate::store::{self, Lock};

/// The most baseline changes applied from the inbox in one turn of the event loop.
const CHANGES_PER_TURN: usize = 16;

/// The saves that share the breakers' thread.
const BREAKERS: &str = "breakers";
const NAMES: &str = "names";

/// The inbox files whose changes to one baseline are applied in memory but not yet saved.
type Unsaved = Arc<Mutex<Vec<PathBuf>>>;

/// What the last daemon left in the state folder.
pub struct Saved {
    /// The baselines.
    pub baselines: Baselines,
    /// The open breakers.
    pub contained: Vec<Contained>,
    /// The files that could not be read.
    pub problems: Vec<String>,
}

/// Saves a daemon's state in its folder.
pub struct StateWriter {
    state_dir: PathBuf,
    /// Breakers and baselines have a thread each, so that a hung baseline save does not delay the breakers.
    breakers: Saver<&'static str>,
    baselines: Saver<BaselineKey>,
    folder: FolderCheck,
    /// The open breakers as last submitted for saving.
    contained: Option<Vec<Contained>>,
    unsaved: BTreeMap<BaselineKey, Unsaved>,
    /// The DNS answers and spend that the last daemon saved, each kept until its sandbox is watched.
    names: HashMap<CgroupId, SavedRun>,
}

impl StateWriter {
    /// Reads the locked folder's state, and starts the threads that keep it.
    pub(crate) fn start(lock: &Lock, socket: SocketFile) -> anyhow::Result<(Self, Saved)> {
        let state_dir = lock.state_dir();
        let loaded = store::baselines::load_all(state_dir)?;
        let mut problems: Vec<String> = loaded.problems.iter().map(ToString::to_string).collect();
        let contained = store::breakers::load(state_dir).map_err(|why| problems.push(why));
        let names = store::names::load(state_dir).map_err(|why| problems.push(why));
        let contained = contained.unwrap_or_default();
        let writer = Self {
            state_dir: state_dir.into(),
            breakers: Saver::start("the breakers", lock.clone())?,
            baselines: Saver::start("the baselines", lock.clone())?,
            folder: FolderCheck::start(lock.clone(), socket)?,
            contained: Some(contained.clone()),
            unsaved: BTreeMap::new(),
            names: names.into_iter().flatten().map(|one| (one.cgroup, one)).collect(),
        };
        Ok((
            writer,
            Saved { baselines: loaded.baselines.into_iter().collect(), contained, problems },
        ))
    }

    /// All that keeps the state from being saved.
    pub(super) fn failure(&self) -> Option<String> {
        let all = [self.folder.problem(), self.breakers.problem(), self.baselines.problem()];
        let mut all: Vec<_> = all.into_iter().flatten().collect();
        all.dedup();
        (!all.is_empty()).then(|| all.join("; "))
    }

    /// How many tries to save have failed.
    pub(super) fn failed_saves(&self) -> u64 {
        self.breakers.failures() + self.baselines.failures()
    }

    /// What has been found open to other users since the last call, and what was done.
    pub(super) fn take_exposure(&self) -> Option<String> {
        self.folder.take_exposure()
    }

    /// Saves the open breakers, if they have changed.
    pub fn save_breakers(&mut self, pipeline: &Pipeline) {
        let contained: Vec<Contained> = pipeline.contained().collect();
        self.folder.expect_breakers(!contained.is_empty());
        if self.contained.as_ref() != Some(&contained) {
            let (folder, copy) = (self.state_dir.clone(), contained.clone());
            self.breakers.submit(BREAKERS, move || {
                store::breakers::save(&folder, copy.clone()).map_err(|error| {
                    format!("cannot save the breakers in {}: {error}", folder.display())
                })
            });
            self.contained = Some(contained);
        }
    }

    /// What the last daemon saved for the sandbox `id` in `cgroup`.
    pub fn take_saved_run(&mut self, cgroup: CgroupId, id: &str) -> Option<SavedRun> {
        self.names.remove(&cgroup).filter(|saved| saved.id == id)
    }

    /// Saves DNS answers and spend for the next daemon. With `keep_untaken`, also those of the last daemon that nothing took.
    pub fn save_names(&mut self, mut sandboxes: Vec<SavedRun>, keep_untaken: bool) {
        sandboxes.extend(self.names.drain().map(|(_, one)| one).filter(|_| keep_untaken));
        let folder = self.state_dir.clone();
        self.breakers.submit(NAMES, move || {
            store::names::save(&folder, sandboxes.clone()).map_err(|error| {
                format!("cannot save the addresses of names in {}: {error}", folder.display())
            })
        });
    }

    /// Saves the baselines that have changed.
    pub fn save_baselines(&mut self, baselines: &mut Baselines) {
        for (key, baseline) in baselines.take_changed() {
            self.save_baseline(key.clone(), Some(Stored::of(key, baseline)));
        }
    }

    /// Saves a baseline, or with `None` deletes its file, then removes the changes that it includes from the inbox.
    fn save_baseline(&self, key: BaselineKey, stored: Option<Stored>) {
        let unsaved = self.unsaved.get(&key).cloned().unwrap_or_default();
        let included = unsaved.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let folder = self.state_dir.clone();
        self.baselines.submit(key.clone(), move || {
            let saved = match &stored {
                Some(stored) => store::baselines::save(&folder, stored),
                None => store::baselines::remove(&folder, &key),
            };
            saved
                .and_then(|()| included.iter().try_for_each(|path| store::baselines::delete(path)))
                .map_err(|error| error.to_string())?;
            let mut unsaved = unsaved.lock().unwrap_or_else(PoisonError::into_inner);
            unsaved.retain(|path| !included.contains(path));
            Ok(())
        });
    }

    /// Saves everything again if files have gone from the state folder.
    pub fn save_what_is_missing(&mut self, pipeline: &mut Pipeline) {
        if self.folder.take_must_save_all() {
            self.contained = None;
            self.save_breakers(pipeline);
            for (key, baseline) in pipeline.baselines().iter() {
                self.save_baseline(key.clone(), Some(Stored::of(key, baseline)));
            }
        }
    }

    /// Makes the changes that `sidecar baseline` has left for the daemon.
    pub fn take_changes(&mut self, baselines: &mut Baselines) {
        for _ in 0..CHANGES_PER_TURN {
            let Ok((path, change)) = self.folder.changes.try_recv() else { return };
            let key = change.key().clone();
            let baseline = baselines.get_mut(&key);
            change.apply_in_memory(baseline);
            let stored = matches!(change, Change::Merge(..)).then(|| Stored::of(&key, baseline));
            let unsaved = self.unsaved.entry(key.clone()).or_default();
            unsaved.lock().unwrap_or_else(PoisonError::into_inner).push(path);
            self.save_baseline(key, stored);
        }
    }

    /// Waits for the last saves, and returns why any could not be made.
    pub(super) fn finish(&mut self, pipeline: &mut Pipeline) -> Vec<String> {
        self.folder.finish();
        self.save_what_is_missing(pipeline);
        [self.breakers.finish(), self.baselines.finish()].into_iter().flatten().collect()
    }
}
