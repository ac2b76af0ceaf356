//! The live terminal view. It only asks the daemon and reads the log, so it can come and go at any time.

pub(super) mod command;
mod feed;
mod history;
mod state;
mod terminal;
mod view;

use std::path::Path;
use std::time::Instant;

use feed::{INTERVAL, Update};
use state::{Intent, Question, State};
use terminal::Terminal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::api::Status;

/// The most updates that can wait to be shown. Past this, their senders block.
const MAX_UPDATES: usize = 64;

/// Shows the daemon on `state_dir` until the user leaves. Returns the signal that ended it, if one did.
async fn run(state_dir: &Path, first: Status, colour: bool) -> anyhow::Result<Option<i32>> {
    let listen = |number| signal(SignalKind::from_raw(number));
    let (mut suspended, mut continued) = (listen(libc::SIGTSTP)?, listen(libc::SIGCONT)?);
    let (sender, mut updates) = mpsc::channel(MAX_UPDATES);
    for number in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        let (mut ending, sender) = (listen(number)?, sender.clone());
        tokio::spawn(async move {
            ending.recv().await;
            drop(sender.send(Update::End(Some(number))).await);
        });
    }
    let mut terminal = Terminal::open(colour)?;
    feed::start(state_dir, &sender)?;
    let mut state = State::new(first, Instant::now());
    loop {
        terminal.draw(|screen| view::draw(&mut state, Instant::now(), screen))?;
        tokio::select! {
            Some(update) = updates.recv() => match state.apply(update, Instant::now()) {
                None => {}
                Some(Intent::Quit(signal)) => return Ok(signal),
                Some(Intent::Suspend) => terminal.suspend()?,
                Some(Intent::Redraw) => terminal.enter()?,
                Some(Intent::Act(Question { action, sandbox })) => {
                    feed::act(state_dir, action, sandbox, &sender)?;
                }
            },
            _ = suspended.recv() => terminal.suspend()?,
            _ = continued.recv() => terminal.resume()?,
            // A stuck daemon sends no updates, and the view has to say so.
            () = tokio::time::sleep(INTERVAL) => {}
        }
    }
}

#[cfg(test)]
mod tests;
