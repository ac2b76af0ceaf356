//! Writes the daemon's state from a thread of its own, so that containment never waits for the disk.

use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use super::Daemon;
use crate::detect::learned::Stored;
use crate::pipeline::Contained;
use crate::store;

/// The most writes that can wait. The breakers' are tried again, and a baseline's is made good by its next.
const MOST_WAITING: usize = 1024;

type Chore = Box<dyn FnOnce() -> Result<(), String> + Send>;

pub struct Chores {
    queue: Option<SyncSender<Chore>>,
    thread: Option<JoinHandle<()>>,
    /// Each write that is not yet done holds a clone.
    waiting: Arc<()>,
    /// Why the last write failed, if it did.
    failure: Arc<Mutex<Option<String>>>,
    /// The open breakers as they were last handed over.
    contained: Option<Vec<Contained>>,
}

impl Chores {
    pub fn start(contained: Vec<Contained>) -> std::io::Result<Self> {
        let (queue, chores) = mpsc::sync_channel::<Chore>(MOST_WAITING);
        let failure = Arc::new(Mutex::new(None));
        let shared = Arc::clone(&failure);
        let work = move || {
            for chore in chores {
                let result = crate::panics::survive(chore).and_then(Result::err);
                if let Ok(mut last) = shared.lock() {
                    result
                        .iter()
                        .filter(|_| last.is_none())
                        .for_each(|error| tracing::error!("{error}"));
                    *last = result;
                }
            }
        };
        let thread = std::thread::Builder::new().name("state".into()).spawn(work)?;
        Ok(Self {
            queue: Some(queue),
            thread: Some(thread),
            waiting: Arc::default(),
            failure,
            contained: Some(contained),
        })
    }

    fn submit(&self, chore: impl FnOnce() -> Result<(), String> + Send + 'static) -> bool {
        let token = Arc::clone(&self.waiting);
        let chore = move || chore().inspect(|()| drop(token));
        self.queue.as_ref().is_some_and(|queue| queue.try_send(Box::new(chore)).is_ok())
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().ok()?.clone()
    }

    /// Waits for every write.
    pub fn finish(&mut self) {
        self.queue = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Daemon {
    /// Saves the open breakers, if they have changed or could not be saved.
    pub(super) fn save_breakers(&mut self) {
        let contained: Vec<Contained> = self.pipeline.contained().collect();
        if self.chores.contained.as_ref() != Some(&contained) || self.chores.failure().is_some() {
            let (folder, copy) = (self.state_dir.clone(), contained.clone());
            let save = move || {
                store::breakers::save(&folder, copy).map_err(|error| {
                    format!("cannot save the breakers in {}: {error}", folder.display())
                })
            };
            self.chores.contained = self.chores.submit(save).then_some(contained);
        }
    }

    /// Saves the baselines that have changed.
    pub(super) fn save_baselines(&mut self) {
        for (key, baseline) in self.pipeline.baselines().take_changed() {
            let (folder, stored) = (self.state_dir.clone(), Stored::of(key, baseline));
            self.chores.submit(move || {
                store::baselines::save(&folder, &stored).map_err(|error| error.to_string())
            });
        }
    }

    /// Makes the changes that `sidecar baseline` has left for the daemon.
    pub(super) fn take_baseline_changes(&mut self) {
        // A save that is on its way would undo the change.
        if Arc::strong_count(&self.chores.waiting) > 1 {
            return;
        }
        let (folder, baselines) = (&self.state_dir, self.pipeline.baselines());
        for error in store::baselines::take_inbox(folder, |change| {
            change.apply(folder, baselines.get_mut(change.key()))
        }) {
            tracing::error!("{error}");
        }
    }
}
