//! The conformance test, against the guest's engines. It runs a daemon of its own, which it can crash.

use std::any::Any;

use serde_json::json;
use sidecar_tests::*;

use crate::conformance::{AGENT, Kind, LIMITS, conform};
use crate::engines::{IMAGE, SystemEngine};
use crate::unit::purge;

impl Kind for SystemEngine {
    fn config(&self) -> String {
        format!("{}[[profile]]\nname = 'agent'\nmatch = {{}}\n{LIMITS}", self.table())
    }

    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any> {
        let flags = format!("--detach --volume {}:/shared", shared.join(""));
        let words = format!("{flags} {IMAGE} sh -c '{AGENT}' /shared/{name}");
        Box::new(self.run(name, &words).success())
    }

    fn is_paused(&self, name: &str) -> Option<bool> {
        Some(self.state(name) == "paused")
    }
}

fn conform_on_the_lsm_tier(engine: &SystemEngine) {
    purge();
    conform(engine, json!({"files": "refused", "programs": "refused", "network": "refused"}));
}

#[test]
fn docker_conforms() {
    conform_on_the_lsm_tier(&SystemEngine::docker());
}

#[test]
fn podman_conforms() {
    conform_on_the_lsm_tier(&SystemEngine::podman());
}

#[test]
fn rootless_podman_conforms() {
    conform_on_the_lsm_tier(&SystemEngine::rootless_podman());
}
