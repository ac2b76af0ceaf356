//! Rules behind a load balancer that rewrites addresses in the socket's calls. Cilium cannot be had, so
//! [a program of the test's own](bpf::balance) does that, from the cgroup above the engine's.

use std::net::UdpSocket;
use std::os::fd::OwnedFd;

use libc::EPERM;
use serde_json::json;
use sidecar_tests::{bpf, cgroup_root};

use crate::world::*;

fn balance(service: &str, backend: &str) -> Vec<OwnedFd> {
    bpf::balance(&cgroup_root().join(&engine().cgroup_parent("")[1..]), service, backend)
}

#[test]
fn names_work_through_a_resolver_that_is_a_service() {
    let _balancer = balance("10.97.0.10:53", RESOLVER);
    let _silent = engine().inside(|| UdpSocket::bind("10.9.0.57:53")).unwrap();
    let names = rule("names", "resolve = '*'; except = ['api.test', '*.many.test']; deny = true");
    let daemon = guard("balanced", &(names + &allow_list(&["api.test", "*.many.test"])));
    let plan = |name| engine().container(name).flags(&words("--dns 10.97.0.10 --dns 10.9.0.57"));
    let ways = ["via=udp", "via=tcp", "via=sendto", "via=sendto also=10.9.0.57:53"];
    let steps = each(ways.iter().enumerate(), |(n, way)| {
        format!("resolve {n}.many.test 10.97.0.10:53 {way} connect=80")
    });
    run(plan("balanced"), &format!("reach api.test:80 + {steps}")).success();
    totals(&daemon, "balanced");
    assert_eq!(alerts(&daemon, "balanced"), NONE);
    daemon.wait_for_record(
        json!({"kind": "dns", "domain": "api.test", "address": "10.97.0.10", "answers": ["10.9.0.2"]}),
    );

    let other = plan("balanced-other").idle();
    exec(&other, "resolve other.test 10.97.0.10:53").expect_code(EPERM);
    exec(&other, &format!("resolve api.test {RESOLVER}")).expect_code(EPERM);
    // Asking for its resolver first gives a socket no way to any other address.
    exec(&other, "resolve api.test 10.97.0.10:53 via=sendto also=10.9.0.3:53").expect_code(EPERM);
}

#[test]
fn a_service_is_allowed_and_logged_by_its_own_address_with_its_replies() {
    let _balancers = [("10.97.0.20:853", RESOLVER), ("10.97.0.21:8080", "10.9.0.9:80")]
        .map(|(service, backend)| balance(service, backend));
    let daemon = guard("served", &allow_list(&["10.97.0.20:853", "10.97.0.21:8080"]));
    let steps = "resolve api.test 10.97.0.20:853 + tcp 10.97.0.21:8080 send=5 receive=5";
    run(engine().container("served"), steps).success();
    totals(&daemon, "served");
    assert_eq!(alerts(&daemon, "served"), NONE);
    let flows = flows(&daemon, "served");
    let is_whole = |flow: &serde_json::Value| {
        flow["address"].to_string().contains("10.97.0.2") && flow["bytes_in"].as_u64() > Some(0)
    };
    assert!(flows.len() == 2 && flows.iter().all(is_whole), "{flows:#?}");
}

#[test]
fn an_answer_forged_in_the_name_of_the_resolvers_backend_opens_nothing() {
    let _balancer = balance("10.97.0.30:53", "10.9.0.58:5353");
    let _silent = engine().inside(|| UdpSocket::bind("10.9.0.58:5353")).unwrap();
    let _daemon = guard("backend", &allow_list(&["api.test", "172.30.0.0/15"]));
    let plan = engine().container("backend").flags(&["--dns", "10.97.0.30"]);
    let steps = "forge api.test 10.97.0.30:53 10.9.0.2 from=10.9.0.58:5353 + tcp 10.9.0.2:80";
    let printed = run(plan, steps).expect_code(EPERM).stdout;
    assert_eq!(printed, "forge: answered by 10.97.0.30\ntcp: errno 1\n");
}
