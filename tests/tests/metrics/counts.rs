//! Known workloads give exact counts.

use std::net::TcpListener;
use std::{io, thread};

use serde_json::json;

use crate::support::{Fleet, scrape_until};

const FLEET: &[(&str, &str)] = &[("profile", "fleet")];

#[test]
fn a_profile_counts_every_syscall_of_sandboxes_that_no_scrape_saw_alive() {
    let fleet = Fleet::start("");
    let getppid = libc::SYS_getppid.to_string();
    let total_after = |name: &str, calls: &str| {
        fleet.add(&[name]);
        fleet.run(name, &["syscall", &getppid, calls]);
        fleet.remove(&[name]);
        let metrics = fleet.daemon.metrics();
        let own = metrics.sum("sidecar_sandbox_syscalls_total", &[("sandbox", name)]);
        (metrics.sum("sidecar_syscalls_total", FLEET).unwrap(), own.unwrap())
    };
    assert_eq!(fleet.daemon.metrics().sum("sidecar_syscalls_total", FLEET), Some(0.0));

    let (first, around) = total_after("none", "0");
    assert_eq!(first, around);
    assert_eq!(total_after("some", "54321"), (2.0 * around + 54321.0, around + 54321.0));
    assert_eq!(total_after("more", "100000").0, 3.0 * around + 154_321.0);
}

#[test]
fn opens_execs_and_traffic_are_exact_while_a_sandbox_runs_and_after_it_ends() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap().to_string();
    thread::spawn(move || io::copy(&mut server.accept()?.0, &mut io::sink()));
    let fleet = Fleet::start("");
    let file = fleet.parent.files().write("file", "");
    fleet.add(&["agent"]);

    fleet.run("agent", &["opens", &file, "700"]);
    scrape_until(&fleet.daemon, "sidecar_sandbox_opens_total", &[("sandbox", "agent")], 700.0);
    fleet.run("agent", &["opens", &file, "300", "+", "tcp", &address, "send=5000"]);
    fleet.remove(&["agent"]);

    let (last, later) = (fleet.daemon.metrics(), fleet.daemon.metrics());
    let ended = fleet.daemon.wait_for_record(json!({"kind": "sandbox", "event": "ended"}));
    let logged = ended["totals"]["syscalls"].as_f64().unwrap();
    for (name, count) in [
        ("opens", 1000.0),
        ("execs", 2.0),
        ("connects", 1.0),
        ("sent_bytes", 5000.0),
        ("syscalls", logged),
    ] {
        let (own, all) = (format!("sidecar_sandbox_{name}_total"), format!("sidecar_{name}_total"));
        assert_eq!((last.sum(&own, FLEET), later.sum(&own, FLEET)), (Some(count), None), "{name}");
        assert_eq!([last.sum(&all, FLEET), later.sum(&all, FLEET)], [Some(count); 2], "{name}");
    }
}

#[test]
fn a_refused_reload_shows_until_one_works() {
    let fleet = Fleet::start("");
    for (config, code, successful) in [("[[profile", 2, 0.0), ("# nothing", 0, 1.0)] {
        fleet.daemon.write_config(config);
        fleet.daemon.run(&["reload"]).expect_code(code);
        let metrics = fleet.daemon.metrics();
        assert_eq!(metrics.sum("sidecar_config_last_reload_successful", &[]), Some(successful));
    }
}
