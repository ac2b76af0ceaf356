//! Docker, under runc and under gVisor.

use std::any::Any;

use serde_json::json;
use sidecar_tests::*;

use crate::conformance::{AGENT, Kind, LIMITS, assert_done_by, conform, status_of, whole};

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
fn what_an_engine_ran_stays_contained_and_can_be_killed_while_it_is_out_of_the_config() {
    let (engine, other) = (Engine::start(), Engine::start());
    let config = engine_table(&engine) + "[[profile]]\nname = 'agent'\nmatch = {}";
    let mut daemon = Daemon::new().config(&config).start();
    let _agents = ["ended", "paused"].map(|name| {
        let agent = engine.container(name).idle();
        status_of(&daemon, name);
        daemon.run(&["pause", name]).success();
        agent
    });
    engine.docker(&["kill", "ended"]).success();
    daemon.wait_for_record(json!({"kind": "sandbox", "event": "ended"}));
    let listed = |daemon: &Daemon| daemon.run(&["status", "--json"]).json()["sandboxes"].take();

    daemon.write_config(&engine_table(&other));
    daemon.restart();
    assert!(contains(&listed(&daemon)[0], &json!({"state": "stopped", "breaker": "open"})));
    assert!(daemon.run(&["status", "paused"]).success().contains("would run unwatched"));
    daemon.run(&["kill", "ended"]).expect_code(1);
    assert_done_by(&daemon.run(&["kill", "paused", "--json"]).json(), "engine");
    assert_eq!(engine.docker(&["wait", "paused"]).success(), "137");

    engine.docker(&["rm", "ended"]).success();
    daemon.write_config(&config);
    daemon.restart();
    assert_eq!(listed(&daemon), json!([]));
}
