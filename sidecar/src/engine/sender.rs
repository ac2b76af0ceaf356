//! How a discovery task sends its events, and when it ends.

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use super::EngineEvent;

/// Runs the endless `task` until the receiver of `events` is dropped.
pub fn run_until_closed<F: Future<Output = ()> + Send + 'static>(
    events: mpsc::Sender<EngineEvent>,
    task: impl FnOnce(EventSender) -> F,
) -> BoxFuture<'static, ()> {
    let task = task(EventSender { events: events.clone(), down: None });
    Box::pin(async move {
        tokio::select! {
            () = events.closed() => {}
            () = task => {}
        }
    })
}

#[derive(Clone)]
pub struct EventSender {
    events: mpsc::Sender<EngineEvent>,
    /// The reason in the last `Down` event, until the next `Up`.
    down: Option<String>,
}

impl EventSender {
    /// Waits while the channel is full. A `Down` that repeats the last one is not sent.
    pub async fn send(&mut self, event: EngineEvent) {
        match &event {
            EngineEvent::Up(_) => self.down = None,
            EngineEvent::Down { why } if self.down.as_ref() == Some(why) => return,
            EngineEvent::Down { why } => self.down = Some(why.clone()),
            _ => {}
        }
        // This fails only once the receiver is gone, which ends the task.
        let _ = self.events.send(event).await;
    }
}
