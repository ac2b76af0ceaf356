//! Docker, under runc and under gVisor.

use std::any::Any;

use sidecar_tests::*;

use crate::conformance::{AGENT, Kind, LIMITS, conform, whole};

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
