//! One sink's thread: it reads the log, sends what it finds, and waits.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use jiff::Timestamp;
use serde::Deserialize;
use sidecar_core::config::{SinkKind, WebhookFormat};
use sidecar_core::model::Level;
use tokio::runtime::{self, Runtime};
use tokio::sync::watch;

use super::client::{Client, Failure};
use super::cursor::{self, Cursor};
use super::notice::Notice;
use super::{DesiredState, End, Origin, Progress, otlp, slack, webhook};
use crate::output::journal::read::{Tail, inert};
use crate::output::journal::{self, Checkpoint, Journal};
use crate::store::{Debounce, RESTORE_DELAY, Watchdog};

/// The most that is read ahead of what has been sent: in notices, in their bytes, and in lines of any kind.
const BATCH: usize = 64;
const BATCH_BYTES: usize = 256 << 10;
const BATCH_LINES: usize = 50_000;
const TICK: Duration = Duration::from_secs(1);
/// How often the cursor is saved if it has only passed records that are not sent.
const SAVE_IDLE: Duration = Duration::from_secs(60);
const FIRST_WAIT: Duration = Duration::from_millis(250);
const MAX_WAIT: Duration = Duration::from_secs(15);

/// What a line begins with.
#[derive(Deserialize)]
struct Head<'a> {
    seq: u64,
    #[serde(borrow)]
    kind: Cow<'a, str>,
}

/// A run of consecutive failures.
struct Outage {
    failures: u32,
    /// How many of the failures were the sink refusing the current message.
    refusals: u32,
    until: Instant,
}

pub struct Worker {
    state_dir: PathBuf,
    path: PathBuf,
    host: String,
    runtime: Runtime,
    watchdog: Arc<Watchdog>,
    restores: watch::Receiver<()>,
    writes: watch::Receiver<u64>,
    checkpoints: watch::Receiver<Option<Arc<Checkpoint>>>,
    heard: watch::Receiver<DesiredState>,
    told: watch::Sender<Progress>,
    desired: DesiredState,
    progress: Progress,
    client: Client,
    cursor: Cursor,
    outage: Option<Outage>,
    /// When the cursor was last saved, and its position then. `changed` is set if more than the position has changed.
    saved: Option<(Instant, u64)>,
    changed: bool,
    /// Why the cursor could not be saved.
    unsaved: Option<String>,
    /// How long the cursor's file has been missing.
    missing: Debounce,
    /// The checkpoint last sent by itself, and when.
    sealed: Option<(Arc<Checkpoint>, Instant)>,
    /// A checkpoint past this record, which was critical, is sent at once.
    urgent: Option<u64>,
}

impl Worker {
    /// A worker that begins at the record `now`, unless it has a cursor.
    pub fn new(
        state_dir: &Path,
        journal: &Journal,
        now: u64,
        heard: watch::Receiver<DesiredState>,
        told: watch::Sender<Progress>,
        watchdog: Arc<Watchdog>,
    ) -> io::Result<Self> {
        let desired = heard.borrow().clone();
        Ok(Self {
            state_dir: state_dir.into(),
            path: cursor::path(state_dir, &desired.settings.name),
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            runtime: runtime::Builder::new_current_thread().enable_time().build()?,
            watchdog,
            restores: journal.restores(),
            writes: journal.writes(),
            checkpoints: journal.checkpoints(),
            heard,
            told,
            desired,
            progress: Progress { next: now, ..Progress::default() },
            client: Client::default(),
            cursor: Cursor::default(),
            outage: None,
            saved: None,
            changed: true,
            unsaved: None,
            missing: Debounce::default(),
            sealed: None,
            urgent: None,
        })
    }

    pub fn run(mut self) {
        self.watchdog.start();
        self.cursor = Cursor::load(&self.path, self.progress.next);
        let mut tail = Tail::new(&self.state_dir, self.cursor.next);
        loop {
            self.watchdog.start();
            self.take_desired_state();
            if self.restores.has_changed().unwrap_or(false) {
                self.restores.mark_unchanged();
                (tail, self.changed) = (Tail::new(&self.state_dir, self.cursor.next), true);
            }
            if self.desired.end == Some(End::Removed) {
                let _ = fs::remove_file(&self.path);
                return;
            }
            let (mut caught_up, mut unreadable) = (false, None);
            if self.waiting() < BATCH {
                caught_up = self.read(&mut tail).unwrap_or_else(|error| {
                    unreadable = Some(error.to_string());
                    false
                });
            }
            self.gather(caught_up);
            self.save(false);
            self.report(unreadable.as_ref());
            let sent = self.rest().is_zero() && self.send();
            self.report(unreadable.as_ref());
            let is_stuck = self.waiting() >= BATCH || caught_up || unreadable.is_some();
            if !sent && is_stuck {
                if self.desired.end.is_some() {
                    return self.save(true);
                }
                self.wait();
            }
        }
    }

    fn take_desired_state(&mut self) {
        let mut desired = self.heard.borrow_and_update().clone();
        if self.heard.has_changed().is_err() {
            desired.end.get_or_insert(End::Stop);
        }
        if desired.reloads != self.desired.reloads {
            (self.client, self.outage) = (Client::default(), None);
        }
        // A sink that is down gets a last try too, unless it has asked for a longer wait than any backoff.
        if desired.end != self.desired.end && self.rest() <= MAX_WAIT {
            self.outage = None;
            self.save(true);
        }
        self.desired = desired;
    }

    /// Reads a batch of the log, and says whether that reached its end.
    fn read(&mut self, tail: &mut Tail) -> Result<bool, journal::Error> {
        self.writes.mark_unchanged();
        let (cursor, settings) = (&mut self.cursor, &self.desired.settings);
        let mut bytes = 0;
        for _ in 0..BATCH_LINES {
            let Some(line) = tail.next_line()? else { return Ok(true) };
            let Ok(Head { seq, kind }) = serde_json::from_slice(line) else { continue };
            if let missed @ 1.. = seq.saturating_sub(cursor.next) {
                let message = format!(
                    "{missed} records left the log before the sink {} had read them",
                    settings.name
                );
                tracing::warn!("{message}");
                cursor.outbox.push_back(Notice::of_loss(Some(missed), message));
                self.progress.dropped += missed;
            }
            cursor.next = seq + 1;
            let notice =
                Notice::can_be(&kind).then(|| Notice::of(line, &mut cursor.pauses)).flatten();
            let Some(notice) =
                notice.filter(|notice| notice.level >= settings.level || notice.topic.is_action())
            else {
                continue;
            };
            if notice.level == Level::Critical {
                self.urgent = Some(seq);
            }
            cursor.repeats.add(notice, settings, &mut cursor.outbox);
            self.changed = true;
            bytes += line.len();
            if cursor.outbox.len() >= BATCH || bytes >= BATCH_BYTES {
                break;
            }
        }
        Ok(false)
    }

    /// Adds the messages that are due by time, rather than caused by a record.
    fn gather(&mut self, caught_up: bool) {
        let (now, settings) = (Timestamp::now(), self.desired.settings.clone());
        if caught_up {
            let window =
                if self.desired.end.is_some() { Duration::ZERO } else { settings.group_for };
            self.cursor.repeats.close_due(now, window, &mut self.cursor.outbox);
            self.gather_checkpoint();
        }
        let Cursor { outbox, board, .. } = &mut self.cursor;
        if settings.kind != SinkKind::Alertmanager {
            *board = Default::default();
            return;
        }
        outbox.drain(..).for_each(|notice| board.add(&notice, settings.level));
        if let Some(contained) = self.desired.contained.as_deref().filter(|_| caught_up) {
            board.follow(contained, settings.level, now);
        }
        board.sweep(now);
    }

    fn gather_checkpoint(&mut self) {
        let Some(newest) = self.checkpoints.borrow_and_update().clone() else { return };
        if !self.cursor.outbox.is_empty() {
            return;
        }
        let seals_critical = self.urgent.take_if(|seq| newest.size() > *seq).is_some();
        if seals_critical {
            self.cursor.board.renew_held();
        }
        let Some(every) = self.desired.settings.checkpoint_every else { return };
        let hurries = !self.desired.settings.is_for_people()
            && (seals_critical || self.desired.end.is_some());
        if self
            .sealed
            .as_ref()
            .is_none_or(|(last, time)| *last != newest && (hurries || time.elapsed() >= every))
        {
            self.cursor.outbox.push_back(Notice::of_checkpoint(&newest));
            self.sealed = Some((newest, Instant::now()));
        }
    }

    /// Makes one request, and returns whether any message was delivered or dropped.
    fn send(&mut self) -> bool {
        let (now, settings) = (Timestamp::now(), self.desired.settings.clone());
        let origin =
            Origin { settings: &settings, host: settings.labels.get("host").unwrap_or(&self.host) };
        let checkpoint = self.checkpoints.borrow().clone();
        let Cursor { outbox, board, .. } = &self.cursor;
        let json = |body: serde_json::Value| inert(body.to_string().as_bytes()).into_owned();
        let places = board.due(now);
        let (count, id, body) = match (settings.kind, outbox.front()) {
            (SinkKind::Alertmanager, _) if !places.is_empty() => {
                (places.len(), "", json(board.body(&places, &origin, checkpoint.as_deref(), now)))
            }
            (SinkKind::Otlp, Some(_)) => {
                (outbox.len().min(BATCH), "", otlp::body(outbox.iter().take(BATCH), &origin, now))
            }
            (SinkKind::Webhook, Some(notice)) => {
                let body = match settings.format {
                    WebhookFormat::Json => webhook::body(notice, &origin),
                    WebhookFormat::Slack => slack::body(notice, &origin, checkpoint.as_deref()),
                };
                (1, notice.id.as_str(), json(body))
            }
            _ => return false,
        };
        match self.client.post(&settings, id, &body) {
            Ok(answer) => {
                let rejected =
                    if settings.kind == SinkKind::Otlp { otlp::rejected(&answer) } else { 0 };
                self.succeed(count as u64, rejected.min(count as u64));
            }
            Err(failure) => {
                if !self.fail(failure) {
                    return false;
                }
                tracing::warn!("the sink {} refused {count} messages for good", settings.name);
                self.progress.dropped += count as u64;
            }
        }
        if settings.kind == SinkKind::Alertmanager {
            self.changed |= self.cursor.board.waiting() > 0;
            self.cursor.board.mark_sent(&places, now);
        } else {
            self.cursor.outbox.drain(..count);
            self.changed = true;
        }
        true
    }

    fn succeed(&mut self, count: u64, rejected: u64) {
        let name = &self.desired.settings.name;
        self.outage = None;
        self.progress.sent += count - rejected;
        self.progress.dropped += rejected;
        if self.progress.last_error.take().is_some() {
            tracing::info!("the sink {name} works again");
        }
        if rejected > 0 {
            tracing::warn!(
                "the sink {name} rejected {rejected} of {count} records; see its own log"
            );
        }
    }

    /// Notes a failure, and returns whether the current message should be dropped.
    fn fail(&mut self, Failure { message, tries, wait }: Failure) -> bool {
        if self.progress.last_error.is_none() {
            tracing::warn!("the sink {} is failing: {message}", self.desired.settings.name);
        }
        self.progress.failures += 1;
        self.progress.last_error = Some(message);
        let (failures, refusals) =
            self.outage.take().map_or((0, 0), |outage| (outage.failures, outage.refusals));
        let refusals = refusals + u32::from(tries.is_some());
        if tries.is_some_and(|tries| refusals >= tries) {
            return true;
        }
        // The jitter keeps a fleet from coming back all at once.
        let backoff = (FIRST_WAIT * (1 << failures.min(8)))
            .min(MAX_WAIT)
            .mul_f64(0.5 + fastrand::f64() / 2.0);
        let until = Instant::now() + backoff.max(wait);
        self.outage = Some(Outage { failures: failures.saturating_add(1), refusals, until });
        false
    }

    /// How long it is until the next request may be made.
    fn rest(&self) -> Duration {
        self.outage
            .as_ref()
            .map_or(Duration::ZERO, |outage| outage.until.saturating_duration_since(Instant::now()))
    }

    fn waiting(&self) -> usize {
        self.cursor.outbox.len() + self.cursor.board.waiting()
    }

    fn report(&mut self, unreadable: Option<&String>) {
        (self.progress.waiting, self.progress.next) = (self.waiting() as u64, self.cursor.next);
        let errors = [self.progress.last_error.as_ref(), unreadable, self.unsaved.as_ref()];
        let last_error =
            errors.into_iter().flatten().cloned().reduce(|one, other| format!("{one}; {other}"));
        self.told.send_replace(Progress { last_error, ..self.progress });
    }

    /// Saves the cursor, at most once a second unless it is wanted `now`.
    fn save(&mut self, now: bool) {
        let delay = if now { Duration::ZERO } else { RESTORE_DELAY };
        self.changed |= self.missing.has_held(!self.path.exists(), delay);
        let is_due = self.saved.is_none_or(|(time, next)| {
            let timeout = if self.changed { TICK } else { SAVE_IDLE };
            (self.changed || next != self.cursor.next) && (now || time.elapsed() >= timeout)
        });
        if is_due {
            self.saved = Some((Instant::now(), self.cursor.next));
            let failed = self.cursor.save(&self.path).err();
            let failed =
                failed.map(|error| format!("cannot save {}: {error}", self.path.display()));
            if let (None, Some(error)) = (&self.unsaved, &failed) {
                tracing::warn!("{error}");
            }
            self.unsaved = failed;
            self.changed = self.unsaved.is_some();
        }
    }

    fn wait(&mut self) {
        let is_down = !self.rest().is_zero();
        let longest = if is_down { self.rest().min(TICK) } else { TICK };
        self.runtime.block_on(async {
            tokio::select! {
                _ = self.heard.changed() => {}
                Ok(()) = self.writes.changed(), if !is_down => {}
                Ok(()) = self.checkpoints.changed(), if !is_down => {}
                () = tokio::time::sleep(longest) => {}
            }
        });
    }
}
