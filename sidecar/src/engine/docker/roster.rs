//! Merges the engine's events, listings and inspections, which overtake one another, into one orderly account.

use std::collections::{HashMap, HashSet, VecDeque};

use bollard::models::{EventMessage, EventMessageTypeEnum};

use super::describe;
use crate::engine::{Details, Event, Wanted};
use crate::model::{Description, RunState};

/// The most containers that are remembered. One past that is still made `Known`, at each of its events.
const MOST_CONTAINERS: usize = 50_000;

/// The events that bear on who a container is, or how it runs. Podman says `remove` for `destroy`.
pub const ACTIONS: [&str; 11] = [
    "kill",
    "create",
    "start",
    "rename",
    "pause",
    "unpause",
    "die",
    "destroy",
    "remove",
    "connect",
    "disconnect",
];

struct Container {
    description: Description,
    state: RunState,
    /// Whether the details that were last sent, if any, are out of date.
    stale: bool,
    queued: bool,
}

pub struct Roster {
    wanted: Wanted,
    containers: HashMap<String, Container>,
    /// While a listing is on its way: the containers of which events have told since, and which it may get wrong.
    overtaken: Option<HashSet<String>>,
    to_inspect: VecDeque<String>,
    inspecting: HashSet<String>,
    /// What is to be sent, in order.
    pub outbox: Vec<Event>,
}

impl Roster {
    pub fn new(wanted: Wanted) -> Self {
        Self {
            wanted,
            containers: HashMap::new(),
            overtaken: None,
            to_inspect: VecDeque::new(),
            inspecting: HashSet::new(),
            outbox: Vec::new(),
        }
    }

    /// Anything may have changed while the engine was away.
    pub fn reconnected(&mut self) {
        self.overtaken = None;
        self.inspecting.clear();
        self.containers.values_mut().for_each(|container| container.stale = true);
    }

    /// Takes in an event. One from the engine's history only names a container: the listing knows its state better.
    pub fn event(&mut self, message: EventMessage, from_history: bool) {
        let (Some(action), Some(actor)) = (message.action, message.actor) else { return };
        let mut attributes = actor.attributes.unwrap_or_default();
        if message.typ == Some(EventMessageTypeEnum::NETWORK) {
            // An inspection would only wait for the lock while a container starts, and the start brings its own.
            if let Some(id) = attributes.remove("container")
                && self
                    .containers
                    .get(&id)
                    .is_some_and(|container| container.state != RunState::Stopped)
            {
                self.outdate(&id);
            }
            return;
        }
        if message.typ != Some(EventMessageTypeEnum::CONTAINER)
            || !ACTIONS.contains(&action.as_str())
        {
            return;
        }
        let Some(mut description) =
            describe::from_event(&actor.id.unwrap_or_default(), &action, attributes)
        else {
            return;
        };
        let id = description.id.clone();
        if let Some(known) = self.containers.get(&id) {
            // Only the name can change, and an event hides the labels called `name` and `image`.
            let name = if from_history { known.description.name.clone() } else { description.name };
            description = Description { name, ..known.description.clone() };
        }
        self.know(description);

        if let Some(overtaken) = &mut self.overtaken {
            overtaken.insert(id.clone());
        }
        match action.as_str() {
            "destroy" | "remove" => return self.remove(id),
            _ if from_history => {}
            "start" => {
                self.outdate(&id);
                self.set_state(&id, RunState::Running);
            }
            // `docker stop` sends its signal, and thaws a paused container, before it says `stop`.
            "kill" => self.outbox.push(Event::Stopping { id: id.clone() }),
            "unpause" => self.set_state(&id, RunState::Running),
            "pause" => self.set_state(&id, RunState::Paused),
            "die" => self.set_state(&id, RunState::Stopped),
            _ => {}
        }
        self.queue(&id, true);
    }

    /// Marks the start of a listing, and gives the containers whose image is known already.
    pub fn listing_began(&mut self) -> HashSet<String> {
        self.overtaken = Some(HashSet::new());
        self.containers.keys().cloned().collect()
    }

    pub fn listed(&mut self, listing: Vec<(Description, RunState)>) {
        let overtaken = self.overtaken.take().unwrap_or_default();
        let present: HashSet<&String> =
            listing.iter().map(|(description, _)| &description.id).collect();
        let gone =
            self.containers.keys().filter(|id| !present.contains(id) && !overtaken.contains(*id));
        for id in gone.cloned().collect::<Vec<_>>() {
            self.remove(id);
        }
        for (mut description, state) in listing {
            let id = description.id.clone();
            if overtaken.contains(&id) {
                continue;
            }
            if let Some(known) = self.containers.get_mut(&id) {
                // A listing gives the image's id once its tag has moved on.
                description.image.clone_from(&known.description.image);
                known.stale |= known.state == RunState::Stopped && state != RunState::Stopped;
            }
            self.know(description);
            if self.containers.get(&id).is_none_or(|known| known.state != state) {
                self.set_state(&id, state);
            }
            self.queue(&id, state != RunState::Stopped);
        }
        self.outbox.push(Event::Listed);
    }

    /// The next container to inspect. Its result must be handed to [`Self::inspected`].
    pub fn next_inspection(&mut self) -> Option<String> {
        while let Some(id) = self.to_inspect.pop_front() {
            let Some(container) = self.containers.get_mut(&id) else { continue };
            container.queued = false;
            // One at a time for each container, so that an older answer never follows a newer one.
            if container.stale && self.inspecting.insert(id.clone()) {
                container.stale = false;
                return Some(id);
            }
        }
        None
    }

    /// After a failure, the container's next event or the next listing tries again.
    pub fn inspected(&mut self, id: String, found: Option<(Description, Details)>) {
        self.inspecting.remove(&id);
        self.queue(&id, true);
        let Some(container) = self.containers.get_mut(&id) else { return };
        let Some((description, details)) = found else { return container.stale = true };
        let name = container.description.name.clone();
        self.know(Description { id: id.clone(), name, ..description });
        self.outbox.push(Event::Detailed { id, details: Box::new(details) });
    }

    fn know(&mut self, description: Description) {
        let room = self.containers.len() < MOST_CONTAINERS;
        match self.containers.get_mut(&description.id) {
            Some(known) if known.description == description => return,
            Some(known) => known.description = description.clone(),
            None if room => {
                let new = Container {
                    description: description.clone(),
                    state: RunState::Stopped,
                    stale: true,
                    queued: false,
                };
                self.containers.insert(description.id.clone(), new);
            }
            None => {}
        }
        self.outbox.push(Event::Known(description));
    }

    fn set_state(&mut self, id: &str, state: RunState) {
        if let Some(container) = self.containers.get_mut(id) {
            container.state = state;
        }
        self.outbox.push(Event::State { id: id.into(), state });
    }

    fn remove(&mut self, id: String) {
        if self.containers.remove(&id).is_some_and(|container| container.queued) {
            self.to_inspect.retain(|queued| *queued != id);
        }
        self.outbox.push(Event::Removed { id });
    }

    fn outdate(&mut self, id: &str) {
        if let Some(container) = self.containers.get_mut(id) {
            container.stale = true;
        }
        self.queue(id, true);
    }

    fn queue(&mut self, id: &str, urgent: bool) {
        let Some(container) = self.containers.get_mut(id) else { return };
        if container.stale && !container.queued && (self.wanted)(&container.description) {
            container.queued = true;
            if urgent {
                self.to_inspect.push_front(id.into())
            } else {
                self.to_inspect.push_back(id.into())
            }
        }
    }
}

#[cfg(test)]
mod tests;
