//! Gives each recorded peer the profile that the replayed config has for it, which `@NAME` patterns match.

use std::collections::HashMap;

use sidecar_core::model::{Observation, Request, Subject};

/// The profile of each sandbox that is being replayed, by its name.
#[derive(Default)]
pub struct Peers(HashMap<String, String>);

impl Peers {
    pub fn add(&mut self, name: &str, profile: &str) {
        self.0.insert(name.into(), profile.into());
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// A peer that is not being replayed keeps its recorded profile.
    pub fn update(&self, observation: &mut Observation) {
        let (peer, profile) = match observation {
            Observation::Did { event, .. } | Observation::Hit { event, .. } => {
                let Subject::Destination { peer, peer_profile, .. } = &mut event.subject else {
                    return;
                };
                (peer, peer_profile)
            }
            Observation::Request(record) => {
                let Request { peer, peer_profile, .. } = &mut record.request;
                (peer, peer_profile)
            }
            _ => return,
        };
        if let Some(replayed) = peer.as_ref().and_then(|name| self.0.get(name)) {
            *profile = Some(replayed.clone());
        }
    }
}
