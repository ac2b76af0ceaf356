//! The image, run by the Compose file beside an agent.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::{check, file, packaged};

/// The Compose file's services on a private engine, but for Grafana.
struct Stack {
    engine: Engine,
    changes: String,
}

impl Stack {
    /// No registry is asked, so this machine's Prometheus and Alertmanager run in the test image.
    fn new() -> Self {
        let engine = Engine::start();
        engine.docker(&["load", "--input", &packaged("image.tar")]).success();
        let stand_in = |program: &str| {
            let volumes = ["/usr", "/lib", "/lib64"].map(|folder| format!("{folder}:{folder}:ro"));
            json!({"image": Engine::IMAGE, "entrypoint": [program], "volumes": volumes})
        };
        let services = json!({
            "prometheus": stand_in("/usr/bin/prometheus"),
            "alertmanager": stand_in("/usr/bin/prometheus-alertmanager"),
        });
        // As systemd would have, but in the engine's own mounts, so that the pins end with it.
        let dockerd = fs::read_to_string(engine.files().join("pid")).unwrap();
        let mut mount = engine.files().command("nsenter");
        mount
            .args([
                "--mount",
                "--target",
                dockerd.trim(),
                "mount",
                "-t",
                "bpf",
                "none",
                "/sys/fs/bpf",
            ])
            .run()
            .success();
        let changes = json!({"services": services});
        let changes = engine.files().write("changes.json", changes.to_string());
        Self { engine, changes }
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut compose = self.engine.files().command("docker-compose");
        compose
            .arg("--file")
            .arg(file("deploy/compose.yaml"))
            .args(["--file", &self.changes])
            .args(arguments);
        compose.env_remove("DOCKER_CONTEXT").envs([
            ("DOCKER_HOST", self.engine.host()),
            ("DOCKER_CONFIG", self.engine.files().join("client")),
            ("DOCKER_SOCKET", self.engine.socket()),
            ("DOCKER_ROOT", self.engine.files().join("data")),
            ("AGENT_IMAGE", Engine::IMAGE.into()),
        ]);
        compose
    }

    fn exec(&self, service: &str, command: &[&str]) -> Output {
        self.engine.docker(&[&["exec", &format!("sidecar-{service}-1")], command].concat())
    }

    fn inspect(&self, service: &str, format: &str) -> String {
        self.engine
            .docker(&["inspect", "--format", format, &format!("sidecar-{service}-1")])
            .success()
    }

    /// What a published port answers, or `null`.
    fn get(&self, url: &str) -> Value {
        let answer = self.engine.command("curl").args(["--silent", "--noproxy", "*", url]).run();
        serde_json::from_str(&answer.stdout).unwrap_or_default()
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.command(&["logs", "--tail", "10"]).run().stdout);
        }
    }
}

#[test]
fn the_image_pauses_the_agent_beside_it_and_the_agent_cannot_reach_it() {
    let stack = Stack::new();
    let services = stack.command(&["config", "--format", "json"]).run().expect_code(0).json();
    for volume in services["services"]["grafana"]["volumes"].as_array().unwrap() {
        assert!(
            volume["type"] != "bind" || fs::exists(volume["source"].as_str().unwrap()).unwrap()
        );
    }
    stack
        .command(&["up", "--detach", "--pull", "never", "agent", "prometheus", "alertmanager"])
        .run()
        .success();

    let report = stack.exec("sidecar", &["sidecar", "doctor", "--json"]).expect_code(0).json();
    for name in ["capabilities", "engine", "daemon", "pins", "pause"] {
        assert_eq!(check(&report, name)["verdict"], "ok", "{report:#}");
    }

    let address =
        stack.inspect("sidecar", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}");
    let reach = ["timeout", "1", "workload", "tcp", &format!("{address}:9746")];
    assert_eq!(stack.exec("prometheus", &["workload", "tcp", reach[4]]).code, 0);
    assert_ne!(stack.exec("agent", &reach).code, 0);

    stack.exec("agent", &["touch", "/etc/shadow"]);
    wait_until("the agent to be paused", || {
        stack.inspect("agent", "{{.State.Status}}") == "paused"
    });
    // The sink's name was looked up by a static binary with no files beside it.
    let firing = || stack.get("http://127.0.0.1:9093/api/v2/alerts?filter=rule%3Dshadow");
    wait_until("Alertmanager to have the alert", || {
        firing()[0]["labels"]["sandbox"] == "sidecar-agent-1"
    });
    let rules = wait_for("Prometheus", || {
        let targets = stack.get("http://127.0.0.1:9090/api/v1/targets");
        (targets["data"]["activeTargets"][0]["scrapeUrl"] == "http://sidecar:9746/metrics")
            .then(|| stack.get("http://127.0.0.1:9090/api/v1/rules"))
    });
    assert!(rules.to_string().contains("SidecarSandboxContained"), "{rules}");

    stack.engine.docker(&["restart", "sidecar-sidecar-1"]).success();
    wait_until("its return", || stack.exec("sidecar", &["sidecar", "status", "--ready"]).code == 0);
    stack.exec("sidecar", &["sidecar", "resume", "sidecar-agent-1"]).success();
    assert_eq!(stack.inspect("agent", "{{.State.Status}}"), "running");
}

#[test]
fn a_container_that_is_handed_the_control_socket_is_refused() {
    let engine = Engine::start();
    engine.docker(&["load", "--input", &packaged("image.tar")]).success();
    let daemon = Daemon::new().engine(&engine).args(&["--all"]).start();
    let victim = engine.container("victim").idle();
    for (user, refusal) in [("0", "a sandbox may not control"), ("65534", "only root may")] {
        let agent =
            engine.container(&format!("agent-{user}")).image("sidecar").flags(&["--user", user]);
        let asked = agent
            .volume(daemon.state_dir().to_str().unwrap(), "/var/lib/sidecar")
            .run(&["pause", "victim"]);
        assert!(asked.expect_code(1).stderr.contains(refusal));
    }
    assert_eq!(victim.state(), "running");
    assert!(daemon.records(json!({"kind": "response"})).is_empty());
}
