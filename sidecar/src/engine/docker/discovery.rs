//! Follows the engine: subscribes, lists, inspects, notices when it is gone or hangs, and connects again.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use bollard::models::EventMessage;
use bollard::query_parameters::EventsOptions;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use jiff::{SignedDuration, Timestamp};
use sidecar_core::model::{Description, EngineKind, RunState};
use tokio::time::{Instant, sleep, sleep_until};

use super::Docker;
use super::client::Client;
use super::describe::{self, Layout};
use super::images::{Lookup, Names};
use super::roster::{ACTIONS, IMAGE_ACTIONS, Roster};
use crate::engine::sender::EventSender;
use crate::engine::{
    About, Details, EngineEvent, Error, Wanted, retry_while_out_of_descriptors, within,
};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
/// The engine silently drops events for a slow subscriber.
const LIST_EVERY: Duration = Duration::from_secs(15);
const TIME_TO_ANSWER: Duration = Duration::from_secs(15);
/// Podman runs a dozen programs to describe itself, and goes on when the caller gives up. On a busy host, asking
/// again sooner would pile those up.
const INFO_TIMEOUT: Duration = Duration::from_secs(120);
/// The event stream of a hung engine looks like that of a quiet one.
const PING_EVERY: Duration = Duration::from_secs(2);
const TIME_TO_PING: Duration = Duration::from_secs(2);
/// How long to wait for an image's names. The next listing asks again for a container that lacks them.
const IMAGE_TIMEOUT: Duration = Duration::from_secs(8);
const INSPECTIONS_AT_ONCE: usize = 16;
/// How far back the first subscription reaches, for containers that came and went while we started.
const LOOK_BACK: SignedDuration = SignedDuration::from_secs(2);

pub async fn run(docker: Docker, events: EventSender, wanted: Wanted) {
    let heard_until = Timestamp::now() - LOOK_BACK;
    let absence = docker.latest().absence;
    let heard_until = heard_until.checked_sub(absence).unwrap_or(heard_until);
    let (roster, kind) = (Roster::new(wanted), EngineKind::Docker);
    Follower { docker, events, roster, heard_until, kind }.keep_following().await;
}

struct Follower {
    docker: Docker,
    events: EventSender,
    roster: Roster,
    /// The time of the latest event, from which the next subscription resumes.
    heard_until: Timestamp,
    kind: EngineKind,
}

impl Follower {
    async fn keep_following(&mut self) {
        let mut retry = FIRST_RETRY;
        loop {
            let began = Instant::now();
            let Err(error) = self.follow().await;
            self.roster.outbox.push(EngineEvent::Down { why: error.to_string() });
            self.send().await;
            retry = if began.elapsed() > SLOWEST_RETRY {
                FIRST_RETRY
            } else {
                SLOWEST_RETRY.min(retry * 2)
            };
            sleep(retry).await;
        }
    }

    async fn send(&mut self) {
        for mut event in std::mem::take(&mut self.roster.outbox) {
            if let EngineEvent::Known(container)
            | EngineEvent::Introduced(container, _)
            | EngineEvent::Created { container, .. } = &mut event
            {
                (container.engine, container.address) =
                    (self.kind, Some(self.docker.address().into()));
            }
            self.events.send(event).await;
        }
    }

    /// Identifies containers that ran while nothing was subscribed, from the engine's history of 256 events.
    async fn catch_up(&mut self, client: &Client) {
        let now = Timestamp::now();
        let mut history =
            pin!(client.api.events(Some(subscription(self.heard_until.min(now), Some(now)))));
        let reading = async {
            while let Some(Ok(message)) = history.next().await {
                self.roster.event(message, true);
            }
        };
        let _ = tokio::time::timeout(TIME_TO_PING, reading).await;
        self.heard_until = now;
    }

    async fn follow(&mut self) -> Result<Infallible, Error> {
        let client = &self.docker.connect().await?;
        let info = within(INFO_TIMEOUT, client.info()).await?;
        // Only Podman answers this request, whichever kind of engine the settings name.
        let podman = within(INFO_TIMEOUT, async { Ok(client.podman().await) }).await?;
        let layout = Layout::of(&info);
        let layout = &if podman.is_some() { layout.under_podman(&info) } else { layout };
        self.docker.latest().root = layout.root.clone().filter(|_| !layout.is_podman);
        let has_late_events = podman.as_ref().is_some_and(|podman| podman.has_late_events);
        self.docker.latest().podman_folder = podman.map(|podman| podman.folder);
        let (kind, product) = if layout.is_podman {
            (EngineKind::Podman, "Podman")
        } else {
            (EngineKind::Docker, "Docker")
        };
        let name =
            format!("{product} {} at {}", info.server_version.unwrap_or_default(), client.host);
        self.roster
            .outbox
            .push(EngineEvent::Up(About { name, parents: vec![layout.default_parent()] }));
        self.kind = kind;
        self.roster.reconnected();
        self.roster.inspects_first = !layout.guest_runtimes.is_empty();

        // Podman ends a stream at its `until` without sending the history, so that comes with the subscription.
        if !layout.is_podman {
            self.catch_up(client).await;
        }

        // bollard does not report when a subscription is active, so the engine's history covers the time until then.
        let mut messages = pin!(client.api.events(Some(subscription(self.heard_until, None))));
        let mut hung = pin!(hangs(client));
        let mut listings = FuturesUnordered::new();
        let mut inspections = FuturesUnordered::new();
        let mut lookups = FuturesUnordered::new();
        let mut creations = FuturesUnordered::new();
        let mut sought = self.docker.0.sought.subscribe();
        let mut next_listing = Instant::now();
        loop {
            crate::panics::if_a_test_asks("discovery");
            self.send().await;
            while inspections.len() < INSPECTIONS_AT_ONCE
                && let Some(id) = self.roster.next_inspection()
            {
                inspections.push(inspect(client, layout, id));
            }
            while lookups.len() < INSPECTIONS_AT_ONCE
                && let Some(lookup) = self.roster.images.next_lookup()
            {
                lookups.push(look_up(client, lookup));
            }
            tokio::select! {
                biased;
                message = messages.next() => match message.map(|message| message.map_err(|error| client.explain(error))) {
                    Some(Ok(message)) => {
                        let time = message.time_nano.and_then(|time| Timestamp::from_nanosecond(time.into()).ok());
                        self.heard_until = time.map_or(self.heard_until, |time| time + SignedDuration::from_nanos(1));
                        self.roster.event(message, false);
                    }
                    Some(Err(error)) => return Err(error),
                    None => {
                        let why = "it ended the stream of events, as it does when it stops".into();
                        return Err(Error::Unreachable { at: client.host.clone(), why });
                    }
                },
                Ok(id) = sought.recv(), if has_late_events && creations.len() < INSPECTIONS_AT_ONCE => {
                    creations.push(creation(client, id));
                }
                Some(created) = creations.next() => created.into_iter().for_each(|it| self.roster.early_event(it)),
                Some((id, found)) = inspections.next() => self.roster.inspected(id, found),
                Some((lookup, names)) = lookups.next() => self.roster.looked_up(&lookup, names),
                Some((listing, images)) = listings.next() => {
                    self.roster.images.listed(images);
                    self.roster.listed(listing?);
                    next_listing = Instant::now() + LIST_EVERY;
                }
                () = self.docker.0.refresh.notified(), if listings.is_empty() => next_listing = Instant::now(),
                () = sleep_until(next_listing), if listings.is_empty() => {
                    let (known, with_images) = (self.roster.listing_began(), self.roster.images.begin_listing());
                    listings.push(list_all(client, known, with_images));
                }
                error = &mut hung => return Err(error),
            }
        }
    }
}

fn subscription(since: Timestamp, until: Option<Timestamp>) -> EventsOptions {
    let written = |time: Timestamp| format!("{}.{:09}", time.as_second(), time.subsec_nanosecond());
    let filter = |key: &str, values: &[&str]| {
        (key.into(), values.iter().map(|&value| value.into()).collect())
    };
    EventsOptions {
        since: Some(written(since)),
        until: until.map(written),
        filters: Some(HashMap::from([
            filter("type", &["container", "network", "image"]),
            filter("event", &[&ACTIONS[..], &IMAGE_ACTIONS].concat()),
        ])),
    }
}

/// Ends when the engine has missed two pings in a row. One miss may only mean that this process was held up.
async fn hangs(client: &Client) -> Error {
    loop {
        sleep(PING_EVERY).await;
        let ping = || {
            retry_while_out_of_descriptors(|| {
                within(TIME_TO_PING, client.answer(client.api.ping()))
            })
        };
        if ping().await.is_err()
            && let Err(error) = ping().await
        {
            return error;
        }
    }
}

async fn list_all(
    client: &Client,
    known: HashSet<String>,
    with_images: bool,
) -> (Result<Vec<(Description, RunState)>, Error>, Vec<Names>) {
    let images = async { if with_images { list_images(client).await } else { Vec::new() } };
    tokio::join!(list(client, known), images)
}

/// The names of every image. Empty if the engine does not answer.
pub async fn list_images(client: &Client) -> Vec<Names> {
    tokio::time::timeout(IMAGE_TIMEOUT, client.images()).await.ok().flatten().unwrap_or_default()
}

async fn creation(client: &Client, id: String) -> Option<EventMessage> {
    tokio::time::timeout(TIME_TO_PING, client.podman_creation(&id)).await.ok().flatten()
}

async fn look_up(client: &Client, lookup: Lookup) -> (Lookup, Option<Names>) {
    let names = tokio::time::timeout(IMAGE_TIMEOUT, client.image(&lookup.reference)).await;
    (lookup, names.ok().flatten())
}

/// Lists every container, with the image as it was asked for unless the container is `known` already.
pub async fn list(
    client: &Client,
    known: HashSet<String>,
) -> Result<Vec<(Description, RunState)>, Error> {
    let listed = retry_while_out_of_descriptors(|| within(TIME_TO_ANSWER, client.list())).await?;
    let mut listing: Vec<_> = listed.iter().filter_map(describe::from_listing).collect();
    drop(listed);
    let retagged = listing.iter_mut().map(|(description, _)| description);
    let retagged: Vec<_> =
        retagged.filter(|it| it.image.starts_with("sha256:") && !known.contains(&it.id)).collect();
    let mend =
        stream::iter(retagged).for_each_concurrent(INSPECTIONS_AT_ONCE, |description| async {
            let found = within(TIME_TO_PING, client.inspect(&description.id)).await;
            if let Some(image) = found.ok().and_then(|container| container.config?.image) {
                description.image = image;
            }
        });
    let _ = tokio::time::timeout(TIME_TO_ANSWER, mend).await;
    Ok(listing)
}

async fn inspect(
    client: &Client,
    layout: &Layout,
    id: String,
) -> (String, Option<(Description, Details)>) {
    let found = within(TIME_TO_ANSWER, async {
        let container = retry_while_out_of_descriptors(|| client.inspect(&id)).await?;
        let owner = match describe::network_owner(&container) {
            Some(owner) => client.inspect(owner).await.ok(),
            None => None,
        };
        let details = describe::details(&container, owner.as_ref().unwrap_or(&container), layout);
        let podmans = if layout.is_podman { client.podman_runtime(&id).await } else { None };
        let name = podmans.as_ref().or(details.runtime.as_ref());
        let runtime = name.and_then(|name| layout.runtime_called(name));
        let description = describe::from_inspection(&container);
        Ok(description.map(|description| (Description { runtime, ..description }, details)))
    });
    let found = found.await.unwrap_or_else(|error| {
        tracing::debug!("cannot inspect the container {id}: {error}");
        None
    });
    (id, found)
}
