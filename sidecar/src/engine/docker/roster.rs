//! Merges the engine's events, listings and inspections, which arrive out of order, into one ordered stream.

use std::collections::{HashMap, HashSet, VecDeque};

use bollard::models::{EventMessage, EventMessageTypeEnum};
use sidecar_core::model::{Description, RunState};

use super::describe;
use super::images::{Images, Lookup, Names};
use crate::engine::{Details, EngineEvent, Wanted};

/// The most containers that are remembered. Any further container is sent as `Known` at each of its events.
const MAX_CONTAINERS: usize = 50_000;

/// The events that change a container's identity or state. Podman says `remove` for `destroy`, and `died`.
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

/// The events that change what an image is called. Podman also says `remove`.
pub const IMAGE_ACTIONS: [&str; 8] =
    ["tag", "untag", "pull", "import", "load", "loadfromarchive", "build", "delete"];

/// The events held back for a new container, and what they wait for.
struct Withheld {
    description: Description,
    details: Option<Box<Details>>,
    later: Vec<EngineEvent>,
    awaits_inspection: bool,
    awaits_image: bool,
}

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
    /// While a listing is in flight: the containers that have had events since, for which it may be outdated.
    overtaken: Option<HashSet<String>>,
    to_inspect: VecDeque<String>,
    inspecting: HashSet<String>,
    /// Whether a new container is inspected before it is sent as `Known`. Only an inspection gives its runtime, and
    /// rules meant for a workload must not be applied to gVisor's own processes.
    pub inspects_first: bool,
    pub images: Images,
    /// The containers that wait for their first inspection, or for their image's names.
    withheld: HashMap<String, Withheld>,
    /// The withheld containers that must be sent before the latest listing counts as complete.
    unlisted: HashSet<String>,
    /// What is to be sent, in order.
    pub outbox: Vec<EngineEvent>,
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
            images: Images::default(),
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
        self.images.reconnected();
        self.containers.values_mut().for_each(|container| container.stale = true);
    }

    /// Handles an event. One from the engine's history only identifies a container, since the listing's state is newer.
    pub fn event(&mut self, message: EventMessage, from_history: bool) {
        let (Some(action), Some(actor)) = (message.action, message.actor) else { return };
        let mut attributes = actor.attributes.unwrap_or_default();
        if message.typ == Some(EventMessageTypeEnum::IMAGE) {
            self.images.changed();
            // The listing that follows the history has newer names.
            if let Some(image) = actor.id.filter(|_| !from_history) {
                self.image_event(&action, &image, attributes.remove("name"));
            }
            return;
        }
        if message.typ == Some(EventMessageTypeEnum::NETWORK) {
            // While a container starts, an inspection would only wait for its lock, and the start triggers one anyway.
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
            self.know(description);
        } else {
            let image = description.image.clone();
            self.discover(description, &image);
        }

        if let Some(overtaken) = &mut self.overtaken {
            overtaken.insert(id.clone());
        }
        match action.as_str() {
            "destroy" | "remove" => return self.remove(id),
            _ if from_history => {}
            // The container may start before the engine answers, so the daemon must be able to hold its first program.
            "create" => {
                self.outbox.extend(self.withheld.get(&id).map(|withheld| EngineEvent::Created {
                    container: withheld.description.clone(),
                    has_image_names: !withheld.awaits_image,
                    likely_image_names:
                        self.images.last_known(&withheld.description.image).to_vec(),
                }))
            }
            "start" => {
                self.outdate(&id);
                self.set_state(&id, RunState::Running);
            }
            // `docker stop` sends its signal, and thaws a paused container, before it says `stop`.
            "kill" => self.tell(&id, EngineEvent::Stopping { id: id.clone() }),
            "unpause" => self.set_state(&id, RunState::Running),
            "pause" => self.set_state(&id, RunState::Paused),
            "die" | "died" => self.set_state(&id, RunState::Stopped),
            _ => {}
        }
        self.queue(&id, true);
    }

    /// Handles an event that may have added a name to `image`, which is an id or a name.
    fn image_event(&mut self, action: &str, image: &str, name: Option<String>) {
        if matches!(action, "untag" | "delete" | "remove") {
            return;
        }
        // Docker reports the id and the full tag, so a container that starts at once gets its rules. Podman reports the
        // tag as it was typed, and a pull or a load does not report both.
        if let Some(tag) = name.filter(|_| action == "tag" && image.starts_with("sha256:")) {
            self.images.tagged(image, &tag);
            self.share_names(&[tag, image.into()]);
        }
        self.images.refresh(image);
    }

    /// Gives an image's `names`, of which the last is its id, to all of its containers.
    fn share_names(&mut self, names: &[String]) {
        let Some(image) = names.last() else { return };
        let all = self.containers.values().map(|container| &container.description);
        let lacking = all.filter(|it| {
            it.image_id() == Some(image) && names.iter().any(|name| !it.image_names.contains(name))
        });
        for mut description in lacking.cloned().collect::<Vec<_>>() {
            let id = description.id.clone();
            name_image(&mut description, names);
            self.know(description);
            self.queue(&id, true);
        }
    }

    /// Handles an event that was fetched ahead of the stream, unless its container has become known meanwhile.
    pub fn early_event(&mut self, message: EventMessage) {
        let id = message.actor.as_ref().and_then(|actor| actor.id.as_ref());
        if id.is_some_and(|id| !self.containers.contains_key(id)) {
            self.event(message, false);
        }
    }

    /// Marks the start of a listing, and returns the containers whose image is known already.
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
            let image = description.image_names.pop().unwrap_or_else(|| description.image.clone());
            if let Some(known) = self.containers.get_mut(&id) {
                // A listing gives the image's id once its tag has moved on.
                description.image.clone_from(&known.description.image);
                description.image_names.clone_from(&known.description.image_names);
                description.runtime = known.description.runtime;
                known.stale |= known.state == RunState::Stopped && state != RunState::Stopped;
                match self.images.get(&image) {
                    Some(names) => name_image(&mut description, &names),
                    None if image.is_empty() || description.image_id() == Some(&image) => {}
                    None => self.images.ask(&image, &id),
                }
                self.know(description);
            } else {
                self.discover(description, &image);
            }
            if self.containers.get(&id).is_none_or(|known| known.state != state) {
                self.set_state(&id, state);
            }
            self.queue(&id, state != RunState::Stopped);
        }
        self.unlisted = self.withheld.keys().cloned().collect();
        self.outbox.extend(self.unlisted.is_empty().then_some(EngineEvent::Listed));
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
        let details = match found {
            Some((description, details)) => {
                let Description { name, image_names, .. } = container.description.clone();
                self.know(Description { id: id.clone(), name, image_names, ..description });
                Some(Box::new(details))
            }
            None => {
                container.stale = true;
                None
            }
        };
        match self.withheld.get_mut(&id) {
            Some(withheld) => (withheld.details, withheld.awaits_inspection) = (details, false),
            None => self
                .outbox
                .extend(details.map(|details| EngineEvent::Detailed { id: id.clone(), details })),
        }
        self.release(&id);
    }

    /// Handles the answer to an image lookup. After a failure, the next listing tries again.
    pub fn looked_up(&mut self, lookup: &Lookup, names: Option<Names>) {
        for id in self.images.answered(lookup, names.clone()) {
            let names = names.as_deref().unwrap_or_default();
            if let Some(mut description) = self.containers.get(&id).map(|it| it.description.clone())
            {
                name_image(&mut description, names);
                self.know(description);
            }
            // The container may have been removed meanwhile, but its events must still be evaluated.
            if let Some(withheld) = self.withheld.get_mut(&id) {
                name_image(&mut withheld.description, names);
                withheld.awaits_image = false;
            }
            self.release(&id);
            if !names.is_empty() {
                self.queue(&id, true);
            }
        }
        self.share_names(names.as_deref().unwrap_or_default());
    }

    fn tell(&mut self, id: &str, event: EngineEvent) {
        self.withheld.get_mut(id).map_or(&mut self.outbox, |it| &mut it.later).push(event);
    }

    /// Sends a container's withheld events, if it waits for nothing more.
    fn release(&mut self, id: &str) {
        let waits = self.withheld.get(id).is_none_or(|it| it.awaits_inspection || it.awaits_image);
        let released = if waits { None } else { self.withheld.remove(id) };
        let Some(Withheld { description, details, later, .. }) = released else { return };
        // A container's earlier events are evaluated as soon as it is known, so its folders must be sent with it.
        self.outbox.push(match details {
            Some(details) => EngineEvent::Introduced(description, details),
            None => EngineEvent::Known(description),
        });
        self.outbox.extend(later);
        if self.unlisted.remove(id) && self.unlisted.is_empty() {
            self.outbox.push(EngineEvent::Listed);
        }
    }

    /// Adds a new container, whose image has the name or id `image`.
    fn discover(&mut self, mut description: Description, image: &str) {
        let (id, names) = (description.id.clone(), self.images.get(image));
        name_image(&mut description, names.as_deref().unwrap_or_default());
        if self.containers.len() >= MAX_CONTAINERS {
            return self.tell(&id, EngineEvent::Known(description));
        }
        let new = Container {
            description: description.clone(),
            state: RunState::Stopped,
            stale: true,
            queued: false,
        };
        self.containers.insert(id.clone(), new);
        let (awaits_inspection, awaits_image) =
            (self.inspects_first, names.is_none() && !image.is_empty());
        if awaits_image {
            self.images.ask(image, &id);
        }
        let withheld = Withheld {
            description,
            details: None,
            later: Vec::new(),
            awaits_inspection,
            awaits_image,
        };
        self.withheld.entry(id.clone()).or_insert(withheld);
        self.release(&id);
    }

    /// Updates a known container, whose description may have changed.
    fn know(&mut self, description: Description) {
        let known = self.containers.get_mut(&description.id);
        let Some(known) = known.filter(|known| known.description != description) else { return };
        known.description = description.clone();
        match self.withheld.get_mut(&description.id) {
            Some(withheld) => withheld.description = description,
            None => self.outbox.push(EngineEvent::Known(description)),
        }
    }

    fn set_state(&mut self, id: &str, state: RunState) {
        if let Some(container) = self.containers.get_mut(id) {
            container.state = state;
        }
        self.tell(id, EngineEvent::State { id: id.into(), state });
    }

    fn remove(&mut self, id: String) {
        if self.containers.remove(&id).is_some_and(|container| container.queued) {
            self.to_inspect.retain(|queued| *queued != id);
        }
        self.tell(&id, EngineEvent::Removed { id: id.clone() });
        self.withheld.entry(id.clone()).and_modify(|withheld| withheld.awaits_inspection = false);
        self.release(&id);
    }

    fn outdate(&mut self, id: &str) {
        if let Some(container) = self.containers.get_mut(id) {
            container.stale = true;
        }
        self.queue(id, true);
    }

    fn queue(&mut self, id: &str, urgent: bool) {
        let Some(container) = self.containers.get_mut(id) else { return };
        let is_awaited = self.withheld.get(id).is_some_and(|withheld| withheld.awaits_inspection);
        let is_wanted = || is_awaited || (self.wanted)(&container.description);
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

/// Adds `names`, dropping those of any other image. A name that the image has lost is kept, so the profile stays too.
fn name_image(container: &mut Description, names: &[String]) {
    if names.last().is_some_and(|id| container.image_id() != Some(id)) {
        container.image_names.clear();
    }
    container.add_image_names(names.iter().cloned());
}

#[cfg(test)]
mod tests;
