//! The sources of the view's updates. Each has a thread, so that none can delay key presses.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use crossterm::event::{self, Event};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use sidecar_core::model::{Action, AlertRecord, Body, Level, Outcome, SandboxRef};
use sidecar_core::pipeline::{CommandChoice, ResumeOptions};
use tokio::sync::mpsc::Sender;

use crate::api::Status;
use crate::api::control::Request;
use crate::cli::control;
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
    /// The terminal has closed.
    End,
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
        Update::Status(control::status(&folder).map(Box::new).map_err(|error| error.to_string()))
    })?;

    let mut tail = Tail::recent(state_dir).containing(r#""kind":"alert""#);
    let mut pause = Duration::ZERO;
    repeat(sender, move || {
        std::thread::sleep(std::mem::replace(&mut pause, INTERVAL));
        Update::Alerts(alerts(&mut tail))
    })?;

    repeat(sender, || event::read().map_or(Update::End, Update::Terminal))?;
    // crossterm keeps reading a terminal that has closed, and SIGHUP does not always come.
    once(sender, || {
        let input = io::stdin();
        // With no events asked for, only a hang-up or an error ends the wait.
        let _ = retry_on_intr(|| poll(&mut [PollFd::new(&input, PollFlags::empty())], None));
        Update::End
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
    command: Option<CommandChoice>,
    sender: &Sender<Update>,
) -> io::Result<()> {
    let folder = state_dir.to_owned();
    let request = Request::Act {
        action,
        sandbox: sandbox.id,
        reason: Some("asked for in sidecar top".into()),
        options: ResumeOptions { command, ..ResumeOptions::default() },
    };
    let outcome = move || {
        let response = control::ask_to_act(&folder, request).map_err(|error| error.to_string())?;
        let text = response.describe(&sandbox.name);
        if response.outcome == Outcome::Failed { Err(text) } else { Ok(text) }
    };
    once(sender, || Update::Acted(outcome()))
}
