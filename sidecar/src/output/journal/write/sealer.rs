//! The thread that waits for the disk: it syncs, signs, rotates the key, prunes and restores.

use std::collections::VecDeque;
use std::fs::File;
use std::mem;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::restore::Restorer;
use super::retention::Retention;
use super::{Shared, lock, rotation, stats};
use crate::output::journal::checkpoint::Checkpoint;
use crate::output::journal::error::{At, Error};
use crate::output::journal::keys::PrivateKey;
use crate::output::journal::layout;
use crate::output::journal::tree::Tree;
use crate::store::RESTORE_DELAY;

/// With the writer's own short wait, this has every record on disk within a second.
const SYNC_AFTER: Duration = Duration::from_millis(800);
const RETRY: Duration = Duration::from_secs(1);
/// How often an idle log's files are checked to be in place.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// An idle log is sealed anew after this many times `checkpoint_every`.
const IDLE_ROUNDS: u32 = 6;

/// What a write needs of the sealer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A sync within the second.
    #[default]
    Soon,
    /// A sync now.
    Sync,
    /// A sync and a checkpoint now.
    Seal,
}

/// The point at which a segment begins.
pub struct Boundary {
    /// The segment that ends here, and its length.
    pub closed: Option<(Arc<File>, u64)>,
    pub tree: Tree,
    /// The key that takes over here.
    pub successor: Option<PrivateKey>,
}

/// Where the writer leaves work for the sealer.
#[derive(Default)]
pub struct SealerInbox {
    work: Mutex<Work>,
    changed: Condvar,
}

#[derive(Default)]
struct Work {
    boundaries: Vec<Boundary>,
    file: Option<Arc<File>>,
    tree: Tree,
    sync_due: Option<Instant>,
    urgency: Urgency,
    stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Stage {
    #[default]
    Running,
    LastUpkeep,
    NoUpkeep,
    Closed,
}

impl SealerInbox {
    pub fn wrote(&self, file: &Arc<File>, tree: &Tree, urgency: Urgency) {
        let mut work = lock(&self.work);
        work.file = Some(file.clone());
        work.tree.clone_from(tree);
        if work.sync_due.is_none() || urgency > work.urgency {
            work.sync_due.get_or_insert_with(|| Instant::now() + SYNC_AFTER);
            work.urgency = work.urgency.max(urgency);
            self.changed.notify_all();
        }
    }

    pub fn rolled(&self, boundary: Boundary, next: &Arc<File>) {
        let mut work = lock(&self.work);
        work.file = Some(next.clone());
        work.boundaries.push(boundary);
        work.urgency = Urgency::Seal;
        self.changed.notify_all();
    }

    /// Switches to `file`, to which the open segment has been copied.
    pub fn replace_file(&self, file: &Arc<File>) {
        lock(&self.work).file = Some(file.clone());
    }

    /// Asks for one last round of retention, after which the sealer only seals.
    pub fn end_upkeep(&self) {
        let mut work = lock(&self.work);
        if work.stage == Stage::Running {
            work.stage = Stage::LastUpkeep;
        }
        self.changed.notify_all();
    }

    pub fn has_upkeep_ended(&self) -> bool {
        lock(&self.work).stage > Stage::LastUpkeep
    }

    pub fn close(&self) {
        lock(&self.work).stage = Stage::Closed;
        self.changed.notify_all();
    }

    fn take(&self, tick: Instant) -> Work {
        let mut work = lock(&self.work);
        while work.urgency == Urgency::Soon
            && matches!(work.stage, Stage::Running | Stage::NoUpkeep)
        {
            let deadline = work.sync_due.map_or(tick, |due| due.min(tick));
            let Some(wait) = deadline.checked_duration_since(Instant::now()) else { break };
            work = self.changed.wait_timeout(work, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
        Work {
            boundaries: mem::take(&mut work.boundaries),
            file: work.file.clone(),
            tree: work.tree.clone(),
            sync_due: work.sync_due.take(),
            urgency: mem::take(&mut work.urgency),
            stage: work.stage,
        }
    }

    fn upkeep_ended(&self) {
        let mut work = lock(&self.work);
        if work.stage == Stage::LastUpkeep {
            work.stage = Stage::NoUpkeep;
        }
        self.changed.notify_all();
    }
}

pub struct Sealer {
    shared: Arc<Shared>,
    key: PrivateKey,
    /// The oldest record that retention has kept.
    first: u64,
    boundaries: VecDeque<Boundary>,
    retention: Retention,
    restorer: Restorer,
    /// The size of the last checkpoint, and when it was signed.
    sealed: Option<(u64, Instant)>,
    /// When the writer was last asked for a new key that it has not yet delivered.
    asked: Option<Instant>,
}

impl Sealer {
    pub fn new(
        shared: Arc<Shared>,
        key: PrivateKey,
        first: u64,
        unsigned: Vec<Tree>,
        restorer: Restorer,
    ) -> Self {
        let boundaries = unsigned
            .into_iter()
            .map(|tree| Boundary { closed: None, tree, successor: None })
            .collect();
        Self {
            shared,
            key,
            first,
            boundaries,
            retention: Retention::default(),
            restorer,
            sealed: None,
            asked: None,
        }
    }

    pub fn run(mut self) {
        let every = self.shared.settings.checkpoint_every.0;
        let mut tick = Instant::now();
        let mut failed = false;
        loop {
            let mut work = self.shared.inbox.take(tick.min(Instant::now() + CHECK_EVERY));
            self.shared.sealing.start();
            self.boundaries.extend(work.boundaries.drain(..));
            let now = Instant::now();
            let ticked = now >= tick;
            if ticked {
                tick = now + every;
            }
            let stale = |(size, time)| {
                size < work.tree.size || now + every / 2 >= time + every * IDLE_ROUNDS
            };
            let unsealed = self.sealed.is_none_or(|(size, _)| size < work.tree.size);
            if failed
                || ticked && self.sealed.is_none_or(stale)
                || work.stage == Stage::Closed && unsealed
            {
                work.urgency = Urgency::Seal;
            }
            let error = self.round(&work, ticked).err().map(|error| error.to_string());
            self.shared.sealing.stop();
            failed = error.is_some();
            if failed {
                tick = tick.min(now + RETRY);
            }
            let before = mem::replace(&mut lock(&self.shared.health).seal_error, error.clone());
            stats::announce("sealing the log", before, error.as_ref());
            match work.stage {
                Stage::LastUpkeep => self.shared.inbox.upkeep_ended(),
                Stage::Closed => return,
                _ => {}
            }
        }
    }

    fn round(&mut self, work: &Work, ticked: bool) -> Result<(), Error> {
        let log = self.shared.layout.log.clone();
        let rolled = !self.boundaries.is_empty();
        for (file, _) in self.boundaries.iter().filter_map(|boundary| boundary.closed.as_ref()) {
            file.sync_data().at("sync a segment in", &log)?;
        }
        let dirty = work.sync_due.is_some() || work.urgency == Urgency::Seal;
        if let Some(file) = work.file.as_ref().filter(|_| dirty) {
            file.sync_data().at("sync a segment in", &log)?;
        }
        let delay = if work.stage == Stage::Running { RESTORE_DELAY } else { Duration::ZERO };
        let restored =
            self.restorer.check(&self.shared, &self.key, self.sealed.is_some(), delay)?;
        while let Some(boundary) = self.boundaries.pop_front() {
            if let Err(error) = self.sign_boundary(&boundary) {
                self.boundaries.push_front(boundary);
                return Err(error);
            }
        }

        if let Some(first) = restored {
            if first > work.tree.size {
                // The writer began a segment after this round's work was taken. The next round has it.
                return Ok(());
            }
            let kept = self.first;
            self.sign_head(&work.tree, kept.max(first))?;
            self.restorer.finish(&self.shared, kept);
        }
        if rolled {
            self.shared.wakeup.ring();
        }

        let upkeep = work.stage <= Stage::LastUpkeep && (rolled || ticked);
        let pruning = if upkeep {
            self.retention.plan(&self.shared, self.first, work.tree.size, rolled)?
        } else {
            None
        };
        if work.urgency == Urgency::Seal || pruning.is_some() {
            self.sign_head(
                &work.tree,
                pruning.as_ref().map_or(self.first, |pruning| pruning.first),
            )?;
        }
        if let Some(pruning) = pruning {
            pruning.carry_out(&self.shared)?;
        }
        let patient = self.asked.is_some_and(|asked| asked.elapsed() < Duration::from_secs(10));
        if ticked && work.stage == Stage::Running && !patient && rotation::is_due(&self.shared) {
            self.asked = Some(Instant::now());
            self.shared.queue.ask_for_new_key();
        }
        Ok(())
    }

    fn sign_boundary(&mut self, boundary: &Boundary) -> Result<(), Error> {
        let layout = &self.shared.layout;
        if let Some((file, length)) = &boundary.closed {
            // This frees the closed segment's reserved space.
            file.set_len(*length).at("trim a segment in", &layout.log)?;
        }
        let successor = boundary.successor.as_ref();
        if let Some(successor) = successor {
            successor.save(&layout.next_key())?;
        }
        let checkpoint = Checkpoint::sign(&boundary.tree, self.first, &self.key, successor);
        layout::replace(&layout.boundary(boundary.tree.size), &checkpoint.text)?;
        if let Some(successor) = successor {
            rotation::install(layout, successor)?;
            (self.key, self.asked) = (successor.clone(), None);
        }
        self.restorer.remember(checkpoint);
        Ok(())
    }

    fn sign_head(&mut self, tree: &Tree, first: u64) -> Result<(), Error> {
        let checkpoint = Checkpoint::sign(tree, first, &self.key, None);
        let (head, spare) =
            (self.shared.layout.head(), self.shared.layout.log.join("checkpoint.spare"));
        if let Err(error) = layout::replace(&head, &checkpoint.text) {
            // A full disk has no block for a new file, so an old one is written over and swapped in.
            let swap = || {
                let file = File::options().write(true).open(&spare)?;
                file.write_all_at(checkpoint.text.as_bytes(), 0)?;
                file.set_len(checkpoint.text.len() as u64)?;
                file.sync_all()?;
                std::io::Result::Ok(renameat_with(CWD, &spare, CWD, &head, RenameFlags::EXCHANGE)?)
            };
            swap().map_err(|_| error)?;
            layout::sync_folder_of(&head)?;
        } else if !spare.exists() {
            let _ = layout::replace(&spare, &checkpoint.text);
        }
        (self.first, self.sealed) = (first, Some((tree.size, Instant::now())));
        self.shared.checkpoint.send_replace(Some(Arc::new(checkpoint)));
        Ok(())
    }
}
