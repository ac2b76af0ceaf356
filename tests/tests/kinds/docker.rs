//! Docker, under runc and under gVisor.

use std::any::Any;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::conformance::{AGENT, Kind, LIMITS, conform, status_of, whole};

pub struct Docker {
    pub engine: Engine,
    pub runtime: &'static str,
    /// The config's `[daemon]` table.
    pub settings: String,
}

pub fn engine_table(engine: &Engine) -> String {
    format!("[[engine]]\nkind = 'docker'\nsocket = '{}'\n", engine.socket())
}

impl Kind for Docker {
    fn means(&self) -> [&'static str; 2] {
        ["engine", if self.runtime == "runc" { "engine" } else { "cgroup" }]
    }

    fn config(&self) -> String {
        let profile = format!("[[profile]]\nname = 'agent'\nmatch = {{}}\n{LIMITS}");
        format!("{}\n{}{profile}", self.settings, engine_table(&self.engine))
    }

    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any> {
        let plan = self.engine.container(name).flags(&["--runtime", self.runtime]);
        let plan = plan.volume(&shared.join(""), "/shared");
        Box::new(plan.start(&["sh", "-c", AGENT, &format!("/shared/{name}")]))
    }

    fn is_paused(&self, name: &str) -> Option<bool> {
        Some(
            self.engine.docker(&["inspect", "--format", "{{.State.Paused}}", name]).success()
                == "true",
        )
    }
}

#[test]
fn docker_conforms() {
    conform(&Docker { engine: Engine::start(), runtime: "runc", settings: String::new() }, whole());
}

#[test]
fn a_stopped_container_stays_contained_while_its_engine_is_out_of_the_config() {
    let (engine, other) = (Engine::start(), Engine::start());
    let mut daemon = Daemon::new().config(&engine_table(&engine)).args(&["--all"]).start();
    let agent = engine.container("agent").idle();
    status_of(&daemon, "agent");
    daemon.run(&["pause", "agent"]).success();
    engine.docker(&["kill", "agent"]).success();
    daemon.wait_for_record(json!({"kind": "sandbox", "event": "ended"}));
    let mut listed_with = |engine| {
        daemon.write_config(&engine_table(engine));
        daemon.restart();
        let status = daemon.run(&["status", "--json"]).json();
        status["sandboxes"].as_array().unwrap().clone()
    };
    assert!(contains(&listed_with(&other)[0], &json!({"state": "stopped", "breaker": "open"})));
    engine.docker(&["rm", &agent.id]).success();
    assert_eq!(listed_with(&engine), [] as [Value; 0]);
}
