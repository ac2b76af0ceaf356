//! Merges the engine's events, listings and inspections, which overtake one another, into one orderly account.

use std::collections::{HashMap, HashSet, VecDeque};

use bollard::models::{EventMessage, EventMessageTypeEnum};

use super::describe;
use crate::engine::{Details, Event, Wanted};
use crate::model::{Description, RunState};

/// The most containers that are remembered. One past that is still made `Known`, at each of its events.
const MOST_CONTAINERS: usize = 50_000;

/// The events that bear on who a container is, or how it runs. Podman says `remove` for `destroy`, and `died`.
pub const ACTIONS: [&str; 12] = [
    "kill",
    "create",
    "start",
    "rename",
    "pause",
    "unpause",
    "die",
    "died",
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
    /// Whether a new container is inspected before anything is said of it. Only that tells its runtime, and rules
    /// that were meant for a workload must not be applied to gVisor's own processes.
    pub inspects_first: bool,
    /// What is yet to be said of the containers that wait for that.
    withheld: HashMap<String, Vec<Event>>,
    /// Those of them that the latest listing waits for.
    unlisted: HashSet<String>,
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
            inspects_first: false,
            withheld: HashMap::new(),
            unlisted: HashSet::new(),
            outbox: Vec::new(),
        }
    }

    /// Anything may have changed while the engine was away.
    pub fn reconnected(&mut self) {
        self.overtaken = None;
        self.inspecting.clear();
        self.unlisted.clear();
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
            "kill" => self.tell(&id, Event::Stopping { id: id.clone() }),
            "unpause" => self.set_state(&id, RunState::Running),
            "pause" => self.set_state(&id, RunState::Paused),
            "die" | "died" => self.set_state(&id, RunState::Stopped),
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
                description.runtime = known.description.runtime;
                known.stale |= known.state == RunState::Stopped && state != RunState::Stopped;
            }
            self.know(description);
            if self.containers.get(&id).is_none_or(|known| known.state != state) {
                self.set_state(&id, state);
            }
            self.queue(&id, state != RunState::Stopped);
        }
        self.unlisted = self.withheld.keys().cloned().collect();
        self.outbox.extend(self.unlisted.is_empty().then_some(Event::Listed));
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
        let Some((description, details)) = found else {
            container.stale = true;
            return self.release(&id, None);
        };
        let name = container.description.name.clone();
        self.know(Description { id: id.clone(), name, ..description });
        self.release(&id, Some(Box::new(details)));
    }

    fn tell(&mut self, id: &str, event: Event) {
        self.withheld.get_mut(id).unwrap_or(&mut self.outbox).push(event);
    }

    /// Sends `details`, and around them what has been withheld of a container.
    fn release(&mut self, id: &str, details: Option<Box<Details>>) {
        let withheld = self.withheld.remove(id).unwrap_or_default().into_iter();
        let (mut known, rest): (Vec<_>, Vec<_>) =
            withheld.partition(|event| matches!(event, Event::Known(_)));
        // What it has done already is judged as soon as it is known, so its folders must be known with it.
        let first = match (known.pop(), details) {
            (Some(Event::Known(container)), Some(details)) => {
                Some(Event::Introduced(container, details))
            }
            (known, details) => {
                known.or(details.map(|details| Event::Detailed { id: id.into(), details }))
            }
        };
        self.outbox.extend(first.into_iter().chain(rest));
        if self.unlisted.remove(id) && self.unlisted.is_empty() {
            self.outbox.push(Event::Listed);
        }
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
                self.withheld
                    .extend(self.inspects_first.then(|| (description.id.clone(), Vec::new())));
            }
            None => {}
        }
        self.tell(&description.id.clone(), Event::Known(description));
    }

    fn set_state(&mut self, id: &str, state: RunState) {
        if let Some(container) = self.containers.get_mut(id) {
            container.state = state;
        }
        self.tell(id, Event::State { id: id.into(), state });
    }

    fn remove(&mut self, id: String) {
        if self.containers.remove(&id).is_some_and(|container| container.queued) {
            self.to_inspect.retain(|queued| *queued != id);
        }
        self.release(&id, None);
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
        let is_wanted = || self.withheld.contains_key(id) || (self.wanted)(&container.description);
        if container.stale && !container.queued && is_wanted() {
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
