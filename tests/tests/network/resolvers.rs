//! Name rules under what resolver libraries really do: search lists, reverse lookups, and addresses that clients keep.

use libc::{ENOENT, EPERM};
use serde_json::json;

use crate::world::*;

const POD: &str = "--dns-search team.svc.cluster.test --dns-search svc.cluster.test --dns-search cluster.test \
                   --dns-option ndots:5";

fn names(allowed: &[&str]) -> String {
    rule("names", &format!("resolve = '*'; except = {allowed:?}; deny = true"))
}

#[test]
fn an_allowed_name_resolves_quietly_through_a_search_list_and_others_stay_refused() {
    let allowed = ["api.test", "*.many.test", "db", "queue.prod.svc.cluster.test"];
    let daemon = guard("search", &(names(&allowed) + &allow_list(&allowed)));
    for (name, network) in [("search-bridge", &[][..]), ("search-user", &USER_NETWORK)] {
        let plan = |name: &str| engine().container(name).flags(network).flags(&words(POD));
        let server = if network.is_empty() { RESOLVER } else { "127.0.0.11:53" };
        let steps = "reach api.test:80 + reach 7.many.test:80 + reach db:80 + reach queue.prod:80";
        run(plan(name), &format!("{steps} + try resolve _https._tcp.api.test {server}")).success();
        totals(&daemon, name);
        assert_eq!(alerts(&daemon, name), NONE);

        let other = plan(&format!("{name}-other")).idle();
        exec(&other, "reach searched.stray.test:80").expect_code(ENOENT);
        for asked in [
            "stray.cluster.test",
            "queue.stray.team.svc.cluster.test",
            "api.test.stray.test",
            "api.test.stray.cluster.test",
            "_a._b._stray.api.test",
        ] {
            exec(&other, &format!("resolve {asked} {server}")).expect_code(EPERM);
        }
    }
    let queries = world().resolver.stderr();
    assert!(
        queries.contains("api.test.svc.cluster.test") && !queries.contains("stray"),
        "{queries}"
    );
}

#[test]
fn the_first_of_several_resolvers_that_are_asked_at_once_is_believed() {
    let _silent = engine().inside(|| std::net::UdpSocket::bind("10.9.0.56:53")).unwrap();
    let _daemon = guard("several", &allow_list(&["api.test"]));
    let plan = engine().container("several").flags(&words("--dns 172.30.0.1 --dns 10.9.0.56"));
    run(plan, &format!("resolve api.test {RESOLVER} via=sendto also=10.9.0.56:53 connect=80"))
        .success();
}

#[test]
fn the_reverse_lookup_of_an_allowed_names_address_is_quiet_and_carries_no_data() {
    let daemon = guard("reverse", &names(&["api.test", "both.test"]));
    let ping =
        engine().container("reverse-ping").volume("/usr", "/usr:ro").volume("/lib", "/lib:ro");
    let printed =
        ping.volume("/lib64", "/lib64:ro").run(&["/usr/bin/ping", "-c", "1", "api.test"]).success();
    assert!(printed.contains("from api.test (10.9.0.2)"), "{printed}");
    totals(&daemon, "reverse-ping");
    daemon.wait_for_record(
        json!({"kind": "dns", "domain": "2.0.9.10.in-addr.arpa", "enforcement": null}),
    );
    assert_eq!(alerts(&daemon, "reverse-ping"), NONE);

    let container = engine().container("reverse-six").idle();
    let ask = |name: &str| exec(&container, &format!("resolve {name} {RESOLVER}"));
    let nibbles = format!("1.{}d.5.0.0.0.0.d.f.ip6.arpa", "0.".repeat(23));
    ask(&nibbles).expect_code(EPERM);
    exec(
        &container,
        &format!("resolve both.test {RESOLVER} type=aaaa + resolve api.test {RESOLVER}"),
    )
    .success();
    ask(&nibbles).expect_code(ENOENT);
    for name in ["3.0.9.10", "002.0.9.10", "data.2.0.9.10", "0.9.10", "258.0.9.10"] {
        ask(&format!("{name}.in-addr.arpa")).expect_code(EPERM);
    }
}

#[test]
fn an_address_that_a_client_keeps_stays_open_across_clean_stops() {
    let mut daemon = guard("kept", &allow_list(&["api.test", "*.alias.test"]));
    let container = engine().container("kept").idle();
    exec(&container, "reach api.test:80 + reach 5.alias.test:80").success();
    for _ in 0..2 {
        daemon.restart();
        exec(&container, "tcp 10.9.0.2:80 + tcp 10.9.2.5:443").success();
    }
    assert_eq!(alerts(&daemon, "kept"), NONE);
    exec(&container, "tcp 10.9.0.3:80").expect_code(EPERM);
    run(engine().container("kept-other"), "tcp 10.9.0.2:80").expect_code(EPERM);
}

#[test]
fn a_neighbours_flood_of_lookups_and_flows_takes_nothing_from_a_sandbox() {
    let daemon = guard(
        "share",
        &(allow_list(&["api.test", "*.flood.test", "10.9.0.7"])
            + "[profile.baseline]\nwarmup = '1d'"),
    );
    let quiet = engine().container("share-quiet").idle();
    exec(&quiet, "reach api.test:80").success();
    let talker = start(
        engine().container("share-talker"),
        "tcp 10.9.0.7:80 send=5 receive=5 + wait-for /go",
    );
    let server = engine().inside(|| std::net::UdpSocket::bind("10.9.0.55:53")).unwrap();
    // Each name gets an address of its own.
    std::thread::spawn(move || {
        let mut packet = [0; 512];
        for number in 0u32.. {
            let (size, asker) = server.recv_from(&mut packet).unwrap();
            (packet[2], packet[7]) = (0x81, 1);
            let address = (0x0a09_8000 + number).to_be_bytes();
            let answer =
                [&packet[..size], b"\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04", &address].concat();
            server.send_to(&answer, asker).unwrap();
        }
    });
    let flood = engine().container("share-flood").flags(&["--dns", "10.9.0.55"]).idle();
    exec(&flood, "resolve first.flood.test 10.9.0.55:53 connect=80").success();
    for _ in 0..13 {
        exec(&flood, &each(0..2000, |n| format!("resolve {n}.flood.test 10.9.0.55:53"))).success();
    }
    // It keeps the address that it uses, and has lost most of the old ones that it never did.
    exec(&flood, "tcp 10.9.128.0:80 + resolve last.flood.test 10.9.0.55:53 connect=80").success();
    let old = exec(&flood, &each(1..=100, |n| format!("try tcp 10.9.128.{n}:80"))).success();
    assert!(old.matches("errno 1").count() > 90, "{old}");

    exec(&quiet, "tcp 10.9.0.2:80").success();
    assert_eq!(alerts(&daemon, "share-quiet"), NONE);
    exec(&talker, "create /go");
    totals(&daemon, "share-talker");
    assert_eq!(flows(&daemon, "share-talker")[0]["bytes_in"], 5);
}
