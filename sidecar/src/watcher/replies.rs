//! The control calls that wait for an action to finish.

use std::collections::HashMap;

use tokio::sync::oneshot;

use crate::api::control::Reply;

/// Where each waiting call's answer goes, by the number of its request.
#[derive(Default)]
pub struct Replies {
    waiting: HashMap<u64, oneshot::Sender<Reply>>,
    last: u64,
}

impl Replies {
    /// Keeps `caller`, and returns its request's number.
    pub fn add(&mut self, caller: oneshot::Sender<Reply>) -> u64 {
        self.last += 1;
        self.waiting.insert(self.last, caller);
        self.last
    }

    /// Answers `request`, if someone made it.
    pub fn send(&mut self, request: Option<u64>, reply: Reply) {
        if let Some(caller) = request.and_then(|request| self.waiting.remove(&request)) {
            let _ = caller.send(reply);
        }
    }
}
