//! The connections to the engines, each of which is up or down by itself.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use tokio::sync::mpsc;

use crate::api::EngineStatus;
use crate::engine::{Engine, EngineEvent, Wanted};
use crate::panics;

/// The most events that can wait. An engine's task then waits too.
pub const MAX_EVENTS: usize = 1024;

/// The state of the connection to one engine.
#[derive(Clone, Debug, PartialEq)]
pub enum LinkState {
    /// The engine is not used for discovery.
    Unused,
    Connecting,
    Down(String),
    /// The engine is connected, and may have listed its sandboxes.
    Up {
        name: String,
        listed: bool,
    },
}

pub struct Link {
    pub engine: Engine,
    pub state: LinkState,
    events: mpsc::Receiver<EngineEvent>,
}

pub struct Links {
    pub all: Vec<Link>,
    /// The index of the link that gave the last event, so that a busy engine starves no other.
    last: usize,
}

impl Links {
    /// Runs discovery on each of `engines` if `wanted` is given. Otherwise they only carry out actions.
    pub fn start(engines: Vec<Engine>, wanted: Option<&Wanted>) -> Self {
        let link = |engine: Engine| {
            let (sender, events) = mpsc::channel(MAX_EVENTS);
            let Some(wanted) = wanted.map(Arc::clone) else {
                return Link { engine, state: LinkState::Unused, events };
            };
            let followed = engine.clone();
            panics::supervise(move || followed.discovery().run(sender.clone(), wanted.clone()));
            Link { engine, state: LinkState::Connecting, events }
        };
        Self { all: engines.into_iter().map(link).collect(), last: 0 }
    }

    /// The next event, and the index of its engine in [`Self::all`]. Dropping the future loses nothing.
    pub async fn next(&mut self) -> (usize, EngineEvent) {
        poll_fn(|context| {
            for place in (self.last + 1..self.all.len()).chain(0..self.all.len()) {
                if let Poll::Ready(Some(event)) = self.all[place].events.poll_recv(context) {
                    self.last = place;
                    return Poll::Ready((place, event));
                }
            }
            Poll::Pending
        })
        .await
    }

    pub fn engines(&self) -> impl Iterator<Item = &Engine> {
        self.all.iter().map(|link| &link.engine)
    }

    pub fn any(&self, holds: impl Fn(&LinkState) -> bool) -> bool {
        self.all.iter().any(|link| holds(&link.state))
    }

    /// Whether no engine is asked for its sandboxes.
    pub fn are_unused(&self) -> bool {
        !self.any(|state| *state != LinkState::Unused)
    }

    /// Whether every engine has finished listing its sandboxes.
    pub fn have_listed(&self) -> bool {
        !self.any(|state| !matches!(state, LinkState::Up { listed: true, .. }))
    }

    /// Whether any engine is still connecting or listing its sandboxes.
    pub fn are_listing(&self) -> bool {
        self.any(|state| {
            matches!(state, LinkState::Connecting | LinkState::Up { listed: false, .. })
        })
    }

    pub fn status(&self) -> Vec<EngineStatus> {
        let used = self.all.iter().filter(|link| link.state != LinkState::Unused);
        let status = |link: &Link| {
            let (name, error) = match &link.state {
                LinkState::Up { name, .. } => (Some(name.clone()), None),
                LinkState::Down(why) => (None, Some(why.clone())),
                _ => (None, None),
            };
            EngineStatus { address: link.engine.address().into(), name, error }
        };
        used.map(status).collect()
    }
}
