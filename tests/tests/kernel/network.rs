//! Each of the network's probes at work. The `network` tests go deeper, with an engine.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};

use serde_json::json;
use sidecar_tests::*;

use crate::sandboxes;

#[test]
fn tcp_and_udp_destinations_are_logged_over_ipv4_and_ipv6() {
    for sandbox in sandboxes("watched", "flows") {
        for host in ["127.0.0.1:0", "[::1]:0"] {
            let (listener, socket) =
                (TcpListener::bind(host).unwrap(), UdpSocket::bind(host).unwrap());
            let (tcp, udp) = (listener.local_addr().unwrap(), socket.local_addr().unwrap());
            let mut process = sandbox.cgroup.start(&[
                "tcp",
                &tcp.to_string(),
                "send=300",
                "receive=40",
                "+",
                "udp",
                &udp.to_string(),
                "send=9",
            ]);
            let mut stream = accept(&listener);
            stream.read_exact(&mut [0; 300]).and_then(|()| stream.write_all(&[0; 40])).unwrap();
            process.wait().success();
            for (address, protocol, out, back) in [(tcp, "tcp", 300, 40), (udp, "udp", 9, 0)] {
                let flow = sandbox.record(json!({"kind": "connect", "event": "ended", "address": address.ip(), "port": address.port(), "protocol": protocol}));
                assert!(
                    contains(
                        &flow,
                        &json!({"bytes_out": out, "bytes_in": back, "process": {"pid": process.pid()}})
                    ),
                    "{flow}"
                );
            }
        }
    }
}

#[test]
fn a_datagram_is_evaluated_by_the_service_that_it_was_sent_to() {
    for sandbox in sandboxes("watched", "services") {
        let above = std::path::Path::new(sandbox.cgroup.path()).parent().unwrap();
        for (service, host) in [("127.0.0.9", "127.0.0.2"), ("fd00:9::1", "::1")] {
            let (backend, service) =
                (UdpSocket::bind((host, 0)).unwrap(), service.parse().unwrap());
            let asked = SocketAddr::new(service, 8125).to_string();
            let _balancer = bpf::balance(above, &asked, &backend.local_addr().unwrap().to_string());
            sandbox.cgroup.run(&["udp", &asked, "send=9"]).success();
            backend.set_read_timeout(Some(wait_timeout())).unwrap();
            assert_eq!(backend.recv(&mut [0; 16]).unwrap(), 9);
            sandbox.record(
                json!({"event": "ended", "address": service, "port": 8125, "bytes_out": 9}),
            );
        }
    }
}

#[test]
fn denied_destinations_names_and_listeners_are_refused() {
    for sandbox in sandboxes("watched", "refusals") {
        let (listener, socket) =
            (TcpListener::bind("127.0.0.2:0").unwrap(), UdpSocket::bind("127.0.0.2:0").unwrap());
        let (tcp, udp) = (listener.local_addr().unwrap(), socket.local_addr().unwrap().to_string());
        sandbox.cgroup.run(&["tcp", &tcp.to_string()]).expect_code(libc::EPERM);
        sandbox
            .cgroup
            .run(&["tcp", &format!("[::ffff:127.0.0.2]:{}", tcp.port())])
            .expect_code(libc::EPERM);
        sandbox
            .cgroup
            .command(workload32())
            .args(["connect", &tcp.to_string()])
            .run()
            .expect_code(libc::EPERM);
        sandbox.cgroup.run(&["udp", &udp]).expect_code(libc::EPERM);
        sandbox
            .hits(4, json!({"rule": "egress", "address": "127.0.0.2", "enforcement": "refused"}));
        listener.set_nonblocking(true).and_then(|()| socket.set_nonblocking(true)).unwrap();
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(socket.recv(&mut [0; 8]).unwrap_err().kind(), ErrorKind::WouldBlock);

        sandbox
            .cgroup
            .run(&["resolve", "api.denied.test", "127.0.0.77:53"])
            .expect_code(libc::EPERM);
        sandbox.hits(
            1,
            json!({"rule": "names", "domain": "api.denied.test", "enforcement": "refused"}),
        );
        sandbox
            .cgroup
            .run(&["bind", &format!("127.0.0.3:{}", free_port())])
            .expect_code(libc::EPERM);
        sandbox.hits(1, json!({"rule": "ports", "enforcement": "refused"}));
    }
}
