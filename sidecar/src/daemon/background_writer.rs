//! Keeps the breakers and the baselines saved. Other threads do the writing, so containment never waits for the disk.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use sidecar_core::detect::learned::{BaselineKey, Stored};
use sidecar_core::model::CgroupId;
use sidecar_core::pipeline::Contained;

use super::Daemon;
use super::monitor::Monitor;
use super::saver::Saver;
use super::watched::Watched;
use crate::api::control::SocketFile;
use crate::store::baselines::Change;
use crate::store::names::Lookups;
use crate::store::{self, Lock};

/// The most baseline changes applied from the inbox in one turn of the event loop.
const CHANGES_PER_TURN: usize = 16;

/// The saves that share the breakers' thread.
const BREAKERS: &str = "breakers";
const NAMES: &str = "names";

/// The inbox files whose changes to one baseline are applied in memory but not yet saved.
type Unsaved = Arc<Mutex<Vec<PathBuf>>>;

pub struct BackgroundWriter {
    /// Breakers and baselines have a thread each, so that a hung baseline save does not delay the breakers.
    breakers: Saver<&'static str>,
    baselines: Saver<BaselineKey>,
    monitor: Monitor,
    /// The open breakers as last submitted for saving.
    contained: Option<Vec<Contained>>,
    unsaved: BTreeMap<BaselineKey, Unsaved>,
}

impl BackgroundWriter {
    pub fn start(
        lock: &Lock,
        socket: SocketFile,
        contained: Vec<Contained>,
    ) -> std::io::Result<Self> {
        Ok(Self {
            breakers: Saver::start("the breakers", lock.clone())?,
            baselines: Saver::start("the baselines", lock.clone())?,
            monitor: Monitor::start(lock.clone(), socket)?,
            contained: Some(contained),
            unsaved: BTreeMap::new(),
        })
    }

    /// All that keeps the state from being saved.
    pub fn failure(&self) -> Option<String> {
        let all = [self.monitor.problem(), self.breakers.problem(), self.baselines.problem()];
        let mut all: Vec<_> = all.into_iter().flatten().collect();
        all.dedup();
        (!all.is_empty()).then(|| all.join("; "))
    }

    /// How many tries to save have failed.
    pub fn failed_saves(&self) -> u64 {
        self.breakers.failures() + self.baselines.failures()
    }
}

impl Daemon {
    /// Saves the open breakers, if they have changed.
    pub(super) fn save_breakers(&mut self) {
        let contained: Vec<Contained> = self.pipeline.contained().collect();
        self.background_writer.monitor.expect_breakers(!contained.is_empty());
        if self.background_writer.contained.as_ref() != Some(&contained) {
            let (folder, copy) = (self.state_dir.clone(), contained.clone());
            self.background_writer.breakers.submit(BREAKERS, move || {
                store::breakers::save(&folder, copy.clone()).map_err(|error| {
                    format!("cannot save the breakers in {}: {error}", folder.display())
                })
            });
            self.background_writer.contained = Some(contained);
        }
    }

    /// Saves running sandboxes' DNS lookups for the next daemon. `sidecar run` leaves the existing file alone.
    pub(super) fn save_names(&mut self) {
        if self.health.listen.is_none() {
            return;
        }
        let lookups = |(&cgroup, Watched { description, traffic, .. }): (&CgroupId, &Watched)| {
            let names = |address| (address, traffic.names_of(address).to_vec());
            Lookups {
                id: description.id.clone(),
                cgroup,
                addresses: traffic.named_addresses().map(names).collect(),
            }
        };
        let mut sandboxes: Vec<_> = self.watched.iter().map(lookups).collect();
        // Until the daemon has been ready, the engine may not have identified these sandboxes yet.
        sandboxes.extend(
            self.saved_names.drain().map(|(_, one)| one).filter(|_| !self.health.has_been_ready),
        );
        let folder = self.state_dir.clone();
        self.background_writer.breakers.submit(NAMES, move || {
            store::names::save(&folder, sandboxes.clone()).map_err(|error| {
                format!("cannot save the addresses of names in {}: {error}", folder.display())
            })
        });
    }

    /// Saves the baselines that have changed.
    pub(super) fn save_baselines(&mut self) {
        let changed = self.pipeline.baselines().take_changed();
        let changed: Vec<_> = changed.map(|(key, baseline)| Stored::of(key, baseline)).collect();
        changed.into_iter().for_each(|one| self.save_baseline(one.key().clone(), Some(one)));
    }

    /// Saves a baseline, or with `None` deletes its file, then removes the changes that it includes from the inbox.
    fn save_baseline(&mut self, key: BaselineKey, stored: Option<Stored>) {
        let unsaved = self.background_writer.unsaved.get(&key).cloned().unwrap_or_default();
        let included = unsaved.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let folder = self.state_dir.clone();
        self.background_writer.baselines.submit(key.clone(), move || {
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

    /// Logs that the state folder was found open to other users.
    pub(super) fn report_exposures(&mut self) {
        if let Some(message) = self.background_writer.monitor.take_exposure() {
            self.record_own("setup", message, serde_json::json!({ "outcome": "failed" }));
        }
    }

    /// Saves everything again if files have gone from the state folder.
    pub(super) fn save_what_is_missing(&mut self) {
        if self.background_writer.monitor.take_must_save_all() {
            self.background_writer.contained = None;
            self.save_breakers();
            let all = self.pipeline.baselines().iter();
            let all: Vec<_> = all.map(|(key, baseline)| Stored::of(key, baseline)).collect();
            all.into_iter().for_each(|one| self.save_baseline(one.key().clone(), Some(one)));
        }
    }

    /// Makes the changes that `sidecar baseline` has left for the daemon.
    pub(super) fn take_baseline_changes(&mut self) {
        for _ in 0..CHANGES_PER_TURN {
            let Ok((path, change)) = self.background_writer.monitor.changes.try_recv() else {
                return;
            };
            let key = change.key().clone();
            let baseline = self.pipeline.baselines().get_mut(&key);
            change.apply_in_memory(baseline);
            let stored = matches!(change, Change::Merge(..)).then(|| Stored::of(&key, baseline));
            let unsaved = self.background_writer.unsaved.entry(key.clone()).or_default();
            unsaved.lock().unwrap_or_else(PoisonError::into_inner).push(path);
            self.save_baseline(key, stored);
        }
    }

    /// Waits for the last saves, and logs those that could not be made.
    pub(super) fn finish_saving(&mut self) {
        self.background_writer.monitor.finish();
        self.report_exposures();
        self.save_what_is_missing();
        let left =
            [self.background_writer.breakers.finish(), self.background_writer.baselines.finish()];
        for problem in left.into_iter().flatten() {
            self.record_gap("state", None, format!("state is left unsaved: {problem}"));
        }
    }
}
