//! The probes' turning of connects towards the gateway. The `gateway` tests go deeper, with an engine.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;
use sidecar_tests::accept;

use crate::sandboxes;

#[test]
fn connects_pass_the_gateway_over_ipv4_and_ipv6_and_keep_their_peer() {
    for sandbox in sandboxes("inspected", "turned") {
        for host in ["127.0.0.1:0", "[::1]:0"] {
            let listener = TcpListener::bind(host).unwrap();
            let address = listener.local_addr().unwrap();
            let to = address.to_string();
            let mut process =
                sandbox.cgroup.start(&["get", &to, "/a", "+", "get", &to, "/admin/a"]);
            let mut stream = accept(&listener);
            let head = BufReader::new(&stream).lines().map(Result::unwrap);
            assert_eq!(
                Vec::from_iter(head.take_while(|line| !line.is_empty())),
                ["GET /a HTTP/1.0"]
            );
            stream.write_all(b"HTTP/1.0 204 No Content\r\n\r\n").unwrap();
            assert_eq!(
                process.wait().success(),
                format!("{to}: HTTP/1.0 204 No Content\n{to}: HTTP/1.0 403 Forbidden")
            );
            let by = json!({"pid": process.pid()});
            sandbox.record(
                json!({"kind": "request", "path": "/a", "port": address.port(), "process": by}),
            );
            sandbox.cgroup.run(&["udp", &to]).expect_code(libc::EPERM);
        }
    }
}

#[test]
fn a_network_namespace_that_is_made_later_is_captured_too() {
    for sandbox in sandboxes("inspected", "nested") {
        let script = format!(
            "busybox ip link set lo up && {} get 127.0.0.1:80 /admin/a",
            sidecar_tests::workload().display()
        );
        let output = sandbox.cgroup.run(&["exec", "busybox", "unshare", "-n", "sh", "-c", &script]);
        assert_eq!(output.success(), "127.0.0.1:80: HTTP/1.0 403 Forbidden");
    }
}
