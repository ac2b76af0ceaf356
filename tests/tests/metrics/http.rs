//! The daemon's HTTP server only tells, and outlasts careless clients.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use sidecar_tests::Daemon;

use crate::support::Fleet;

/// The status code of the answer to `request`.
fn ask(daemon: &Daemon, request: &str) -> String {
    let mut stream = TcpStream::connect(daemon.address()).unwrap();
    stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer.split(' ').nth(1).unwrap().to_owned()
}

#[test]
fn only_a_get_of_the_metrics_is_an_ended_sandboxs_last_scrape() {
    let fleet = Fleet::start("");
    fleet.add(&["agent"]);
    fleet.remove(&["agent"]);
    for (request, code) in [
        ("HEAD /metrics", "200"),
        ("GET /healthz", "200"),
        ("GET /readyz?verbose", "200"),
        ("POST /metrics", "405"),
        ("PUT /resume/agent", "405"),
        ("DELETE /metrics", "405"),
        ("GET /resume/agent", "404"),
        ("nonsense", "400"),
    ] {
        assert_eq!(ask(&fleet.daemon, request), code, "{request}");
    }
    let metrics = fleet.daemon.metrics();
    assert_eq!(metrics.sum("sidecar_sandbox_info", &[("sandbox", "agent")]), Some(1.0));
}

#[test]
fn scrapes_are_answered_all_at_once_and_beside_silent_connections() {
    let fleet = Fleet::start("");
    let address = fleet.daemon.address();
    let _silent: Vec<_> = (0..40).map(|_| TcpStream::connect(address).unwrap()).collect();
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                assert_eq!(fleet.daemon.metrics().sum("sidecar_dry_run", &[]), Some(0.0))
            });
        }
    });
}
