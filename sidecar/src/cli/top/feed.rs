//! The sources of the view's updates. Each has a thread, so that none can delay key presses.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use crossterm::event::{self, Event};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use sidecar_core::model::{Action, AlertRecord, Body, Level, Outcome, SandboxRef};
use sidecar_core::pipeline::ResumeOptions;
use tokio::sync::mpsc::Sender;

use crate::api::Status;
use crate::api::control::{self, Reply, Request};
use crate::output::journal::read::{Record, Tail};

/// How often the daemon is asked. Its signals change no more often.
pub const INTERVAL: Duration = Duration::from_secs(1);
/// The most alerts that are kept, of all sandboxes together.
pub const MAX_ALERTS: usize = 2000;

pub enum Update {
    Status(Result<Box<Status>, String>),
    Alerts(Result<VecDeque<Alert>, String>),
    Terminal(Event),
    Acted(Result<String, String>),
    /// The terminal has closed, or this signal came.
    End(Option<i32>),
}

/// A warning or a critical alert, from the log.
pub struct Alert {
    pub time: jiff::Timestamp,
    pub sandbox: Option<SandboxRef>,
    pub record: Box<AlertRecord>,
}

pub fn start(state_dir: &Path, sender: &Sender<Update>) -> io::Result<()> {
    let folder = state_dir.to_owned();
    let mut next = Instant::now();
    repeat(sender, move || {
        next = Instant::now().max(next + INTERVAL);
        std::thread::sleep(next.saturating_duration_since(Instant::now()));
        Update::Status(status(&folder))
    })?;

    let mut tail = Tail::recent(state_dir).containing(r#""kind":"alert""#);
    let mut pause = Duration::ZERO;
    repeat(sender, move || {
        std::thread::sleep(std::mem::replace(&mut pause, INTERVAL));
        Update::Alerts(alerts(&mut tail))
    })?;

    repeat(sender, || event::read().map_or(Update::End(None), Update::Terminal))?;
    // crossterm keeps reading a terminal that has closed, and SIGHUP does not always come.
    once(sender, || {
        let input = io::stdin();
        // With no events asked for, only a hang-up or an error ends the wait.
        let _ = retry_on_intr(|| poll(&mut [PollFd::new(&input, PollFlags::empty())], None));
        Update::End(None)
    })
}

fn once(sender: &Sender<Update>, work: impl FnOnce() -> Update + Send + 'static) -> io::Result<()> {
    let sender = sender.clone();
    std::thread::Builder::new().spawn(move || drop(sender.blocking_send(work()))).map(drop)
}

fn repeat(
    sender: &Sender<Update>,
    mut next: impl FnMut() -> Update + Send + 'static,
) -> io::Result<()> {
    let sender = sender.clone();
    std::thread::Builder::new()
        .spawn(move || while sender.blocking_send(next()).is_ok() {})
        .map(drop)
}

fn ask(state_dir: &Path, request: Request) -> Result<Reply, String> {
    match control::ask(state_dir, request).map_err(|error| error.to_string())? {
        Reply::Invalid(why) | Reply::Refused(why) => Err(why),
        reply => Ok(reply),
    }
}

fn status(state_dir: &Path) -> Result<Box<Status>, String> {
    match ask(state_dir, Request::Status)? {
        Reply::Status(status) => Ok(status),
        _ => Err(control::OTHER_VERSION.into()),
    }
}

fn alerts(tail: &mut Tail) -> Result<VecDeque<Alert>, String> {
    let mut found = VecDeque::new();
    while let Some(line) = tail.next_line().map_err(|error| error.to_string())? {
        if let Some(stored) =
            Record::parse(line).filter(|stored| stored.level() > Some(Level::Info))
            && let Some(Body::Alert(record)) = stored.body()
        {
            found.push_back(Alert { time: stored.time, sandbox: stored.sandbox, record });
            found.drain(..found.len().saturating_sub(MAX_ALERTS));
        }
    }
    Ok(found)
}

/// Asks the daemon for the action that the user confirmed, and sends the outcome to the view.
pub fn act(
    state_dir: &Path,
    action: Action,
    sandbox: SandboxRef,
    sender: &Sender<Update>,
) -> io::Result<()> {
    let folder = state_dir.to_owned();
    let request = Request::Act {
        action,
        sandbox: sandbox.id,
        reason: Some("asked for in sidecar top".into()),
        options: ResumeOptions::default(),
    };
    let outcome = move || match ask(&folder, request)? {
        Reply::Acted(response) if response.outcome == Outcome::Failed => {
            Err(response.describe(&sandbox.name))
        }
        Reply::Acted(response) => Ok(response.describe(&sandbox.name)),
        _ => Err(control::OTHER_VERSION.into()),
    };
    once(sender, || Update::Acted(outcome()))
}
