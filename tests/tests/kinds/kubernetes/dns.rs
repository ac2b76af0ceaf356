//! Rules on names in a pod, with the kubelet's own DNS settings. dnsmasq stands in for CoreDNS.

use std::fs;

use serde_json::{Value, json};
use sidecar_tests::*;

use super::cluster::{ADDRESS, Cluster, RESOLVER};
use super::pod;

const ALLOWED: &str = "['api.example.test', 'db.prod.svc.cluster.local']";
/// The address of the service `db` in the namespace `prod`.
const DATABASE: &str = "10.97.0.20";

#[test]
fn a_pod_reaches_allowed_names_quietly_through_the_clusters_dns_and_no_others() {
    let cluster = Cluster::start();
    let records = [
        "--port=5353".into(),
        format!("--host-record=api.example.test,stray.example.test,{ADDRESS}"),
        format!("--host-record=db.prod.svc.cluster.local,{DATABASE}"),
    ];
    let resolver = cluster.host.resolver(ADDRESS, &records.each_ref().map(String::as_str));
    let server = cluster.host.command(workload()).args(["listen-tcp", "0.0.0.0:80"]).start();
    server.wait_for_line("listening on");
    let rules = format!(
        "rule = [{{ name = 'egress', connect = '*', except = {ALLOWED}, deny = true }},
                 {{ name = 'names', resolve = '*', except = {ALLOWED}, deny = true }}]"
    );
    let daemon = Daemon::new().config(&cluster.config_for("dns", &rules)).start();
    let services = [(RESOLVER, 53, "udp", 5353), (DATABASE, 5432, "tcp", 80)];

    // kube-proxy's rules rewrite packets on the node.
    let nat = |verb: &str| {
        for (service, port, protocol, target) in services {
            cluster.host.shell(&format!(
                "iptables -t nat {verb} PREROUTING -d {service} -p {protocol} --dport {port} -j DNAT --to {ADDRESS}:{target}"
            ));
        }
    };
    nat("-A");
    look_up_names(&cluster, &daemon, "proxied");
    nat("-D");

    // Cilium's programs rewrite the pod's own calls.
    let above = cgroup_root().join(&cluster.host.cgroup("")[1..]);
    let _balancers = services.map(|(service, port, _, target)| {
        bpf::balance(&above, &format!("{service}:{port}"), &format!("{ADDRESS}:{target}"))
    });
    look_up_names(&cluster, &daemon, "balanced");

    let queries = resolver.stderr();
    let searched = "api.example.test.agents.svc.cluster.local";
    assert!(queries.contains(searched) && !queries.contains("stray"), "{queries}");
}

fn look_up_names(cluster: &Cluster, daemon: &Daemon, name: &str) {
    let shared = Scratch::new();
    let mut caller = pod("agents", name, json!({"team": "dns"}), &shared);
    let steps = "reach api.example.test:80 + reach db.prod:5432 + try reach stray.example.test:80";
    let script = format!("(/bin/workload {steps}; cat /etc/resolv.conf) >/shared/printed");
    caller["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    cluster.create(&caller);
    let sandbox = json!({"name": format!("agents/{name}/main")});
    daemon.wait_for_record(json!({"kind": "sandbox", "event": "ended", "sandbox": sandbox}));

    let printed = fs::read_to_string(shared.join("printed")).unwrap();
    let expected = format!(
        "reach: 1\nreach: 1\nreach: errno 2\nsearch agents.svc.cluster.local svc.cluster.local cluster.local\n\
         nameserver {RESOLVER}\noptions ndots:5\n"
    );
    assert_eq!(printed, expected);
    let alerts = daemon.records(json!({"kind": "alert", "sandbox": sandbox}));
    let is_stray = |alert: &Value| {
        alert["rule"] == "names" && alert["domain"].to_string().contains("stray.example.test")
    };
    assert!(!alerts.is_empty() && alerts.iter().all(is_stray), "{alerts:#?}");
    let flow = json!({"kind": "connect", "address": DATABASE, "domain": "db.prod.svc.cluster.local", "sandbox": sandbox});
    daemon.wait_for_record(flow);
}
