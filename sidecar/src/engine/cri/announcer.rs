//! Tells of each container as containerd makes it, so that its first program can be held.
//!
//! CRI shows a container only as the kubelet starts it, and a listing can wait on another container's sync to disk. So
//! this has a subscription of its own, and asks containerd's store.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use tokio::time::sleep;

use super::grpc::{self, Answers};
use super::messages::{Envelope, Named, StatusRequest, StoredAnswer};
use super::{Cri, RUNTIME, describe};
use crate::engine::sender::EventSender;
use crate::engine::{EngineEvent, Error, within};

const RETRY: Duration = Duration::from_millis(500);
const TIME_TO_ANSWER: Duration = Duration::from_secs(2);
const STORE: &str = "containerd.services.containers.v1.Containers";

/// Reports no failure: the listings find what it misses, and say when the runtime is down.
pub async fn run(cri: Cri, mut events: EventSender) -> Infallible {
    loop {
        match follow(&cri, &mut events).await {
            Err(Error::Refused { status: grpc::UNIMPLEMENTED, .. }) => pending().await,
            _ => sleep(RETRY).await,
        }
    }
}

async fn follow(cri: &Cri, events: &mut EventSender) -> Result<(), Error> {
    let mut made: Answers<Envelope> = cri.subscribe(&["/containers/create"]).await?;
    while let Some(envelope) = made.next().await? {
        let id = envelope.container();
        match within(TIME_TO_ANSWER, announcement(cri, &id)).await {
            Ok(Some(event)) => events.send(event).await,
            Ok(None) => {}
            Err(error) => tracing::debug!("cannot announce the container {id}: {error}"),
        }
    }
    Ok(())
}

async fn announcement(cri: &Cri, id: &str) -> Result<Option<EngineEvent>, Error> {
    let answer: StoredAnswer = cri.ask(STORE, "Get", Named { id: id.into() }).await?;
    let Some((listed, status)) = describe::unlisted(id, answer.container.unwrap_or_default())
    else {
        return Ok(None);
    };
    let about = StatusRequest { id: listed.pod_sandbox_id.clone(), verbose: false };
    let pod = cri.ask(RUNTIME, "PodSandboxStatus", about).await?;
    let (container, _) = describe::container(&cri.socket, &listed, status, pod, None);
    // Nothing is held under a guest kernel.
    Ok(container.runtime.is_none().then_some(EngineEvent::Created {
        container,
        has_image_names: false,
        likely_image_names: Vec::new(),
    }))
}
