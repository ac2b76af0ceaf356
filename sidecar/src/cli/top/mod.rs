//! The live terminal view. It only asks the daemon and reads the log, so it can come and go at any time.

pub(super) mod command;
mod feed;
mod keys;
mod line;
mod state;
mod terminal;
mod view;

use std::path::Path;
use std::time::Instant;

pub use feed::EVERY;
use feed::Update;
use state::{Intent, State};
use terminal::Terminal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::api::Status;

/// The most updates that can wait to be shown. Past this, their senders block.
const MAX_UPDATES: usize = 64;

/// Shows the daemon on `state_dir` until the user leaves. Gives the signal that ended it, if one did.
pub async fn run(state_dir: &Path, first: Status, colour: bool) -> anyhow::Result<Option<i32>> {
    let listen = |number| signal(SignalKind::from_raw(number));
    let (mut resized, mut suspended, mut continued) =
        (listen(libc::SIGWINCH)?, listen(libc::SIGTSTP)?, listen(libc::SIGCONT)?);
    let (sender, mut update) = mpsc::channel(MAX_UPDATES);
    for number in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        let (mut ending, sender) = (listen(number)?, sender.clone());
        tokio::spawn(async move {
            ending.recv().await;
            drop(sender.send(Update::End(Some(number))).await);
        });
    }
    let mut terminal = Terminal::take(colour)?;
    feed::start(state_dir, &sender)?;
    let mut state = State::new(first, Instant::now());
    loop {
        let (width, height) = terminal.size();
        terminal.show(&view::draw(&mut state, width, height, Instant::now()))?;
        let wishes = tokio::select! {
            Some(update) = update.recv() => match update {
                Update::End(signal) => return Ok(signal),
                Update::Keys(keys) => keys.into_iter().filter_map(|key| state.press(key)).collect(),
                update => {
                    state.apply(update, Instant::now());
                    Vec::new()
                }
            },
            _ = suspended.recv() => vec![Intent::Suspend],
            _ = continued.recv() => vec![Intent::Redraw],
            _ = resized.recv() => vec![Intent::Redraw],
            // A stuck daemon sends no updates, and the view has to say so.
            () = tokio::time::sleep(EVERY) => Vec::new(),
        };
        for intent in wishes {
            match intent {
                Intent::Quit => return Ok(None),
                Intent::Suspend => terminal.suspend()?,
                Intent::Redraw => terminal.enter()?,
                Intent::Act(question) => feed::act(state_dir, question, &sender)?,
            }
        }
    }
}

#[cfg(test)]
mod tests;
