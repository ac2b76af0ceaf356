//! The connections to the engines, each of which is up or down by itself.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use tokio::sync::mpsc;

use super::{Engine, EngineEvent, Wanted};
use crate::api::EngineStatus;
use crate::panics;

/// The most events that can wait. An engine's task then waits too.
pub const MAX_EVENTS: usize = 1024;

/// The state of the connection to one engine.
#[derive(Clone, Debug, PartialEq)]
pub enum LinkState {
    /// The engine is not used for discovery.
    Unused,
    /// It has not answered yet.
    Connecting,
    /// It does not answer, for this reason.
    Down(String),
    /// The engine is connected, and may have listed its sandboxes.
    Up {
        /// Its name, version and address.
        name: String,
        /// Whether it has listed its sandboxes.
        listed: bool,
    },
}

struct Link {
    engine: Engine,
    state: LinkState,
    events: mpsc::Receiver<EngineEvent>,
}

/// The engines, in the order of the config.
pub struct Links {
    all: Vec<Link>,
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

    /// The next event, and the index of its engine. Dropping the future loses nothing.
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

    /// Each engine, with the state of its connection.
    pub fn iter(&self) -> impl Iterator<Item = (&Engine, &LinkState)> {
        self.all.iter().map(|link| (&link.engine, &link.state))
    }

    /// Notes that the engine at `index` answers.
    pub fn set_up(&mut self, index: usize, name: String) {
        self.all[index].state = LinkState::Up { name, listed: false };
    }

    /// Notes that the engine at `index` has listed its sandboxes.
    pub fn set_listed(&mut self, index: usize) {
        if let LinkState::Up { listed, .. } = &mut self.all[index].state {
            *listed = true;
        }
    }

    /// Notes that the engine at `index` does not answer. Returns `why` with its address, and whether it was up.
    pub fn set_down(&mut self, index: usize, why: String) -> (String, bool) {
        let link = &mut self.all[index];
        let why = link.engine.own(why);
        let before = std::mem::replace(&mut link.state, LinkState::Down(why.clone()));
        (why, matches!(before, LinkState::Up { .. }))
    }

    /// Makes every engine list its sandboxes now.
    pub fn refresh(&self) {
        self.all.iter().for_each(|link| link.engine.discovery().refresh());
    }

    /// Asks every engine to look for the container `id`, which none has reported.
    pub fn look_for(&self, id: &str) {
        self.all.iter().for_each(|link| link.engine.discovery().look_for(id));
    }

    /// Whether an engine claims the cgroup at `path` by its name alone.
    pub fn claim(&self, path: &std::path::Path) -> bool {
        self.iter()
            .any(|(engine, _)| matches!(engine, Engine::Firecracker(one) if one.claims(path)))
    }

    /// Whether any engine has yet to answer for the first time.
    pub fn are_connecting(&self) -> bool {
        self.any(|state| *state == LinkState::Connecting)
    }

    fn any(&self, holds: impl Fn(&LinkState) -> bool) -> bool {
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

    /// The engines that are used for discovery, as `status` shows them.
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
