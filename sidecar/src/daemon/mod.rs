//! The event loop. One thread runs it, and never waits for a write or an engine.

mod handle;
mod health;
mod reload;
mod requests;
mod schedule;
mod setup;
mod shutdown;
mod snapshots;
mod takeover;

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use health::Health;
use reload::Reloads;
use schedule::Schedule;
pub use setup::{Service, Setup, check_host};
use takeover::Takeover;
use tokio::sync::mpsc;

use crate::api::control;
use crate::enrol::Enrolment;
use crate::store::Lock;
use crate::watcher::Watcher;

/// A running daemon.
pub struct Daemon {
    watcher: Watcher,
    enrolment: Enrolment,
    takeover: Takeover,
    schedule: Schedule,
    reloads: Reloads,
    health: Health,
    calls: mpsc::Receiver<control::Call>,
    is_asked_to_unload: bool,
    _server: control::Server,
    _lock: Lock,
}

impl Daemon {
    /// Runs one turn of the event loop. Dropping the future loses nothing, and a panic ends only this turn.
    pub async fn step(&mut self) {
        let _ = AssertUnwindSafe(self.turn()).catch_unwind().await;
    }

    async fn turn(&mut self) {
        let Self { watcher, enrolment, takeover, schedule, reloads, health, calls, .. } = self;
        // Each branch does a bounded piece of work, and they are polled in random order, so a flood starves nothing.
        tokio::select! {
            () = watcher.sources.ready() => enrolment.read_sources(watcher),
            news = enrolment.next() => enrolment.take_news(watcher, news),
            Some(finished) = watcher.actions.next() => watcher.finish(finished),
            Some((awaiting, outcome)) = watcher.snapshots.next() => watcher.finish_job(awaiting, outcome),
            Some(call) = calls.recv() => {
                self.is_asked_to_unload |= requests::answer(call, watcher, enrolment, health, reloads);
            }
            Some(compiled) = reloads.compiled() => reloads.finish(compiled, watcher, enrolment),
            due = schedule.next() => schedule.run(due, watcher, enrolment, takeover, health),
        }
        watcher.settle_effects();
        health.answer_scrape(watcher, enrolment);
    }

    /// Runs the event loop until `work` is done.
    pub async fn until<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return result,
                () = self.step() => {}
            }
        }
    }

    /// Runs the event loop until `done` returns true.
    pub async fn run_until(&mut self, mut done: impl FnMut(&Self) -> bool) {
        while !done(self) {
            self.step().await;
        }
    }

    /// Processes the events so far, and waits for the resulting actions to finish.
    pub async fn settle(&mut self) {
        self.watcher.tick(crate::kernel::now());
        self.enrolment.catch_up(&mut self.watcher);
        self.run_until(|Self { watcher, .. }| {
            !watcher.registry.sandboxes().any(|sandbox| watcher.is_busy(sandbox.id))
        })
        .await;
    }
}
