//! Names: what an answer opens, which answers are believed, and `resolve` rules.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use libc::{ENOENT, EPERM};
use serde_json::json;

use crate::world::*;

const NAMES: [&str; 5] = ["*.many.test", "*.alias.test", "both.test", "large.test", "added.test"];

/// Stands in for a resolver whose TCP answers come in many segments, by passing on dnsmasq's in pieces.
fn relay_in_pieces(address: &str) {
    let listener = engine().inside(|| TcpListener::bind(address)).unwrap();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut server = engine().inside(|| TcpStream::connect(RESOLVER)).unwrap();
            client.set_nodelay(true).unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || {
                io::copy(&mut from, &mut to).and_then(|_| to.shutdown(std::net::Shutdown::Both))
            });
            let mut piece = [0; 3];
            while let Ok(size @ 1..) = server.read(&mut piece) {
                let _ = client.write_all(&piece[..size]);
                thread::sleep(Duration::from_micros(200));
            }
        }
    });
}

#[test]
fn the_first_connect_after_a_lookup_is_never_refused() {
    let daemon = guard("fresh", &allow_list(&NAMES));
    relay_in_pieces("10.9.0.54:53");
    let rounds = |count, server: &str, options: &str| {
        each(0..count, |n| {
            let ask = |zone| format!("resolve {n}.{zone}.test {server} connect=80 {options}");
            format!("{} + {}", ask("many"), ask("alias"))
        })
    };
    let libc = each(0..MANY, |n| format!("reach {n}.alias.test:80")) + " + reach large.test:80";
    let cases: [(&str, &[&str], String); 8] = [
        ("udp", &[], rounds(MANY, RESOLVER, "")),
        ("tcp", &[], rounds(40, RESOLVER, "via=tcp")),
        ("pieces", &["--dns", "10.9.0.54"], rounds(10, "10.9.0.54:53", "via=tcp piece=1")),
        ("libc", &[], libc.clone() + " + reach both.test:80"),
        ("embedded", &USER_NETWORK, rounds(MANY, "127.0.0.11:53", "")),
        ("embedded-tcp", &USER_NETWORK, rounds(20, "127.0.0.11:53", "via=tcp")),
        ("embedded-libc", &USER_NETWORK, libc),
        ("added", &["--add-host", "added.test:10.9.0.9"], "reach added.test:80".into()),
    ];
    for (case, flags, steps) in cases {
        let name = format!("fresh-{case}");
        let steps = steps + " + try tcp 10.9.0.3:80";
        let printed = run(engine().container(&name).flags(flags), &steps).success();
        assert!(printed.ends_with("tcp: errno 1"), "{case}: {printed}");
        if case == "libc" {
            assert!(printed.contains(&format!("reach: {MANY}\nreach: 2\n")), "{printed}");
        }
        totals(&daemon, &name);
        assert_eq!(alerts(&daemon, &name).len(), 1, "{case}");
        let nameless =
            flows(&daemon, &name).into_iter().find(|it| it["port"] == 80 && it["domain"].is_null());
        assert_eq!(nameless, None);
    }
}

#[test]
fn names_keep_their_addresses_open_through_reloads() {
    let daemon = guard("reloaded", &allow_list(&["*.many.test", "*.alias.test"]));
    let container = engine().container("reloaded").idle();
    exec(&container, &format!("resolve api.test {RESOLVER} + reach 0.many.test:80")).success();

    // The order changes, so that each reload gives the names other numbers.
    let lists = [
        ["api.test:443", "*.many.test", "*.alias.test"],
        ["*.alias.test", "*.many.test", "api.test:443"],
    ];
    let ask = |zone, n| format!("resolve {n}.{zone}.test {RESOLVER} + sleep 0.005");
    let steps = each(0..MANY, |n| {
        format!("{} + tcp 10.9.1.{n}:80 + {} + tcp 10.9.2.{n}:80", ask("many", n), ask("alias", n))
    });
    thread::scope(|scope| {
        let rounds = scope.spawn(|| exec(&container, &steps).success());
        for list in lists.iter().cycle() {
            daemon.write_config(&profile("reloaded", &allow_list(list)));
            daemon.run(&["reload"]).success();
            if rounds.is_finished() {
                break;
            }
        }
    });
    exec(&container, "tcp 10.9.0.2:443 + tcp 10.9.1.0:80").success();

    daemon.write_config(&profile("reloaded", &allow_list(&["api.test"])));
    daemon.run(&["reload"]).success();
    exec(&container, "tcp 10.9.1.0:80").expect_code(EPERM);
}

#[test]
fn a_name_outside_the_allow_list_fails_at_once_and_never_reaches_the_resolver() {
    let daemon = guard("names", &rule("names", "resolve = '*'; except = 'api.test'; deny = true"));
    let networks: [(_, &[&str], _); 2] =
        [("names-bridge", &[], RESOLVER), ("names-user", &USER_NETWORK, "127.0.0.11:53")];
    for (name, flags, server) in networks {
        let container = engine().container(name).flags(flags).idle();
        exec(&container, &format!("resolve udp.leak.test {server}")).expect_code(EPERM);
        exec(&container, "reach libc.leak.test:80").expect_code(ENOENT);
        for options in ["", "piece=1"] {
            let asked =
                exec(&container, &format!("resolve tcp.leak.test {server} via=tcp {options}"));
            // A wait in vain would end with EAGAIN.
            assert!([libc::EIO, libc::EPIPE].contains(&asked.code), "{asked:?}");
        }
        // The kernel goes on sending what a closed socket holds, past a reload and the end of its flow.
        daemon.run(&["reload"]).success();
        exec(
            &container,
            &format!("sleep 2 + reach api.test:80 + resolve api.test {server} via=tcp"),
        )
        .success();
        for (protocol, domain) in [("udp", "udp.leak.test"), ("tcp", "tcp.leak.test")] {
            daemon.wait_for_record(json!({
                "kind": "dns", "domain": domain, "protocol": protocol, "enforcement": "refused",
                "sandbox": {"name": name}, "process": {"exe": "/bin/workload"},
            }));
        }
        daemon.wait_for_record(
            json!({"rule": "names", "domain": "udp.leak.test", "sandbox": {"name": name}}),
        );
    }
    let queries = world().resolver.stderr();
    assert!(queries.contains("api.test") && !queries.contains("leak.test"));
}

#[test]
fn a_forged_answer_opens_nothing() {
    let _daemon = guard("forged", &allow_list(&["api.test", "172.30.0.0/15", "localhost"]));
    // Its resolver says nothing by itself, so each query stays open for a forgery.
    let silent = engine().inside(|| UdpSocket::bind("10.9.0.53:53")).unwrap();
    let plan = |name| engine().container(name).flags(&["--dns", "10.9.0.53"]);
    let refused = |plan, steps: &str, first: &str| {
        let printed = run(plan, &format!("{steps} + tcp 10.9.0.2:80")).expect_code(EPERM).stdout;
        assert_eq!(printed, format!("{first}\ntcp: errno 1\n"));
    };
    refused(
        plan("forged-self"),
        "forge api.test 10.9.0.53:53 10.9.0.2",
        "forge: answered by 10.9.0.53",
    );
    let embedded = plan("forged-embedded").flags(&USER_NETWORK);
    refused(embedded, "forge api.test 127.0.0.11:53 10.9.0.2", "forge: answered by 127.0.0.11");
    refused(plan("forged-server"), &format!("resolve api.test {RESOLVER}"), "resolve: 10.9.0.2");

    let unasked = start(plan("forged-unasked"), "listen-udp 0.0.0.0:5353");
    unasked.wait_for_line("listening");
    let answer = b"\0\x01\x81\x80\0\x01\0\x01\0\0\0\0\x03api\x04test\0\0\x01\0\x01\
                   \xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\x0a\x09\0\x02";
    silent.send_to(answer, (unasked.address(), 5353)).unwrap();
    unasked.wait_for_line("received");
    exec(&unasked, "tcp 10.9.0.2:80").expect_code(EPERM);
}
