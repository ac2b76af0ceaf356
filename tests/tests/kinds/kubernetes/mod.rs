//! Pods on a real node. A cluster is slow to start, so each test takes one through several things.

mod cluster;
mod dns;
mod fleet;
mod gvisor;

use std::any::Any;
use std::fs;

use cluster::{Cluster, IMAGE, NODE};
use serde_json::{Value, json};
use sidecar_tests::*;

use crate::conformance::{AGENT, Kind, LIMITS, beats, conform, status_of, wait_for_beats, whole};

fn pod(namespace: &str, name: &str, labels: Value, shared: &Scratch) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": labels},
        "spec": {
            "nodeName": NODE,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "volumes": [{"name": "shared", "hostPath": {"path": shared.path()}}],
            "containers": [{
                "name": "main",
                "image": IMAGE,
                "imagePullPolicy": "Never",
                "command": ["sh", "-c", AGENT, format!("/shared/{name}")],
                "resources": {"limits": {"memory": "512Mi"}},
                "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
            }],
        },
    })
}

impl Cluster {
    fn config_for(&self, team: &str, more: &str) -> String {
        format!(
            "[[engine]]\nkind = 'cri'\nsocket = '{}'\n[[profile]]\nname = 'agent'\n\
             match = {{ namespaces = 'agents', labels = {{ team = '{team}' }}, images = 'agent' }}\n{more}",
            self.socket()
        )
    }
}

impl Kind for Cluster {
    fn config(&self) -> String {
        self.config_for("conforming", LIMITS)
    }

    fn start(&self, name: &str, shared: &Scratch) -> Box<dyn Any> {
        self.create(&pod("agents", name, json!({"team": "conforming"}), shared));
        Box::new(())
    }

    fn is_paused(&self, _: &str) -> Option<bool> {
        Some(self.ctr(&["tasks", "list"]).success().contains("PAUSED"))
    }
}

#[test]
fn kubernetes_conforms_keeps_a_pause_through_restarts_and_runs_the_daemon_set() {
    let cluster = Cluster::start();
    conform(&cluster, whole());
    let shared = Scratch::new();
    a_liveness_restart_does_not_undo_a_pause(&cluster, &shared);
    the_daemon_set_starts_warm_and_contains_a_pod(&cluster, &shared);
}

#[test]
fn pods_wait_for_their_snapshots_though_a_slow_disk_keeps_them_from_the_runtimes_list() {
    let cluster = Cluster::start();
    let config = cluster.config_for("slow", "snapshot = { exclude = '*.beats' }");
    let (daemon, _slow) = (Daemon::new().config(&config).start(), cluster.slow_the_disk());
    for name in ["first", "second", "third"] {
        let shared = Scratch::new();
        shared.write(&format!("{name}.first"), "work");
        cluster.create(&pod("agents", name, json!({"team": "slow"}), &shared));
        let sandbox = json!({"name": format!("agents/{name}/main")});
        let saved = daemon.wait_for_record(json!({"kind": "snapshot", "sandbox": sandbox}));
        assert!(saved["state"] == "complete" && saved["late"] != true, "{saved}");
        assert_eq!(saved["bytes"], 4);
    }
}

#[test]
fn a_pod_pinned_by_digest_is_matched_by_any_name_of_its_image() {
    let (cluster, shared) = (Cluster::start(), Scratch::new());
    let listing = cluster.ctr(&["images", "list", &format!("name=={IMAGE}")]).success();
    let digest = listing.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap();
    let pinned = format!("registry.test/team/coder@{digest}");
    for name in [&pinned[..], "registry.test/team/tester:2"] {
        cluster.ctr(&["images", "tag", IMAGE, name]).success();
    }
    let rule = "rule = [{ name = 'secret', open = '/etc/passwd', deny = true }]";
    for (team, images) in [("digest", "registry.test/team/coder"), ("tag", "*/tester:2")] {
        let config = cluster.config_for(team, rule);
        let config = config.replace("images = 'agent'", &format!("images = '{images}'"));
        let daemon = Daemon::new().config(&config).start();
        let mut reader = pod("agents", team, json!({"team": team}), &shared);
        let main = &mut reader["spec"]["containers"][0];
        (main["image"], main["command"]) =
            (json!(pinned), json!(["workload", "read", "/etc/passwd"]));
        cluster.create(&reader);
        let hit = daemon.wait_for_record(json!({"rule": "secret"}));
        assert!(hit["enforcement"] != "reported" && hit["sandbox"]["pod"]["name"] == team, "{hit}");
    }
}

fn a_liveness_restart_does_not_undo_a_pause(cluster: &Cluster, shared: &Scratch) {
    let daemon = Daemon::new().config(&cluster.config_for("probed", "")).start();
    let labels = json!({"team": "probed"});
    cluster.create(&pod("default", "stranger", labels.clone(), shared));
    let mut probed = pod("agents", "probed", labels, shared);
    probed["spec"]["restartPolicy"] = "Always".into();
    let main = &mut probed["spec"]["containers"][0];
    main["command"][2] = format!("httpd -h /etc; {AGENT}").into();
    let page = json!({"path": "/group", "port": 80});
    main["livenessProbe"] = json!({"httpGet": page, "initialDelaySeconds": 5, "periodSeconds": 1, "failureThreshold": 3});
    cluster.create(&probed);
    wait_for_beats(shared, "probed");
    let first = status_of(&daemon, "probed");
    let place = json!({"name": "agents/probed/main", "pod": {"namespace": "agents", "name": "probed", "container": "main"}});
    assert!(contains(&first, &place), "{first}");
    let labels = [("namespace", "agents"), ("pod", "probed"), ("container", "main")];
    assert_eq!(daemon.metrics().sum("sidecar_sandbox_pod_info", &labels), Some(1.0));

    daemon.run(&["pause", "agents/probed/main"]).success();
    let again =
        daemon.wait_for_record(json!({"action": "pause", "outcome": "done", "by": "sidecar"}));
    assert!(
        again["sandbox"]["id"] != first["id"] && contains(&again["sandbox"], &place),
        "{again}"
    );
    let before = beats(shared, "probed");
    wait_for_beats(shared, "stranger");
    assert_eq!(beats(shared, "probed"), before);

    daemon.run(&["resume", "agents/probed/main"]).success();
    wait_for_beats(shared, "probed");
    assert_eq!(daemon.records(json!({"sandbox": {"pod": {"name": "stranger"}}})), [] as [Value; 0]);
    cluster
        .kubectl(&["delete", "pod", "--namespace=agents", "--all", "--wait=false"])
        .run()
        .success();
}

/// No DaemonSet controller runs, so the DaemonSet's template is made a pod here. Its image is the test's, with the debug build
/// and the host's libraries mounted in it.
fn the_daemon_set_starts_warm_and_contains_a_pod(cluster: &Cluster, shared: &Scratch) {
    let (elsewhere, _controller) = (Daemon::new(), cluster.count_quotas());
    elsewhere.run(&["run", "--", "sh", "-c", "sleep 0.1"]).success();
    let manifests = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/kubernetes");
    for file in fs::read_dir(manifests).unwrap().flatten() {
        shared
            .write(&format!("base/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    shared.write("base/baselines.jsonl", elsewhere.run(&["baseline", "export"]).success());
    let config = fs::read_to_string(shared.join("base/sidecar.toml")).unwrap();
    shared.write("base/sidecar.toml", config + fleet::SINK);
    let servers = fleet::serve(cluster, shared);
    cluster.kubectl(&["apply", "--kustomize", &shared.join("base")]).run().success();

    let set = cluster
        .kubectl(&["get", "--namespace=sidecar", "daemonset/sidecar", "--output=json"])
        .run()
        .json();
    let mut spec = set["spec"]["template"]["spec"].clone();
    spec["nodeName"] = NODE.into();
    let mounts = [
        ("program", sidecar().to_str().unwrap(), "/sidecar"),
        ("lib", "/lib", "/lib"),
        ("lib64", "/lib64", "/lib64"),
    ];
    for (name, from, to) in mounts {
        spec["volumes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": name, "hostPath": {"path": from}}));
        for list in ["initContainers", "containers"] {
            let container = &mut spec[list][0];
            (container["image"], container["command"]) = (IMAGE.into(), json!(["/sidecar"]));
            container["volumeMounts"]
                .as_array_mut()
                .unwrap()
                .push(json!({"name": name, "mountPath": to, "readOnly": true}));
        }
    }
    let labels = &set["spec"]["template"]["metadata"]["labels"];
    let metadata = json!({"namespace": "sidecar", "name": "sidecar", "labels": labels});
    let own = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
    let mut without_quota = own.clone();
    without_quota["metadata"]["namespace"] = "agents".into();
    let refusal = cluster.try_create(&without_quota).expect_code(1).stderr;
    assert!(refusal.contains("insufficient quota to match these scopes"), "{refusal}");
    wait_until("its quota to admit it", || cluster.try_create(&own).code == 0);
    cluster
        .kubectl(&[
            "wait",
            "--namespace=sidecar",
            "pod/sidecar",
            "--for=condition=Ready",
            "--timeout=100s",
        ])
        .run()
        .success();

    let on_node = |words: &[&str]| {
        cluster
            .host
            .command(sidecar())
            .args(words)
            .arg("--json")
            .env_remove("SIDECAR_STATE_DIR")
            .run()
            .json()
    };
    assert_eq!(on_node(&["status"])["baselines"].as_array().unwrap().len(), 1);
    let mut guarded = pod("agents", "guarded", json!({"sidecar.profile": "agent"}), shared);
    guarded["spec"]["containers"][0]["command"] =
        json!(["workload", "try", "syscall", "init_module", "1", "+", "sleep", "900"]);
    cluster.create(&guarded);
    let contained =
        json!({"name": "agents/guarded/main", "contained": true, "cause": "kernel-module"});
    wait_until("the pod to be contained", || {
        contains(&on_node(&["status"])["sandboxes"][0], &contained)
    });
    fleet::wait_for_pod(cluster, servers, "guarded");
}
