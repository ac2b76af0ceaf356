//! The live terminal view. It only asks the daemon and reads the log, so it can come and go at any time.

pub(super) mod command;
mod feed;
mod history;
mod state;
mod terminal;
mod view;

use std::path::Path;
use std::time::Instant;

use feed::INTERVAL;
use rustix::process::Signal;
use state::{Intent, Question, State};
use terminal::Terminal;
use tokio::sync::mpsc;

use crate::api::Status;
use crate::cli::signals::Signals;

/// The most updates that can wait to be shown. Past this, their senders block.
const MAX_UPDATES: usize = 64;
const SIGNALS: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::TSTP, Signal::CONT];

/// Shows the daemon on `state_dir` until the user leaves. Returns the signal that ended it, if one did.
async fn run(state_dir: &Path, first: Status, colour: bool) -> anyhow::Result<Option<i32>> {
    let mut signals = Signals::listen(&SIGNALS)?;
    let (sender, mut updates) = mpsc::channel(MAX_UPDATES);
    let mut terminal = Terminal::open(colour)?;
    feed::start(state_dir, &sender)?;
    let mut state = State::new(first, Instant::now());
    loop {
        terminal.draw(|screen| view::draw(&mut state, Instant::now(), screen))?;
        tokio::select! {
            Some(update) = updates.recv() => match state.apply(update, Instant::now()) {
                None => {}
                Some(Intent::Quit) => return Ok(None),
                Some(Intent::Suspend) => terminal.suspend()?,
                Some(Intent::Redraw) => terminal.enter()?,
                Some(Intent::Act(Question { action, sandbox, command })) => {
                    feed::act(state_dir, action, sandbox, command, &sender)?;
                }
            },
            signal = signals.next() => match signal {
                Signal::TSTP => terminal.suspend()?,
                Signal::CONT => terminal.resume()?,
                _ => return Ok(Some(signal.as_raw())),
            },
            // A stuck daemon sends no updates, and the view has to say so.
            () = tokio::time::sleep(INTERVAL) => {}
        }
    }
}

#[cfg(test)]
mod tests;
