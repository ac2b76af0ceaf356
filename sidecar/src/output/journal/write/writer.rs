//! The thread that chains entries and hands them to the kernel. It never waits for a sync.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;
use sidecar_core::model::{AlertId, Body, Entry, Level, Phase};
use tlog_tiles::record_hash;

use super::budget::Budgets;
use super::losses::{Losses, Reason};
use super::queue::Rank;
use super::sealer::{Boundary, Urgency};
use super::segment::Segment;
use super::{Shared, lock, note, restore, shorten, stats};
use crate::output::journal::checkpoint::Checkpoint;
use crate::output::journal::error::Error;
use crate::output::journal::keys::PrivateKey;
use crate::output::journal::tree::Tree;
use crate::output::journal::{layout, line};
use crate::store::Lock;

/// The most bytes in one write, give or take a record.
const CHUNK: usize = 128 << 10;
/// The most alerts whose `seq` is remembered for a response.
const MAX_ALERTS: usize = 65_536;
/// The most entries that wait in memory while writes to the disk fail.
const MAX_HELD: usize = 4096;
/// How far past its size a segment may grow while it is not in place, and so cannot be closed.
const MAX_OVERRUN: u64 = 16 << 20;
const RETRY: Duration = Duration::from_secs(1);

pub struct Writer {
    shared: Arc<Shared>,
    origin: String,
    /// When the segment is to be closed for its age.
    expires: Instant,
    /// `stored` is the tree of what is in the file. `tree` also includes `lines`.
    stored: Tree,
    tree: Tree,
    /// The next write, and the entries in it.
    lines: Vec<u8>,
    staged: Vec<Entry>,
    held: Vec<Entry>,
    alerts: BTreeMap<AlertId, u64>,
    budgets: Budgets,
    losses: Losses,
    /// When the losses so far are logged.
    gaps_due: Option<Instant>,
    dropped: u64,
    /// Why disk space is short, while it is.
    trouble: Option<String>,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, tree: Tree, origin: &str) -> Result<Self, Error> {
        let first = lock(&shared.segment).first;
        shared.inbox.wrote(&lock(&shared.segment).file, &tree, Urgency::Seal);
        let begun =
            Checkpoint::stored(&shared.layout.boundary(first))?.map(|boundary| boundary.time);
        let age = begun.and_then(|begun| Timestamp::now().duration_since(begun).try_into().ok());
        Ok(Self {
            origin: origin.into(),
            expires: Instant::now()
                + shared.settings.segment_lifetime().saturating_sub(age.unwrap_or_default()),
            stored: tree.clone(),
            tree,
            lines: Vec::new(),
            staged: Vec::new(),
            held: Vec::new(),
            alerts: BTreeMap::new(),
            budgets: Budgets::new(shared.settings.budget_bytes()),
            losses: Losses::default(),
            gaps_due: None,
            dropped: 0,
            trouble: None,
            shared,
        })
    }

    pub fn run(mut self) {
        let mut entries = Vec::new();
        self.check_room();
        if self.take_was_exposed() {
            self.roll(None);
        }
        loop {
            self.publish();
            let retry = self.trouble.is_some().then(|| Instant::now() + RETRY);
            let deadline =
                retry.unwrap_or(self.gaps_due.map_or(self.expires, |due| due.min(self.expires)));
            self.shared.writing.stop();
            let batch = self.shared.queue.take(&mut entries, deadline);
            self.shared.writing.start();
            crate::panics::if_a_test_asks("log");
            let now = Instant::now();
            let was_short = self.trouble.is_some();
            self.check_room();
            self.check_length();
            self.losses.merge(batch.losses);
            for entry in mem::take(&mut self.held).into_iter().chain(entries.drain(..)) {
                self.add(entry, now);
            }
            let relieved = was_short && self.trouble.is_none();
            self.log_gaps(now, batch.last || relieved);
            self.write();
            if batch.rotate_key {
                self.rotate_key(now);
            } else if self.take_was_exposed() || now >= self.expires {
                self.roll(None);
            }
            self.publish();
            self.shared.handled.send_replace(batch.ticket);
            self.shared.queue.mark_handled(batch.ticket);
            if batch.last {
                self.shared.writing.stop();
                return self.shared.end_writing();
            }
        }
    }

    /// Whether others may have opened the segment, so that it must get no more records.
    fn take_was_exposed(&self) -> bool {
        self.shared.lock.as_ref().is_some_and(Lock::take_was_exposed)
    }

    /// Tops up the reserve. While that fails, ordinary events are dropped and other records use what is left of it.
    fn check_room(&mut self) {
        let (mut segment, settings) = (lock(&self.shared.segment), &self.shared.settings);
        let room = segment.claim(settings.reserve.0 + CHUNK as u64);
        self.trouble = room.err().map(|error| error.to_string());
        if segment.length >= settings.segment_bytes() + MAX_OVERRUN && !segment.is_in_place() {
            self.trouble = Some("the open segment is full, and cannot be closed".into());
        }
    }

    /// Moves on from a segment that someone has truncated, since the next record would share a line with what is left.
    fn check_length(&mut self) {
        let mut segment = lock(&self.shared.segment);
        let Some(lost) = segment.check_length() else { return };
        let problem = format!("{lost} bytes were cut from the open segment");
        restore::report_damage(&self.shared, &segment, &problem);
        let _ = segment.append(b"\n");
        drop(segment);
        self.roll(None);
    }

    fn add(&mut self, entry: Entry, now: Instant) {
        // Whoever reads an alert, or a sandbox's end, should already have seen what is missing before it.
        let concludes = match &entry.body {
            Body::Sandbox(life) => life.event == Phase::Ended,
            Body::Alert(alert) => alert.level == Level::Critical,
            _ => false,
        };
        if let Some(sandbox) = entry.sandbox.as_deref().filter(|_| concludes) {
            self.losses.take_gaps(Some(sandbox)).into_iter().for_each(|gap| self.stage(gap, now));
        }
        let may_use_reserve =
            Rank::of(&entry) == Rank::Vital || matches!(entry.body, Body::Daemon(_));
        if self.trouble.is_some() && !may_use_reserve {
            return self.lose(&entry, Reason::Disk);
        }
        self.stage(entry, now);
    }

    fn stage(&mut self, mut entry: Entry, now: Instant) {
        if let Body::Response(response) = &mut entry.body
            && let Some(id) = response.answers
        {
            response.alert = self.alerts.get(&id).copied();
        }
        let start = self.lines.len();
        line::encode(&entry, &self.tree, &mut self.lines);
        let length = self.lines.len() + 1 - start;
        let is_shortened = if self.is_over_budget(&entry, length, now) {
            shorten::to_save_budget(&mut entry)
        } else {
            length > line::MAX_LINE_BYTES && shorten::to_fit_line(&mut entry)
        };
        if is_shortened {
            self.lines.truncate(start);
            line::encode(&entry, &self.tree, &mut self.lines);
        }
        if let Some(reason) = self.refusal(&entry, self.lines.len() + 1 - start, now) {
            self.lines.truncate(start);
            return self.lose(&entry, reason);
        }
        if let Body::Alert(alert) = &entry.body {
            self.alerts.insert(alert.id, self.tree.size);
            if self.alerts.len() > MAX_ALERTS {
                self.alerts.pop_first();
            }
        }
        self.tree.push(record_hash(&self.lines[start..]));
        self.lines.push(b'\n');
        self.staged.push(entry);

        let full = lock(&self.shared.segment).length + self.lines.len() as u64
            >= self.shared.settings.segment_bytes();
        if full || self.lines.len() >= CHUNK {
            self.write();
            if self.trouble.is_none() {
                if full { self.roll(None) } else { self.check_room() }
            }
        }
    }

    /// Whether `entry` is a command that only the part of the budget held for commands can pay for.
    fn is_over_budget(&self, entry: &Entry, length: usize, now: Instant) -> bool {
        let sandbox = entry.sandbox.as_ref().filter(|_| Rank::of(entry) == Rank::Command);
        sandbox.is_some_and(|sandbox| !self.budgets.has_to_spare(&sandbox.id, length, now))
    }

    fn refusal(&mut self, entry: &Entry, length: usize, now: Instant) -> Option<Reason> {
        if length > line::MAX_LINE_BYTES {
            return Some(Reason::Length);
        }
        let sandbox = entry.sandbox.as_ref().filter(|_| Rank::of(entry) <= Rank::Open)?;
        (!self.budgets.spend(&sandbox.id, length, Rank::of(entry), now)).then_some(Reason::Budget)
    }

    fn lose(&mut self, entry: &Entry, reason: Reason) {
        self.dropped += 1;
        self.losses.add(entry, reason);
    }

    fn log_gaps(&mut self, now: Instant, at_once: bool) {
        if self.losses.is_empty() {
            self.gaps_due = None;
            return;
        }
        let due = *self.gaps_due.get_or_insert(now + self.shared.settings.checkpoint_every.0);
        // On a full disk, steady gap records would eat the reserve.
        if at_once || now >= due && self.trouble.is_none() {
            self.gaps_due = None;
            self.losses.take_gaps(None).into_iter().for_each(|gap| self.stage(gap, now));
        }
    }

    /// Writes what is staged. If that fails, the chain goes back to what the file holds.
    fn write(&mut self) {
        if self.staged.is_empty() {
            return;
        }
        self.shared.writing.start();
        let mut segment = lock(&self.shared.segment);
        let appended = segment.append(&self.lines);
        if appended.is_ok() {
            let urgency = self.staged.iter().map(urgency).max().unwrap_or_default();
            self.shared.inbox.wrote(&segment.file, &self.tree, urgency);
        }
        drop(segment);
        match appended {
            Ok(()) => {
                self.stored.clone_from(&self.tree);
                let counts = &mut lock(&self.shared.health).counts;
                counts.records += self.staged.len() as u64;
                counts.bytes += self.lines.len() as u64;
                counts.size = self.tree.size;
            }
            Err(error) => {
                self.trouble = Some(error.to_string());
                self.tree.clone_from(&self.stored);
                self.alerts.retain(|_, seq| *seq < self.stored.size);
                for entry in mem::take(&mut self.staged) {
                    if Rank::of(&entry) > Rank::Open && self.held.len() < MAX_HELD {
                        self.held.push(entry);
                    } else {
                        self.lose(&entry, Reason::Disk);
                    }
                }
            }
        }
        self.staged.clear();
        self.lines.clear();
    }

    /// Begins a new segment, if the old one is in place and holds anything, and the disk has room for another reserve.
    fn roll(&mut self, successor: Option<PrivateKey>) {
        self.expires = Instant::now() + self.shared.settings.segment_lifetime();
        let mut segment = lock(&self.shared.segment);
        if self.trouble.is_some() || self.tree.size == segment.first || !segment.is_in_place() {
            return;
        }
        let layout = &self.shared.layout;
        let room = self.shared.settings.reserve.0 + CHUNK as u64;
        match Segment::open(layout, self.tree.size)
            .and_then(|mut next| next.claim(room).map(|()| next))
        {
            Ok(next) => {
                let closed = mem::replace(&mut *segment, next);
                let closed = Some((closed.file, closed.length));
                self.shared
                    .inbox
                    .rolled(Boundary { closed, tree: self.tree.clone(), successor }, &segment.file);
            }
            Err(error) => {
                self.trouble = Some(error.to_string());
                let _ = layout::remove(&layout.segment(self.tree.size));
            }
        }
    }

    fn rotate_key(&mut self, now: Instant) {
        if self.trouble.is_some() || !lock(&self.shared.segment).is_in_place() {
            return;
        }
        match PrivateKey::generate(&self.origin) {
            Ok(key) => {
                let message =
                    format!("Handing the log over to the signing key {}.", key.public.id());
                let entry = note("key_rotation", message, json!({ "key": key.public.to_string() }));
                // A handover needs a boundary of its own, which the record that fills a segment would use up.
                while self.trouble.is_none() {
                    self.stage(entry.clone(), now);
                    self.write();
                    if self.tree.size > lock(&self.shared.segment).first {
                        return self.roll(Some(key));
                    }
                }
            }
            Err(error) => tracing::error!("cannot rotate the log's key: {error}"),
        }
    }

    fn publish(&mut self) {
        let mut health = lock(&self.shared.health);
        health.counts.dropped = self.dropped;
        let before = mem::replace(&mut health.write_error, self.trouble.clone());
        drop(health);
        stats::announce("writing the log", before, self.trouble.as_ref());
    }
}

fn urgency(entry: &Entry) -> Urgency {
    match &entry.body {
        Body::Alert(alert) if alert.level < Level::Critical => Urgency::Sync,
        Body::Alert(_) | Body::Response(_) => Urgency::Seal,
        Body::Daemon(daemon) if daemon.event == "damage" => Urgency::Seal,
        _ => Urgency::Soon,
    }
}
