//! Pods under the real runsc. No package has gVisor's own shim, so containerd's drives it, as it does under Docker.

use std::any::Any;

use serde_json::{Value, json};
use sidecar_tests::*;

use super::cluster::{Cluster, IMAGE};
use super::pod;
use crate::conformance::{Kind, LIMITS, conform, status_of};
use crate::gvisor::session;

struct Sandboxed<'a> {
    cluster: &'a Cluster,
    settings: String,
}

fn sandboxed(name: &str, shared: &Scratch) -> Value {
    let mut pod = pod("agents", name, json!({"team": "sandboxed"}), shared);
    pod["spec"]["runtimeClassName"] = "gvisor".into();
    pod
}

impl<'a> Sandboxed<'a> {
    fn on(cluster: &'a Cluster) -> Self {
        let (version, metadata) = ("node.k8s.io/v1", json!({"name": "gvisor"}));
        cluster.create(
            &json!({"apiVersion": version, "kind": "RuntimeClass", "metadata": metadata, "handler": "runsc"}),
        );
        Self { cluster, settings: session(cluster.host.files()) }
    }
}

impl Kind for Sandboxed<'_> {
    fn means(&self) -> [&'static str; 2] {
        ["engine", "cgroup"]
    }

    fn config(&self) -> String {
        self.settings.clone() + &self.cluster.config_for("sandboxed", LIMITS)
    }

    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any> {
        self.cluster.create(&sandboxed(name, shared));
        Box::new(())
    }

    fn is_paused(&self, name: &str) -> Option<bool> {
        self.cluster.is_paused(name)
    }
}

#[test]
fn a_pod_under_gvisor_conforms_as_one_sandbox_and_is_found_again_after_a_kill() {
    let cluster = Cluster::start();
    let mut daemon = conform(&Sandboxed::on(&cluster), json!({"files": "reported"}));
    daemon.wait_for_record(
        json!({"kind": "exec", "path": "/bin/sleep", "sandbox": {"pod": {"name": "runaway"}}}),
    );

    daemon.restart();
    let shared = Scratch::new();
    let mut pair = sandboxed("pair", &shared);
    pair["spec"]["restartPolicy"] = "Always".into();
    let second = json!({"name": "second", "image": IMAGE, "imagePullPolicy": "Never"});
    pair["spec"]["containers"].as_array_mut().unwrap().push(second);
    cluster.create(&pair);
    let ready =
        ["wait", "--namespace=agents", "pod/pair", "--for=condition=Ready", "--timeout=60s"];
    cluster.kubectl(&ready).run().success();
    let first = status_of(&daemon, "agents/pair/main");
    daemon.run(&["kill", "agents/pair/main"]).success();
    wait_until("its next gVisor", || status_of(&daemon, "agents/pair/main")["id"] != first["id"]);
    let status = daemon.run(&["status", "--json"]).json();
    let of_pair =
        status["sandboxes"].as_array().unwrap().iter().filter(|one| one["pod"]["name"] == "pair");
    assert_eq!((of_pair.count(), &status["ready"]), (1, &json!(true)), "{status}");

    // runsc cannot clear up after a gVisor that has died while it was paused.
    daemon.run(&["pause", "agents/pair/main"]).success();
    let delete = |wait| {
        cluster
            .kubectl(&["delete", "--namespace=agents", "pod/pair", "--ignore-not-found", wait])
            .run()
    };
    delete("--wait=false").success();
    daemon.run(&["kill", "agents/pair/main"]).success();
    delete("--timeout=60s").success();
}
