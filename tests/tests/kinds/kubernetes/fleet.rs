//! The fleet's view: a real Prometheus that finds the daemon through the API server, and a real Alertmanager.

use std::fs;

use serde_json::{Value, json};
use sidecar_tests::*;

use super::cluster::{Cluster, NODE};

pub const SINK: &str = "\n[[sink]]\nkind = 'alertmanager'\nurl = 'http://127.0.0.1:9093'\n";

/// Starts both on the node, with the job in `base`. Outside a pod, Prometheus needs to be told of the API server.
pub fn serve(cluster: &Cluster, files: &Scratch) -> [Process; 2] {
    let job = fs::read_to_string(files.join("base/prometheus.yml")).unwrap();
    let found = format!(
        "- role: pod\n        kubeconfig_file: {}",
        cluster.host.files().join("kubeconfig")
    );
    let job = job.replace("- role: pod", &found) + "global: { scrape_interval: 1s }\n";
    let routes = "route: { receiver: nobody }\nreceivers: [{ name: nobody }]";
    [
        ("whole-prometheus", job, "--storage.tsdb.path=/var/lib/series"),
        ("prometheus-alertmanager", routes.into(), "--cluster.listen-address="),
    ]
    .map(|(program, config, flag)| {
        let config = files.write(&format!("{program}.yml"), config);
        cluster.host.command(program).args(["--config.file", &config, flag]).start()
    })
}

/// Waits until both know of the pod `name`, and of its trip.
pub fn wait_for_pod(cluster: &Cluster, mut servers: [Process; 2], name: &str) {
    let mut get = |url: &str| {
        servers.iter_mut().for_each(|one| assert!(one.is_running(), "{}", one.stderr()));
        let answer = cluster.host.command("curl").args(["--silent", "--noproxy", "*", url]).run();
        serde_json::from_str::<Value>(&answer.stdout).unwrap_or_default()
    };
    let mut place = json!({"namespace": "agents", "pod": name, "container": "main"});
    wait_until("the pod's alert", || {
        let alerts = get("http://127.0.0.1:9093/api/v2/alerts");
        alerts.as_array().into_iter().flatten().any(|alert| contains(&alert["labels"], &place))
    });
    place["instance"] = NODE.into();
    wait_until("the pod's series", || {
        let answer = get("http://127.0.0.1:9090/api/v1/query?query=sidecar_sandbox_pod_info");
        contains(&answer["data"]["result"][0]["metric"], &place)
    });
}
